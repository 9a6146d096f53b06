package wire

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
)

func TestEveryAMQPTypeHasAText(t *testing.T) {
	assert.Equal(t, amqp091.Table{
		"nil": "", "bool": "true", "byte": "7", "long": "-9000000000", "float": "0.1", "double": "1000000000000000000000", "bytes": "raw",
		"decimal": "12.05", "time": "2027-01-15T08:00:00Z", "array": `[1,"a"]`, "table": `{"k":false}`, "nan": "[NaN]",
	}, AsText(amqp091.Table{
		"nil": nil, "bool": true, "byte": byte(7), "long": int64(-9e9), "float": float32(0.1), "double": 1e21, "bytes": []byte("raw"),
		"decimal": amqp091.Decimal{Scale: 2, Value: 1205}, "time": time.Unix(1_800_000_000, 0),
		"array": []Field{int32(1), "a"}, "table": amqp091.Table{"k": false}, "nan": []Field{math.NaN()},
		"x-delivery-count": int64(1), "x-delay": int64(-5),
	}))
}

func TestOpeningKeepsTheUsersOwnDeathsAndDropsOurs(t *testing.T) {
	own := amqp091.Table{"queue": "their-retry-queue"}
	d, _ := Open(amqp091.Delivery{Headers: amqp091.Table{
		"x-death":             []Field{own, amqp091.Table{"queue": "other.v1.lane.q.1"}, amqp091.Table{"queue": "other.v1.rung.1s"}},
		"x-first-death-queue": "other.v1.rung.1s", "x-first-death-reason": "expired",
		"x-last-death-queue": "their-retry-queue", "x-millpond-due": "1",
	}}, "q")
	assert.Equal(t, amqp091.Table{"x-death": []Field{own}, "x-last-death-queue": "their-retry-queue"}, d.Headers)
}

func TestAFailureCountHoldsOnlyInItsOwnQueue(t *testing.T) {
	retry := Deliver(Copy(amqp091.Delivery{}, Record{Mode: plan.ToQueue, Queue: "q", Failures: 3}), "", "")
	for queue, want := range map[string]int{"q": 3, "another": 0, "q.dead": 0} {
		_, r := Open(retry, queue)
		assert.Equal(t, want, r.Failures, queue)
	}
}

func FuzzHeaders(f *testing.F) {
	for _, seed := range []string{"", "3", "-1", "99999999999999999999", "1e9", "queue", "\xff", strings.Repeat("k", 300)} {
		f.Add(seed, seed, int64(len(seed)), uint16(len(seed)*77))
	}
	names := []string{
		headerDue, headerExpires, headerExchange, headerKey, headerMode, headerQueue, headerFailures, headerFailedAt, headerParked,
		headerExpiration, headerUserID, headerDeadAt, headerDeadAttempts, headerDeath, headerDeliveryCount, "CC",
	}
	f.Fuzz(func(t *testing.T, a, b string, n int64, shape uint16) {
		values := []Field{a, b, n, float64(n), []byte(a), []Field{a, amqp091.Table{"queue": b, "routing-keys": []Field{n}, "time": a}}, nil}
		headers := amqp091.Table{}
		for i, name := range names {
			if shape>>i&1 == 0 {
				headers[name] = values[(int(shape)+i*int(byte(n)))%len(values)]
			}
		}
		raw := amqp091.Delivery{Headers: headers}
		d, r := Open(raw, b)
		require.True(t, r.Failures >= 0 && r.Failures < math.MaxInt32)
		require.LessOrEqual(t, len(d.Expiration)+len(d.UserId), 2*plan.MaxName)
		for name := range d.Headers {
			require.NotContains(t, name, headerPrefix)
		}
		AddReason(raw, d.Headers)

		// Whatever came in can be made a dead letter, and is the same one when read back.
		parsed, _ := ParseDeadLetter(raw)
		letter := SealDeadLetter(parsed, Death{Cause: CauseFailed, Reason: a, At: time.UnixMilli(5)})
		require.NoError(t, Check(letter, math.MaxInt))
		again, death := ParseDeadLetter(Deliver(letter, "", ""))
		require.Equal(t, CauseFailed, death.Cause)
		require.Equal(t, parsed.Expiration, again.Expiration)
	})
}
