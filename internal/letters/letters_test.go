package letters

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/wire"
)

func TestListRequeueAndPurgeSelectTheOldestOrNewestThatMatch(t *testing.T) {
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		priorities := [][]uint8{{0}, {0, 4, 5, 9}}[random.IntN(2)]
		byAge := numbered(random.IntN(60), func() uint8 { return priorities[random.IntN(len(priorities))] })
		// The queue gives out high priorities first.
		queued := slices.Clone(byAge)
		slices.SortStableFunc(queued, func(a, b amqp091.Delivery) int { return cmp.Compare(max(b.Priority, 4), max(a.Priority, 4)) })

		selection := Selection{Limit: random.IntN(2) * random.IntN(30), NewestFirst: seed%3 == 0}
		if every := random.IntN(4); every > 0 {
			selection.Match = func(raw amqp091.Delivery) bool {
				n, _ := strconv.Atoi(raw.MessageId)
				return n%every == 0
			}
		}
		want := idsOf(slices.DeleteFunc(byAge, func(raw amqp091.Delivery) bool { return !selection.matches(raw) }))
		if selection.NewestFirst {
			slices.Reverse(want)
		}
		if selection.Limit > 0 {
			want = want[:min(len(want), selection.Limit)]
		}
		rest := idsOf(slices.DeleteFunc(slices.Clone(queued), func(raw amqp091.Delivery) bool { return slices.Contains(want, raw.MessageId) }))

		m := &memory{dead: queued, pageSize: 1 + random.IntN(20), room: math.MaxInt}
		service := serve(t, m)
		require.Equal(t, want, listed(t, service, selection), "seed %d", seed)
		require.Equal(t, idsOf(queued), m.left(), "seed %d", seed)

		n, err := service.Requeue(t.Context(), "q", selection, 0)
		require.NoError(t, err)
		require.Equal(t, len(want), n, "seed %d", seed)
		require.ElementsMatch(t, want, m.requeued, "seed %d", seed)
		require.Equal(t, rest, m.left(), "seed %d", seed)

		m.dead = queued
		n, err = service.Purge(t.Context(), "q", selection, nil)
		require.NoError(t, err)
		require.Equal(t, len(want), n, "seed %d", seed)
		require.Equal(t, rest, m.left(), "seed %d", seed)
	}
}

func TestALimitReadsNoMoreThanItNeeds(t *testing.T) {
	for _, match := range []func(amqp091.Delivery) bool{nil, func(amqp091.Delivery) bool { return true }} {
		m := &memory{dead: numbered(100, noPriority), pageSize: 8}
		assert.Len(t, listed(t, serve(t, m), Selection{Match: match, Limit: 3}), 3)
		m.left()
		assert.Equal(t, 3, m.read)
	}
}

func TestAFirstPageDoesNotWaitForThePutBack(t *testing.T) {
	m := &memory{dead: numbered(100, noPriority), pageSize: 8, slowPutBack: make(chan struct{})}
	service := serve(t, m)
	defer close(m.slowPutBack)
	assert.Equal(t, []string{"0", "1"}, listed(t, service, Selection{Limit: 2}))
	assert.Equal(t, []string{"0"}, listed(t, service, Selection{Limit: 1}))
}

func TestAListingThatFailsYieldsNoPart(t *testing.T) {
	service := serve(t, &memory{dead: numbered(100, noPriority), pageSize: 8, failAt: 50})
	var errs []error
	for _, err := range service.List(t.Context(), "q", Selection{}) {
		errs = append(errs, err)
	}
	assert.Equal(t, []error{ErrBusy}, errs)
}

func TestARequeueIntoAFullQueueRemovesWhatArrived(t *testing.T) {
	m := &memory{dead: numbered(30, noPriority), pageSize: 8, room: 11}
	all := m.left()
	n, err := serve(t, m).Requeue(t.Context(), "q", Selection{}, 0)
	assert.ErrorIs(t, err, errFull)
	assert.Equal(t, 11, n)
	assert.Equal(t, all[11:], m.left())
}

