package dispatcher

import (
	"bytes"
	"slices"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/wire"
)

// These tests are of messages and indexes that the dispatcher or the broker cannot take.

func TestAMessageThatTheBrokerWouldRefuseIsADeadLetterAlone(t *testing.T) {
	for name, p := range map[string]amqp091.Publishing{
		"a direct reply-to": {ReplyTo: "amq.rabbitmq.reply-to"},
		"a long expiration": {Expiration: "315360000001"},
	} {
		inWorld(t, 1, func(w *world) {
			w.elect()
			items := w.many(3, 10, orders, time.Second)
			items[1].(*keyed.Message).Payload = keyed.Pack(p)
			w.post(items...)
			w.run(time.Minute)
			assert.Equal(t, []string{"orders0", "orders2"}, w.payloads(), name)
			assert.Len(t, w.deadLetters, 1, name)
			assert.Empty(t, w.summary().Topics, name)
		})
	}
}

func TestOnlyAMessageAboveALoweredLimitSuffersFromIt(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(padded(w.message("due", rule.Latest, "large when due", 5*time.Second), 100<<10))
		w.run(time.Second)
		w.resign()
		w.post(padded(w.message("new", rule.Latest, "large when read", time.Second), 100<<10))
		w.post(w.many(3000, 100, orders, 5*time.Second)...)
		w.locked(func() { w.maxSize = 40 << 10 })
		w.elect()
		w.run(time.Second)
		listed := 0
		for _, err := range w.asker().Pending(t.Context(), "t", "orders") {
			require.NoError(t, err)
			listed++
		}
		assert.Equal(t, 3000, listed)
		w.run(time.Minute)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(w.payloads()))), 3000)
		assert.Len(t, w.deadLetters, 2)
		assert.Empty(t, w.summary().Topics)
	})
}

func TestTheMessagesOfALostIndexOrChunkAreDeliveredAndThatIsReported(t *testing.T) {
	type chunks = []amqp091.Delivery
	for name, damage := range map[string]func(chunks) chunks{
		"deleted":                 func(chunks) chunks { return nil },
		"the first is gone":       func(all chunks) chunks { return all[1:] },
		"a gap":                   func(all chunks) chunks { return slices.Delete(all, 1, 2) },
		"corrupt":                 func(all chunks) chunks { all[len(all)-1].Body[20]++; return all },
		"the newest is gone":      func(all chunks) chunks { return all[:len(all)-1] },
		"the newest two are gone": func(all chunks) chunks { return all[:len(all)-2] },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(w *world) {
				w.elect()
				w.post(w.message("a", rule.Latest, "older", 2*time.Second))
				w.run(100 * ms)
				w.post(w.message("b", "every 1s", "tick", 0))
				w.run(100 * ms)
				w.post(w.message("c", rule.Latest, "newest", 2*time.Second))
				w.run(100 * ms)
				w.kill()
				w.index.messages = damage(w.index.messages)
				w.elect()
				w.run(100 * ms)
				w.resign() // The loss is not forgotten by the next.
				w.elect()
				w.run(2 * time.Second)
				assert.ElementsMatch(t, []string{"older", "newest", "tick", "tick"}, w.payloads())
				require.NotEmpty(t, w.reported())
				for _, fault := range w.reported() {
					assert.ErrorIs(t, fault, index.ErrLost)
				}
				assert.True(t, w.ask(call(keyed.Cancel, "b")).Found)
			})
		})
	}
}

func TestItemsOfALaterReleaseCostOnlyThemselves(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.Latest, "m", time.Second))
		body := keyed.Bundle{ID: 7, ReplyTo: "caller", Items: []keyed.Item{call(keyed.CancelAll, "k")}}.Publishing(wire.Record{})
		later := []byte("z\x01t\x01k\x03abc" + "Z\x01t\x01k\x03abc")
		body.Body = codec.AppendChecksum(append(body.Body[:len(body.Body)-4], later...))
		w.arrive(body)
		w.run(time.Minute + 100*ms)
		w.resign()
		assert.Equal(t, []keyed.Result{{Cancelled: 1}, {Refusal: keyed.Unsupported}}, w.answers[7][0].Results)
		assert.Empty(t, w.payloads())
		assert.Empty(t, w.deadLetters)
		require.Len(t, w.ladder, 1, "the request waits for a dispatcher that knows it")
		for _, waiting := range w.ladder {
			assert.Contains(t, string(waiting.Body), "Z\x01t\x01k\x03abc")
		}
	})
}

func TestADispatcherThatSeesAnotherInTheIndexReadsItAgain(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.Latest, "m", time.Hour))
		w.run(time.Second)
		w.locked(func() { w.index.add(amqp091.Publishing{Body: index.Marker(1)}) })
		assert.True(t, w.ask(call(keyed.Lookup, "k")).Found)
		w.run(time.Second)
		assert.Equal(t, []error{ErrDeposed}, w.reported())
	})
}

// After a partition the broker can deliver to a dispatcher that has missed another's whole term.
func TestADispatcherThatHasBeenIdleRenewsItsLeaseBeforeItAnswers(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.Latest, "m", time.Hour))
		w.run(leaseLasts + time.Second)

		// The other's chunk cancels the key. It reaches this dispatcher only with the next that is written.
		w.locked(func() {
			var bodies [][]byte
			for _, d := range w.index.messages {
				bodies = append(bodies, d.Body)
			}
			other := index.Restore(bodies, index.DefaultLimits, w.random.Uint64, w.now())
			other.Index.Remove(index.Position{Topic: "t", Key: "k"})
			for _, body := range slices.Concat(other.Opening.Parts, other.Index.Flush(w.now()).Parts) {
				w.index.messages = append(w.index.messages, amqp091.Delivery{Body: body})
			}
		})
		assert.False(t, w.ask(call(keyed.Lookup, "k")).Found)
		assert.Equal(t, []error{ErrDeposed}, w.reported())
	})
}

func TestAnIdleIndexIsWrittenAgainBeforeItIsOld(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.Latest, "m", time.Hour))
		w.run(time.Second)
		before := snapshot(w, func() []amqp091.Delivery { return w.index.messages })
		w.run(index.DefaultLimits.MaxAge)
		w.resign()
		for _, old := range before {
			assert.False(t, slices.ContainsFunc(w.index.messages, func(d amqp091.Delivery) bool { return bytes.Equal(d.Body, old.Body) }))
		}
	})
}

func TestALoweredLimitThatEndsATermLosesNoMessageThatItHasRejected(t *testing.T) {
	for seed := range uint64(*seeds) {
		inWorld(t, seed, func(w *world) {
			w.latency = 5 * ms
			w.maxSize = 64 << 10
			w.post(padded(w.message("large", rule.Latest, "large", 0), 200<<10))
			w.elect()
			// The next batch's carriers are too large too, until the term has ended and the next fills them less.
			w.run(time.Duration(w.intN(15)) * ms)
			w.post(w.many(200, 1<<10, orders, 0)...)
			w.run(time.Minute)
			assert.Len(t, snapshot(w, func() []amqp091.Publishing { return w.deadLetters }), 1, "seed %d", seed)
		})
	}
}
