package dispatcher

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
)

// These tests are of a dispatcher that closes right after a call, with no successor, as the command's does.

func TestADispatcherReleasesWhatItHasFoundDueBeforeItStops(t *testing.T) {
	fire := func(w *world) { require.True(w.t, w.ask(call(keyed.Fire, "k")).Found) }
	for name, test := range map[string]struct {
		rule    string
		makeDue func(*world)
	}{
		"fired":                {rule.Latest, fire},
		"a schedule fired":     {"every 1h", fire},
		"a paused line, fired": {rule.InOrder, fire},
		"moved to now": {rule.Latest, func(w *world) {
			require.True(w.t, w.ask(&keyed.Call{Op: keyed.Move, Topic: "t", Key: "k", Time: w.now().UnixMilli()}).Found)
		}},
		"published with no delay": {rule.Latest, func(w *world) {
			w.post(w.message("k", rule.Latest, "m", 0))
			require.True(w.t, w.ask(call(keyed.Lookup, "k")).Found)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(20) {
				inWorld(t, seed, func(w *world) {
					w.latency = 20 * ms
					w.lag = 100 * ms
					w.elect()
					w.post(w.message("k", test.rule, "m", time.Hour))
					w.run(time.Second)
					test.makeDue(w)
					began := time.Now()
					w.resign()
					assert.Equal(t, []string{"m"}, w.payloads())
					assert.Less(t, time.Since(began), stopGrace)

					w.elect()
					w.run(time.Minute)
					assert.Len(t, w.payloads(), 1, "a successor does not repeat it")
				})
			}
		})
	}
}

func TestADispatcherThatStopsReleasesAMessageThatWaitsForTheRoundBeforeIt(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.destination = func(plan.Destination, amqp091.Publishing) (machine.Outcome, time.Duration) {
			return machine.Outcome{}, 100 * ms
		}
		w.elect()
		for _, key := range []string{"a", "b"} {
			w.post(w.message(key, rule.Latest, key, 0))
			w.run(10 * ms)
		}
		w.resign()
		assert.Equal(t, []string{"a", "b"}, w.payloads())
	})
}

func TestADispatcherStopsInTimeThoughADueMessageIsSlowAndItsSuccessorReleasesThat(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.lag = time.Minute
		w.elect()
		w.post(w.message("k", rule.Latest, "m", 0))
		w.run(ms)
		began := time.Now()
		w.resign()
		assert.Equal(t, stopGrace, time.Since(began))
		assert.Empty(t, w.payloads())

		w.elect()
		w.run(time.Minute)
		assert.Equal(t, []string{"m"}, w.payloads())
	})
}

func TestADispatcherThatStopsWaitsForNoMessageThatIsPublishedAfterThat(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.lag = 100 * ms
		w.elect()
		w.post(w.message("before", rule.Latest, "before", 0))
		time.AfterFunc(50*ms, func() { w.post(w.message("after", rule.Latest, "after", 0)) })
		w.run(ms)
		w.resign()
		assert.Equal(t, []string{"before"}, w.payloads())

		w.elect()
		w.run(time.Second)
		assert.Equal(t, []string{"before", "after"}, w.payloads())
	})
}