func TestAPurgeDeletesOnlyWhatWasKept(t *testing.T) {
	m := &memory{dead: numbered(30, noPriority), pageSize: 8}
	all := m.left()
	diskFull := errors.New("no space left")
	var kept []string
	n, err := serve(t, m).Purge(t.Context(), "q", Selection{}, func(batch []amqp091.Delivery) error {
		if len(kept) >= 16 {
			return diskFull
		}
		kept = append(kept, idsOf(batch)...)
		return nil
	})
	assert.ErrorIs(t, err, diskFull)
	assert.Equal(t, 16, n)
	assert.Equal(t, all, append(kept, m.left()...))
}

func TestLongWorkReportsProgressAndCanBeStopped(t *testing.T) {
	m := &memory{dead: numbered(30, noPriority), pageSize: 8}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var reported []int
	ctx = progress.With(ctx, func(_ string, done, total int) {
		reported = append(reported, done, total)
		if done >= 16 {
			stop()
		}
	})
	n, err := serve(t, m).Purge(ctx, "q", Selection{}, nil)
	assert.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, []int{8, 30, 16, 30}, reported)
	assert.Equal(t, 16, n)
	assert.Len(t, m.left(), 14)
}

func TestASpoolKeepsEntriesWholeBeyondItsMemoryAndLeavesNoFile(t *testing.T) {
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	spool := &Spool{}
	var offset int64
	for i := range 7 {
		want := Entry{Position: i, Raw: amqp091.Delivery{
			Body: bytes.Repeat([]byte{byte(i)}, i*300_000), Priority: 3, Timestamp: time.Unix(1_700_000_000_000, 0),
			Headers: amqp091.Table{
				"": "unnamed", "void": nil, "int": int32(7), "bytes": []byte{0xff},
				"x-death": []wire.Field{amqp091.Table{"count": int64(1), "time": time.Unix(1_700_000_000, 0)}},
			},
		}}
		require.NoError(t, spool.Add(want))
		got, end, err := spool.After(offset)
		require.NoError(t, err)
		require.Equal(t, want, got)
		got, start, err := spool.Before(end)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.Equal(t, offset, start)
		offset = end
	}
	require.NotNil(t, spool.file)
	spool.Close()
	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Empty(t, files)
}

func TestJSONIsReadAsToolsPrintIt(t *testing.T) {
	for _, input := range []string{
		"{\"n\":1}\n{\"n\":2}\n", `{"n":1}{"n":2}`, "\ufeff{\r\n  \"n\": 1\r\n}\r\n\r\n{\r\n  \"n\": 2\r\n}",
		"[\n  {\"n\": 1},\n  {\"n\": 2}\n]\n", "\n [{\"n\":1}]\n[]\n[{\"n\":2}]",
	} {
		var got []string
		require.NoError(t, ReadJSON(strings.NewReader(input), func(value json.RawMessage) error {
			got = append(got, strings.Join(strings.Fields(string(value)), ""))
			return nil
		}))
		assert.Equal(t, []string{`{"n":1}`, `{"n":2}`}, got, input)
	}
}

func TestBadJSONIsRefusedWithItsLine(t *testing.T) {
	for input, want := range map[string]string{
		"{}\n\n{\"n\":\n":           "line 3: it is not JSON",
		"{}\n{\n\"bad\":1\n}\n{}\n": "line 2: bad",
		"[\n{},\n{\"bad\":1}\n]":    "line 3: bad",
		"[\n{}\n":                   "line 3: the array does not end",
		"{}\n]\n{}":                 "line 2",
		"\xff\xfe{\x00}\x00":        "UTF-16",
		"title\n{}":                 "line 1: it is not JSON",
	} {
		assert.ErrorContains(t, ReadJSON(strings.NewReader(input), func(value json.RawMessage) error {
			if bytes.Contains(value, []byte("bad")) {
				return errors.New("bad")
			}
			return nil
		}), want, input)
	}
}

func TestASpreadRequeueWaitsAtLeastAStepAndAtMostTheSpread(t *testing.T) {
	back := plan.Back("orders", false)
	for _, spread := range []time.Duration{0, time.Millisecond, time.Second, 10 * time.Minute, 6 * time.Hour} {
		for range 2000 {
			wait := CopyBack(amqp091.Delivery{}, back, spread).Wait
			require.GreaterOrEqual(t, wait, spread/spreadSteps)
			require.LessOrEqual(t, wait, spread)
		}
	}
}
