package dispatcher

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// These tests are of destinations that do not take their messages at once.

var (
	sick    = plan.Destination{Mode: plan.Hold, Exchange: "events", Key: "sick"}
	healthy = plan.Destination{Mode: plan.Hold, Exchange: "events", Key: "healthy"}
)

// many is n messages of this size, named by their routing key and their number.
func (w *world) many(n, size int, to plan.Destination, delay time.Duration) (items []keyed.Item) {
	for i := range n {
		name := fmt.Sprint(to.Key, i)
		msg := padded(w.message(name, rule.Latest, name, delay), size)
		msg.To = to
		items = append(items, msg)
	}
	return items
}

func (w *world) bytesOnLadder() (n int) {
	w.locked(func() { n = w.ladderBytes })
	return n
}

func TestHeldMessagesCostLittleAreCountedAndArriveInOrderOnceTheyCan(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.refuse(keyed.NoQueue)
		w.elect()
		w.post(w.many(2500, 4<<10, sick, time.Second)...)
		w.run(3 * time.Second)
		for range 10 {
			before := w.bytesOnLadder()
			w.run(30 * time.Second)
			// The broker writes each byte three times.
			require.Less(t, 3*(w.bytesOnLadder()-before)/30, 1<<20)
		}
		summary := w.summary()
		assert.Equal(t, []keyed.TopicCounts{{Topic: "t", Held: 2500}}, summary.Topics)
		require.Len(t, summary.Holds, 1)
		assert.Equal(t, keyed.Hold{To: sick, Cause: keyed.NoQueue, Since: summary.Holds[0].Since}, summary.Holds[0])
		assert.Len(t, w.reported(), 5, "once a minute")
		assert.ErrorContains(t, w.reported()[0], `exchange "events" with routing key "sick"`)
		assert.True(t, w.ask(call(keyed.Cancel, "sick0")).Found)

		w.refuse("")
		w.run(2500 * ms)
		payloads := w.payloads()
		require.Len(t, payloads, 2499)
		for i, payload := range payloads {
			require.Equal(t, fmt.Sprint("sick", i+1), payload)
		}
		w.run(time.Hour)
		assert.Len(t, w.payloads(), 2499, "those on the ladder do not come as well")
	})
}

func TestHeldMessagesKeepTheirKeysAcrossARestartOrACrash(t *testing.T) {
	for name, end := range map[string]func(*world){"restart": (*world).resign, "crash": (*world).kill} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, 1, func(w *world) {
				w.refuse(keyed.NoQueue)
				w.elect()
				w.post(append(w.many(3, 10, sick, time.Second), keyed.NewPass(amqp091.Publishing{Body: []byte("keyless")}, sick, w.now(), time.Second))...)
				w.run(time.Minute + 500*ms)
				end(w)
				w.elect()
				assert.Equal(t, []keyed.TopicCounts{{Held: 1}, {Topic: "t", Held: 3}}, w.summary().Topics)
				assert.True(t, w.ask(call(keyed.Cancel, "sick1")).Found)
				w.refuse("")
				w.run(time.Minute)
				assert.ElementsMatch(t, []string{"sick0", "sick2", "keyless"}, w.payloads())
			})
		})
	}
}

func TestAMessageThatIsMovedJustAsItIsRefusedArrivesThoughMemoryIsFull(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.noMemory = true
		w.destination = func(plan.Destination, amqp091.Publishing) (machine.Outcome, time.Duration) {
			return machine.Outcome{Cause: keyed.NoQueue}, 10 * ms
		}
		w.elect()
		w.post(w.message("k", rule.Latest, "moved", time.Second))
		w.run(500 * ms)
		w.resign()
		w.run(time.Second)
		// The call waits for the refusal, and so is in the batch that gives the message a new carrier.
		bundle := w.post(&keyed.Call{Op: keyed.Move, Topic: "t", Key: "k", Time: w.start.Add(time.Minute).UnixMilli()})
		w.elect()
		w.run(time.Second)
		require.True(t, snapshot(w, func() []answered { return w.answers[bundle] })[0].Results[0].Found)

		w.refuse("")
		w.run(time.Minute)
		assert.Equal(t, []time.Duration{time.Minute}, w.dues())
	})
}

