package dispatcher

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/schedule"
)

// These tests are of where payloads wait, and of the copies beside them.

func (w *world) carriers() (n int) {
	w.locked(func() { n = len(w.ladder) })
	return n
}

// brokerHas tells whether a text is in any message on the broker.
func (w *world) brokerHas(text string) (found bool) {
	w.locked(func() {
		bodies := slices.Clone(w.copies)
		for _, p := range w.ladder {
			bodies = append(bodies, p.Body)
		}
		found = slices.ContainsFunc(bodies, func(body []byte) bool { return strings.Contains(string(body), text) })
	})
	return found
}

// scattered is n messages that are due 100 ms apart, from 5 s on.
func (w *world) scattered(n, size int) (items []keyed.Item) {
	for i := range n {
		items = append(items, padded(w.message(fmt.Sprint(i), rule.Latest, fmt.Sprint(i), 5*time.Second+time.Duration(i)*100*ms), size))
	}
	return items
}

func TestScatteredMessagesShareACarrierUnlessTheyAreFewOrLargeAndEachIsOnTime(t *testing.T) {
	for _, c := range []struct{ n, size, carriers int }{{100, 10, 1}, {7, 10, 7}, {50, 2 << 10, 50}} {
		inWorld(t, 1, func(w *world) {
			w.elect()
			w.post(w.scattered(c.n, c.size)...)
			w.run(100 * ms)
			assert.Equal(t, c.carriers, w.carriers())
			w.run(15 * time.Second)
			require.Len(t, w.releases(), c.n)
			for _, r := range w.releases() {
				assert.InDelta(t, r.Due+5, r.at.UnixMilli(), 5)
			}
		})
	}
}

func TestTheSummaryCountsUsersMessagesAndTheCarriersToSubtract(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.many(2000, 100, orders, 30*time.Minute)...)
		w.post(w.message("far", rule.Latest, "m", 100*day), keyed.NewPass(amqp091.Publishing{}, orders, w.now(), 5*time.Second))
		assert.Equal(t, 1111, w.ask(call(keyed.CancelAll, "orders1")).Cancelled)
		w.kill()
		w.elect()
		summary := w.summary()
		assert.Equal(t, []keyed.TopicCounts{{Waiting: 1}, {Topic: "t", Waiting: 890}}, summary.Topics)
		assert.Equal(t, keyed.TimesLeft{1: 1, 4: 889, 9: 1}, summary.Waiting)
		assert.Equal(t, keyed.TimesLeft{1: 1, 4: w.carriers() - 2, 6: 1}, summary.Carriers)

		w.run(time.Hour)
		summary = w.summary()
		assert.Equal(t, keyed.TimesLeft{9: 1}, summary.Waiting)
		assert.Equal(t, keyed.TimesLeft{6: 1}, summary.Carriers)
	})
}

func TestACancelledPayloadIsOffTheBrokerWithinADay(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("a", rule.Latest, "secret", 300*day), w.message("b", rule.Latest, "kept", 3*day))
		w.run(time.Minute)
		require.True(t, w.brokerHas("secret"))
		assert.True(t, w.ask(call(keyed.Cancel, "a")).Found)
		w.run(day)
		assert.False(t, w.brokerHas("secret"))
		w.run(2 * day)
		assert.Equal(t, []string{"kept"}, w.payloads())
	})
}

func TestAMessageThatIsMovedBackAndForthLeavesOneCarrierAndArrivesOnce(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(padded(w.message("k", rule.Latest, "m", time.Hour), 10<<10))
		for i := range 200 {
			due := w.start.Add(3*day + time.Duration(i%2)*time.Hour)
			require.True(t, w.ask(&keyed.Call{Op: keyed.Move, Topic: "t", Key: "k", Time: due.UnixMilli()}).Found)
		}
		w.run(day + time.Minute)
		assert.Equal(t, 1, w.carriers())
		w.run(3 * day)
		assert.Equal(t, []time.Duration{3*day + time.Hour}, w.dues())
	})
}

