package dispatcher

import (
	"fmt"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// These tests are of a dispatcher that reads requests long after they were made, or by a wrong clock.

func TestACancelBeforeTheDueTimeWinsThoughNoDispatcherRan(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.post(w.message("a", rule.Latest, "cancelled", time.Second), w.message("b", rule.Latest, "kept", time.Second))
		for range keyed.Prefetch { // So that the cancel is in a later batch.
			w.arrive(keyed.Probe())
		}
		w.post(call(keyed.Cancel, "a"))
		w.run(time.Hour)
		w.elect()
		w.run(2 * time.Second)
		assert.Equal(t, []string{"kept"}, w.payloads())
	})
}

func TestAKeyIsFreeAfterItsDueTimeThoughItsMessageWasPurged(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.First, "purged", time.Second))
		w.run(100 * ms)
		w.purgeLadder()
		w.run(2 * time.Minute)
		assert.Equal(t, 1, w.ask(&keyed.Call{Op: keyed.Count}).Counts.Overdue)
		w.post(w.message("k", rule.First, "new", time.Second))
		w.run(2 * time.Second)
		assert.Equal(t, []string{"new"}, w.payloads())
		assert.Empty(t, w.summary().Topics)
	})
}

func TestAnOverdueMessageFromAnOutboxWaitsForTheRequestsBehindIt(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		made := w.now()
		w.run(10 * time.Second)
		forward := func(key string) {
			w.post(w.timed(key, rule.Latest, key, keyed.Timing{Made: made, Published: w.now(), DelayEnds: made.Add(2 * time.Second)}))
			w.run(900 * ms)
		}
		for i := range 10 {
			forward(fmt.Sprint(i))
		}
		assert.Empty(t, w.payloads())
		w.post(w.message("fresh", rule.Latest, "fresh", 100*ms))
		for i := range 9 {
			w.post(keyed.NewCancel("t", fmt.Sprint(i), made.Add(time.Second)))
			w.run(900 * ms)
		}
		assert.Equal(t, []string{"fresh"}, w.payloads(), "one that is not from the outbox does not wait")

		// Requests that were made after its due time do not keep it waiting.
		for range 5 {
			w.post(keyed.NewCancel("t", "other", made.Add(3*time.Second)))
			w.run(900 * ms)
		}
		assert.Equal(t, []string{"fresh", "9"}, w.payloads())
	})
}

func TestACancelBeatsTheTickOfAScheduleThatAnotherLanguagePublishedAgain(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		single := func(id, text string) {
			w.arrive(amqp091.Publishing{Body: []byte(id), Headers: amqp091.Table{
				"x-millpond-request": id, "x-millpond-rule": text, "x-millpond-topic": "t", "x-millpond-schedule-key": "k", "x-millpond-key": "orders",
			}})
		}
		w.elect()
		single("first", "every 1m")
		w.run(10 * time.Second)
		w.resign()
		single("again", "every 1m")
		for range keyed.Prefetch {
			w.arrive(keyed.Probe())
		}
		single("cancel", "cancel")
		w.run(time.Hour)
		w.elect()
		w.run(time.Hour)
		assert.Empty(t, w.payloads())
		assert.Empty(t, w.reported())
	})
}

func TestAnotherLanguageCanSayWhenItMadeARequest(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		for _, id := range []string{"a", "b"} {
			w.arrive(amqp091.Publishing{Body: []byte(id), Headers: amqp091.Table{
				"x-millpond-request": id, "x-millpond-rule": "first", "x-millpond-topic": "t", "x-millpond-schedule-key": "k", "x-millpond-key": "orders",
				"x-millpond-made": w.now().UnixMilli(), "x-millpond-due": w.now().Add(time.Second).UnixMilli(),
			}})
			w.run(4 * time.Second)
		}
		w.elect()
		w.run(time.Second)
		assert.ElementsMatch(t, []string{"a", "b"}, w.payloads())
	})
}

func TestADispatcherWhoseClockIsAheadReleasesNothingEarly(t *testing.T) {
	for _, delay := range []time.Duration{3 * time.Second, 8 * time.Second, 40 * time.Second, 2 * day} {
		inWorld(t, 1, func(w *world) {
			w.behind = 10*time.Second + 300*ms
			w.elect()
			due := w.now().Add(delay)
			w.post(w.message("a", rule.Latest, "cancelled", delay), w.message("b", rule.Latest, "kept", delay))
			w.run(delay - 2*time.Second)
			assert.True(t, w.ask(call(keyed.Cancel, "a")).Found)
			w.run(time.Minute)
			require.Equal(t, []string{"kept"}, w.payloads())
			assert.WithinRange(t, w.releases()[0].at, due, due.Add(1100*ms))
		})
	}
}

func TestABrokerWhoseClockAloneIsBehindMakesNothingLate(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.behind = time.Hour
		w.elect()
		now := time.Now()
		w.post(w.timed("k", rule.Latest, "m", keyed.Timing{Made: now, Published: now, DelayEnds: now.Add(time.Second)}))
		w.run(time.Second - ms)
		assert.Empty(t, w.payloads())
		w.run(50 * ms)
		assert.Equal(t, []string{"m"}, w.payloads())
	})
}

func TestACancelBehindAMessageThatCameEarlyWinsHoweverLateBothAreRead(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.Latest, "m", time.Minute))
		w.run(time.Second)
		w.resign()
		w.ladder[0].until = time.Now() // As under a policy's message-ttl.
		w.bringBack()
		w.run(time.Second)
		w.post(call(keyed.Cancel, "k"))
		w.run(time.Hour)
		w.elect()
		w.run(time.Minute)
		assert.Empty(t, w.payloads())
	})
}