func TestAHeldMessageGoesOnWithoutItsKeyIfThatIsUsedAgain(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.refuse(keyed.NoQueue)
		w.elect()
		for _, name := range []string{"a", "b", "cancelled"} {
			w.post(w.message("k", rule.First, name, time.Second))
			w.run(4 * time.Second)
		}
		assert.True(t, w.ask(call(keyed.Cancel, "k")).Found)
		w.refuse("")
		w.run(time.Minute)
		assert.Equal(t, []string{"a", "b"}, w.payloads())
	})
}

func TestAScheduleHoldsOneTickWhichItsCancelTakesAway(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.refuse(keyed.NoQueue)
		w.elect()
		w.post(w.message("cancelled", "every 500ms", "cancelled", 0), w.message("kept", "every 4s", "kept", 0))
		w.run(61 * time.Second)
		assert.Equal(t, schedule.Held, w.ask(call(keyed.Lookup, "cancelled")).Entries[0].State)
		assert.True(t, w.ask(call(keyed.Cancel, "cancelled")).Found)
		w.refuse("")
		w.run(5 * time.Second)
		assert.Equal(t, []string{"kept", "kept"}, w.payloads())
		assert.Equal(t, seconds(60, 64), w.dues())
	})
}

func TestBesideAFullQueueTheOthersOfItsExchangeGetEachMessageOnTimeAndFewTwice(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		copies := map[string][]time.Duration{}
		w.destination = func(_ plan.Destination, p amqp091.Publishing) (machine.Outcome, time.Duration) {
			copies[p.MessageId] = append(copies[p.MessageId], time.Since(w.start))
			return machine.Outcome{Cause: keyed.Rejected}, 0
		}
		w.elect()
		for i := range 20 {
			msg := w.message(fmt.Sprint(i), rule.Latest, fmt.Sprint(i), time.Duration(i+1)*time.Second)
			msg.To = sick
			w.post(msg)
		}
		ticks := w.message("ticks", "every 5s", "tick", 0)
		ticks.To = sick
		w.post(ticks)
		w.run(61 * time.Second)
		w.resign()
		total := 0
		for _, times := range copies {
			total += len(times)
		}
		for i := range 20 {
			assert.InDelta(t, time.Duration(i+1)*time.Second, copies[fmt.Sprint(i)][0], float64(20*ms))
		}
		assert.Len(t, copies, 20+12)
		assert.Less(t, total, 20+12+10)
	})
}

func TestASilentQueueHoldsUpNoOtherAndItsMessageIsNotSaidToBeCancelled(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.destination = func(to plan.Destination, _ amqp091.Publishing) (machine.Outcome, time.Duration) {
			if to == sick {
				return machine.Outcome{Cause: keyed.Silent}, 15 * time.Second
			}
			return machine.Outcome{}, 0
		}
		w.elect()
		w.post(w.many(1, 10, sick, 100*ms)...)
		for range 2000 { // Far more than the prefetch.
			w.post(w.many(1, 10, healthy, 0)...)
			w.run(20 * ms)
		}
		require.Len(t, w.releases(), 2000)
		for _, r := range w.releases() {
			require.Less(t, r.at.UnixMilli()-r.Due, int64(20))
		}
		assert.ErrorContains(t, w.reported()[0], `routing key "sick" does not answer`)
		assert.Equal(t, schedule.Held, w.ask(call(keyed.Lookup, "sick0")).Entries[0].State)
		assert.False(t, w.ask(call(keyed.Cancel, "sick0")).Found)
		w.refuse("")
		w.run(time.Minute)
		assert.Contains(t, w.payloads(), "sick0")
	})
}

