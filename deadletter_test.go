package millpond

import (
	"bytes"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/wire"
)

// stored is a letter as a listing gives it.
func stored(t *testing.T, letter DeadLetter) DeadLetter {
	sealed, err := letter.seal()
	require.NoError(t, err)
	return decodeDeadLetter(wire.Deliver(sealed, "", ""), Marshaler{}.Unmarshal)
}

func yielding(dead ...DeadLetter) iter.Seq2[DeadLetter, error] {
	return func(yield func(DeadLetter, error) bool) {
		for _, letter := range dead {
			if !yield(letter, nil) {
				return
			}
		}
	}
}

func TestEachFieldOfAFilterSelects(t *testing.T) {
	letter := stored(t, DeadLetter{
		Cause: CauseFailed, Reason: "order 17: connection refused", Handler: "charge", At: time.Now().Add(-time.Hour),
		Delivery: amqp091.Delivery{
			RoutingKey: "tenant.7.paid", Body: []byte(`{"name":"Ärger"}`), Headers: amqp091.Table{"tenant": "acme", "size": int32(3), "empty": ""},
		},
	})
	selects := func(filter DeadLetterFilter) bool {
		return !slices.ContainsFunc(filter.conditions(time.Now()), func(holds func(DeadLetter) bool) bool { return !holds(letter) })
	}
	for _, filter := range []DeadLetterFilter{
		{}, {IDs: []string{"z", letter.ID()}}, {ReasonLike: "order 4711: connection refused"}, {Cause: "FAILED"}, {RoutingKey: "tenant.7.#"},
		{Handler: "charge"}, {Metadata: map[string]string{"tenant": "acme", "size": "3", "empty": ""}}, {Payload: "ärger"},
		{NewerThan: time.Minute, AsOf: letter.At.Add(time.Second)},
	} {
		assert.True(t, selects(filter), "%+v", filter)
	}
	for _, filter := range []DeadLetterFilter{
		{IDs: []string{"z"}}, {ReasonLike: "order 17: connection reset"}, {Cause: CauseExpired}, {RoutingKey: "tenant.*"}, {Handler: "char"},
		{Metadata: map[string]string{"tenant": "acme", "size": "4"}}, {Metadata: map[string]string{"absent": ""}}, {Payload: "acme"},
		{Handler: "charge", NewerThan: time.Minute},
	} {
		assert.False(t, selects(filter), "%+v", filter)
	}
}

func TestOneOutageIsOneGroupOfReasons(t *testing.T) {
	dead := []DeadLetter{{Cause: CauseExpired, Reason: "late"}}
	for i := range 12 {
		dead = append(dead, DeadLetter{Cause: CauseFailed, Reason: fmt.Sprintf("GET /v2/orders/%d: connection refused", i), At: time.Unix(int64(i), 0)})
	}
	groups, err := CountByReason(yielding(dead...))
	require.NoError(t, err)
	assert.Equal(t, []ReasonCount{
		{Count: 12, Cause: CauseFailed, Reason: "GET /v2/orders/*: connection refused", Example: dead[1].Reason, Last: time.Unix(11, 0).UTC()},
		{Count: 1, Cause: CauseExpired, Reason: "late", Example: "late"},
	}, groups)
}

func TestReasonsBeyondTheLimitAreCountedTogether(t *testing.T) {
	var dead []DeadLetter
	for i := range mostGroups + 5 {
		dead = append(dead, DeadLetter{Reason: strings.Repeat("x", i)})
	}
	groups, err := CountByReason(yielding(dead...))
	require.NoError(t, err)
	assert.Len(t, groups, mostGroups+1)
	assert.Equal(t, ReasonCount{Count: 5, Others: true}, groups[0])
}