func TestCopiesOutliveTheirDispatcherAndAreMadeOnceThereIsRoom(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		peek := func(key string) error {
			_, _, err := w.asker().Peek(t.Context(), "t", key)
			return err
		}
		w.copyBytes = 25 << 10
		w.elect()
		for _, key := range []string{"a", "b", "no room"} {
			w.post(padded(w.message(key, rule.Latest, key, 10*day), 10<<10))
		}
		w.post(padded(w.message("large", rule.Latest, "large", 10*day), 20<<10))
		w.run(time.Second)
		w.kill()
		w.elect()
		assert.NoError(t, peek("a"))
		assert.ErrorIs(t, peek("no room"), schedule.ErrNotKept)
		assert.ErrorIs(t, peek("none"), schedule.ErrNotFound)
		_, err := w.asker().Fire(t.Context(), "t", "large", 0)
		assert.ErrorIs(t, err, schedule.ErrNotKept)
		_, err = w.asker().Move(t.Context(), "t", "large", 0, w.start.Add(9*day))
		assert.ErrorIs(t, err, schedule.ErrNotKept)
		moved, err := w.asker().Move(t.Context(), "t", "large", 0, w.start.Add(11*day))
		assert.True(t, moved, err)

		assert.True(t, w.ask(call(keyed.Cancel, "a")).Found)
		w.run(day)
		assert.NoError(t, peek("no room"))

		w.post(padded(w.message("schedule", "every 720h", "schedule", 0), 10<<10))
		assert.NoError(t, peek("schedule"), "a schedule comes first")
		w.run(11 * day)
		assert.Equal(t, []time.Duration{10 * day, 10 * day, 11 * day}, w.dues())
	})
}

func TestPagesComeInOrderOfKeyWithinOneTopicAndPrefix(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		var want []string
		for _, topic := range []string{"s", "t", "u"} {
			var items []keyed.Item
			for i := range 1500 {
				msg := w.message(fmt.Sprint("é", i*7919%1500), rule.Latest, "m", time.Minute)
				msg.Topic = topic
				items = append(items, msg)
				if topic == "t" && strings.HasPrefix(msg.Key, "é1") {
					want = append(want, msg.Key)
				}
			}
			w.post(items...)
		}
		slices.Sort(want)
		keys := func(entries func(func(keyed.Entry, error) bool)) (keys []string) {
			for e, err := range entries {
				require.NoError(t, err)
				keys = append(keys, e.Key)
			}
			return keys
		}
		assert.Equal(t, want, keys(w.asker().Pending(t.Context(), "t", "é1")))
		assert.Equal(t, slices.Concat(want, want, want), keys(w.asker().All(t.Context(), "é1")))
	})
}

func TestACallThatNamesAMessageLeavesItsReplacementAlone(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", rule.Latest, "shown", time.Hour))
		shown := w.ask(call(keyed.Lookup, "k")).Entries[0]
		w.post(w.message("k", rule.Latest, "replacement", time.Hour))
		for _, op := range []keyed.Op{keyed.CancelIf, keyed.Move, keyed.Fire, keyed.Identify} {
			assert.False(t, w.ask(&keyed.Call{Op: op, Topic: "t", Key: "k", ID: shown.ID}).Found, "%c", op)
		}
		replacement := w.ask(call(keyed.Lookup, "k")).Entries[0]
		assert.True(t, w.ask(&keyed.Call{Op: keyed.CancelIf, Topic: "t", Key: "k", ID: replacement.ID}).Found)
	})
}

func TestAFireTakesEffectOnlyIfItSaysSoThoughTheCopyIsLostInACrash(t *testing.T) {
	fired := map[bool]int{}
	for seed := range uint64(400) {
		inWorld(t, seed, func(w *world) {
			w.latency = 5 * ms
			w.elect()
			for _, key := range []string{"a", "b"} {
				w.post(w.message(key, rule.Latest, key, 9*day))
				w.run(time.Second)
			}
			// The first successor may still have the copy, and crash in its turn.
			crashes := 1 + w.intN(2)
			chances := []int{w.intN(12), w.intN(24)}[:crashes]
			w.locked(func() {
				w.crashes = func() bool {
					if len(chances) == 0 {
						return false
					}
					if chances[0]--; chances[0] >= 0 {
						return false
					}
					if chances = chances[1:]; len(chances) == 0 {
						w.copies = w.copies[1:] // That of "b" is kept.
					}
					return true
				}
			})
			bundle := w.post(call(keyed.Fire, "a"), call(keyed.Fire, "b"))
			w.run(time.Minute)
			found := snapshot(w, func() []answered { return w.answers[bundle] })[0].Results[0].Found
			assert.Equal(t, found, slices.Contains(w.payloads(), "a"), "seed %d", seed)
			assert.Contains(t, w.payloads(), "b", "seed %d", seed)
			fired[found]++
		})
	}
	assert.Len(t, fired, 2, "the crashes fall on both sides of the chunk")
}

func TestTheQueueOfCopiesIsPutRightAfterItsOutage(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("cancelled", rule.Latest, "secret", 9*day))
		w.run(time.Minute)
		w.locked(func() { w.copiesFault = errors.New("no leader") })
		w.post(w.message("kept", rule.Latest, "wanted", 9*day), call(keyed.Cancel, "cancelled"))
		w.run(10 * time.Minute)
		w.locked(func() { w.copiesFault = nil })
		w.run(10 * time.Minute)
		stored := string(bytes.Join(snapshot(w, func() [][]byte { return w.copies }), nil))
		assert.NotContains(t, stored, "secret")
		assert.Contains(t, stored, "wanted")
	})
}