func TestCallsAreAnsweredWhileABurstDrainsAndEachMessageOfItComesOnce(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const burst = 1200 // Some 75 MiB, which is more than memory keeps.
		w.destination = func(plan.Destination, amqp091.Publishing) (machine.Outcome, time.Duration) {
			return machine.Outcome{}, 50 * ms
		}
		w.elect()
		w.post(append(w.many(burst, 64<<10, sick, 10*time.Second), w.many(1, 10, healthy, time.Hour)...)...)
		w.run(10*time.Second + 100*ms)
		asked := time.Now()
		assert.True(t, w.ask(call(keyed.Cancel, "healthy0")).Found)
		assert.Less(t, time.Since(asked), time.Second)
		w.run(burst*50*ms + 20*time.Second)
		assert.Len(t, w.payloads(), burst)
		assert.Len(t, slices.Compact(slices.Sorted(slices.Values(w.payloads()))), burst)
	})
}

func TestABurstOfLargeMessagesPassesTheLadderOnceIfItsDestinationIsQuick(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		const burst = 400
		w.destination = func(plan.Destination, amqp091.Publishing) (machine.Outcome, time.Duration) {
			return machine.Outcome{}, ms
		}
		w.elect()
		w.post(w.many(burst, 64<<10, healthy, 10*time.Second)...)
		w.run(9 * time.Second)
		stored := w.bytesOnLadder()
		w.run(10 * time.Second)
		assert.Len(t, w.payloads(), burst)
		assert.Equal(t, stored, w.bytesOnLadder())
	})
}

func TestADispatcherThatMayNotWriteToADestinationLeavesItToItsSuccessor(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.setDestination(func(to plan.Destination) keyed.HoldCause {
			// Two services take turns, and each may use only its own routing key.
			if (to == sick) == (w.terms%2 == 1) {
				return keyed.Denied
			}
			return ""
		})
		w.elect()
		for range 20 {
			w.post(slices.Concat(w.many(1, 10, sick, 100*ms), w.many(1, 10, healthy, 100*ms))...)
			w.run(700 * ms)
		}
		w.run(3 * time.Second)
		require.Len(t, w.releases(), 40)
		for _, r := range w.releases() {
			assert.Less(t, r.at.UnixMilli()-r.Due, int64(3000))
		}
	})
}

func TestCancelAllWaitsForATestThatIsUnderWay(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.destination = func(plan.Destination, amqp091.Publishing) (machine.Outcome, time.Duration) {
			return machine.Outcome{Cause: keyed.NoQueue}, 100 * ms
		}
		w.elect()
		w.post(w.many(3, 10, sick, 0)...)
		w.run(350 * ms)
		assert.Equal(t, 3, w.ask(call(keyed.CancelAll, "sick")).Cancelled)
	})
}

func TestABacklogForOneDestinationDelaysNeitherTheInboxNorAnotherThatRefusesOnce(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		refusing := map[plan.Destination]keyed.HoldCause{sick: keyed.NoQueue, healthy: keyed.NoQueue}
		w.setDestination(func(to plan.Destination) keyed.HoldCause { return refusing[to] })
		w.elect()
		w.post(w.many(600, 100<<10, sick, 0)...) // More than memory keeps.
		w.run(2 * time.Second)
		w.post(w.many(1, 100<<10, healthy, 0)...)
		w.run(time.Second)
		w.locked(func() { delete(refusing, healthy) })
		w.run(2 * time.Second)
		assert.Equal(t, []string{"healthy0"}, w.payloads())

		began := time.Now()
		for range 4 * keyed.Prefetch {
			w.post(w.many(1, 10, sick, 0)...)
		}
		w.run(ms)
		w.ask(call(keyed.Lookup, "k"))
		assert.Less(t, time.Since(began), 100*ms)
	})
}