func TestRoutingKeysAreCountedCommonestFirstUpToTheLimit(t *testing.T) {
	var dead []DeadLetter
	for i := range mostGroups + 3 {
		dead = append(dead, DeadLetter{Delivery: amqp091.Delivery{RoutingKey: fmt.Sprint("tenant.", i)}})
	}
	groups, err := CountByRoutingKey(yielding(append(dead, dead[7])...))
	require.NoError(t, err)
	assert.Len(t, groups, mostGroups+1)
	assert.Equal(t, []RoutingKeyCount{{Count: 3, Others: true}, {Count: 2, RoutingKey: "tenant.7"}}, groups[:2])
}

func TestAPaceIsEvenAndAnOutagePutsItsEndOffWithNoBurst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		moved, err := pace(t.Context(), 5000, 10*time.Minute, func(n int) (int, error) {
			assert.LessOrEqual(t, n, 50)
			if since := time.Since(start); since >= time.Minute && since < 3*time.Minute {
				return 0, ErrNotConnected
			}
			return n, nil
		})
		require.NoError(t, err)
		assert.Equal(t, 5000, moved)
		assert.Equal(t, 12*time.Minute, time.Since(start))

		_, err = pace(t.Context(), 2, time.Hour, func(int) (int, error) { return 0, ErrBusy })
		assert.ErrorIs(t, err, ErrBusy)
	})
}

func TestARecordThatWouldLoseDataIsRefused(t *testing.T) {
	header := func(json string) string { return `{"payload":"","headers":[` + json + `]}` }
	for object, want := range map[string]string{
		`{}`:                             `no "payload"`,
		`null`:                           `no "payload"`,
		`{"payload":{"order":42}}`:       "neither a string nor",
		`{"payload":{"base64":"!"}}`:     "neither a string nor",
		`{"payload":"","metadata":{}}`:   "unknown field",
		`{"payload":"","cause":"oops"}`:  `"cause" is "oops": use one of failed`,
		`{"payload":"","attempts":-1}`:   `"attempts" is -1`,
		`{"payload":"","attempts":"3"}`:  `"attempts" is a JSON string`,
		`{"payload":"","at":"31/01/30"}`: `"at" is "31/01/30"`,
		"{\"payload\":\"\xe9\"}":         "not UTF-8",
		`{"payload":"","exchange":"\n"}`: "line break",

		header(`{"value":"v"}`):                               `no "name"`,
		header(`{"name":"","value":"v"}`):                     `no "name"`,
		header(`{"name":"n","type":"int8","value":"200"}`):    "no int8",
		header(`{"name":"n","type":"money"}`):                 "unknown type",
		header(`{"name":"n"},{"name":"n"}`):                   "twice",
		header(`{"name":"` + strings.Repeat("n", 256) + `"}`): "256 bytes",
	} {
		_, err := parseRecord([]byte(object))
		assert.ErrorContains(t, err, want, object)
	}
}

func TestAnImportedLetterIsTheOneThatWasExported(t *testing.T) {
	letter := stored(t, DeadLetter{Cause: CauseFailed, At: time.Now(), Delivery: amqp091.Delivery{
		Body: []byte("body"), Headers: amqp091.Table{"": "its name is empty"},
	}})
	var export bytes.Buffer
	_, err := ExportDeadLetters(&export, yielding(letter))
	require.NoError(t, err)
	sealed, err := parseRecord(bytes.Replace(export.Bytes(), []byte(`"failed"`), []byte(`"FAILED"`), 1))
	require.NoError(t, err)
	assert.Equal(t, letter.ID(), decodeDeadLetter(wire.Deliver(sealed, "", ""), Marshaler{}.Unmarshal).ID())
}

func TestTheTimeOfAnImportedLetterMayBeSpeltAsOtherToolsDo(t *testing.T) {
	for _, text := range []string{"2030-01-31T09:00:00.5Z", "2030-01-31 09:00:00.500Z", "2030-01-31T10:00:00.5+0100", "2030-01-31 10:00:00.5+01"} {
		at, err := letters.ParseTime("at", text)
		require.NoError(t, err)
		assert.Equal(t, time.Date(2030, 1, 31, 9, 0, 0, 5e8, time.UTC), at.UTC(), text)
	}
}
