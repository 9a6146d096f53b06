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
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

func seconds(counts ...int) (durations []time.Duration) {
	for _, n := range counts {
		durations = append(durations, time.Duration(n)*time.Second)
	}
	return durations
}

func TestTicksMissedInAnOutageBecomeOneThatLivesAsLongAsTheLast(t *testing.T) {
	for _, text := range []string{"every 20s", "cron UTC */20 * * * * *"} {
		inWorld(t, 1, func(w *world) {
			w.elect()
			msg := w.message("k", text, "m", 0)
			msg.TTL = 20_000
			w.post(msg)
			w.run(30 * time.Second)
			w.kill()
			w.run(time.Hour - 20*time.Second)
			w.elect()
			w.run(15 * time.Second)
			require.Equal(t, seconds(20, 40, 3620), w.dues())
			assert.Equal(t, w.start.Add(3620*time.Second).UnixMilli(), wire.Read(w.releases()[1].Headers).Expires.UnixMilli())
		})
	}
}

func TestAScheduleThatIsPublishedWithoutPauseStillTicksOnceEachTime(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		for i := range 1050 {
			w.post(w.message("k", "every 100ms", fmt.Sprint(i), 0))
			w.run(ms)
		}
		require.Len(t, w.releases(), 10)
		for i, r := range w.releases() {
			assert.Contains(t, []string{fmt.Sprint(100*(i+1) - 1), fmt.Sprint(100 * (i + 1))}, r.payload(), "the newest payload")
		}
	})
}

func TestPublishingAScheduleAgainMendsOneWhoseMessageWasPurged(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", "every 1s", "lost", 0))
		w.run(100 * ms)
		w.purgeLadder()
		w.run(2 * time.Minute)
		w.post(w.message("k", "every 1s", "new", 0))
		w.run(2100 * ms)
		assert.Equal(t, []string{"new", "new", "new"}, w.payloads(), "the missed tick, and two more")
	})
}

func TestATickThatIsDueGoesOutThoughItsScheduleIsReplaced(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("k", "cron UTC 40 1 0 * * *", "old", 0))
		w.run(99 * time.Second)
		w.resign()
		w.run(time.Second + 2*ms)
		// It stands ahead of the tick, as it does while the ladder rounds a wait up.
		tick := snapshot(w, func() []amqp091.Delivery { return w.inbox.messages })
		w.locked(func() { w.inbox.messages = nil })
		w.post(w.message("k", "cron UTC 40 1 0 1-31 * *", "new", 0))
		w.locked(func() { w.inbox.messages = append(w.inbox.messages, tick...) })
		w.elect()
		w.run(day)
		assert.Equal(t, []string{"old", "new"}, w.payloads())
		assert.Equal(t, seconds(100, 86500), w.dues())
	})
}

func TestAChangedIntervalCountsFromTheLastBeat(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		for i := range 12 {
			w.post(w.message("k", []string{"every 5s", "every 6s"}[i%2], "m", 0))
			w.run(2*time.Second + 10*ms)
		}
		assert.Equal(t, seconds(5, 10, 16, 21), w.dues())

		w.post(w.message("k", "every 5s", "m", 5*time.Second))
		assert.Equal(t, w.now().Add(5*time.Second).UnixMilli(), w.ask(call(keyed.Lookup, "k")).Entries[0].Due.UnixMilli(), "a delay still sets the first tick")
	})
}

func TestAScheduleWhoseStartIsPastTicksAtOnceAndKeepsItsBeat(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.run(3 * time.Second)
		w.post(w.timed("outbox", "every 720h", "outbox", keyed.Timing{Made: w.start, Published: w.now(), DelayEnds: w.start.Add(time.Second)}))
		w.run(3 * time.Second)
		w.post(w.message("anchored", "every 1h", "anchored", -100*time.Hour-time.Second))
		w.run(time.Hour)
		assert.Equal(t, seconds(1, 5, 3605), w.dues())
		assert.Equal(t, 720*time.Hour+time.Second, w.ask(call(keyed.Lookup, "outbox")).Entries[0].Due.Sub(w.start))
	})
}

func TestAScheduleThatTheDispatcherCannotReadLivesOnAndAsksForASuccessor(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		msg := w.message("k", "cron UTC * * * * *", "m", 0)
		msg.Rule = "cron Mars/Olympus_Mons * * * * *"
		w.post(msg)
		w.run(time.Hour)
		assert.Equal(t, schedule.Held, w.ask(call(keyed.Lookup, "k")).Entries[0].State)
		assert.ErrorContains(t, w.reported()[0], "Olympus_Mons")
		w.resign()
		assert.InDelta(t, 65, w.terms, 10, "with no successor that can, the job goes round once a minute")
	})
}

func TestAScheduleEndsWithItsLastTick(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		ending := rule.EndingAt("every 10s", w.start.Add(30*time.Second))
		for range 12 { // Replicas go on publishing it, also after its end.
			w.post(w.message("k", ending, "m", 0))
			w.run(4*time.Second + ms)
		}
		assert.Equal(t, seconds(10, 20, 30), w.dues())
		assert.False(t, w.ask(call(keyed.Lookup, "k")).Found)

		w.post(w.message("k", "every 10s", "m", 0), w.message("k", ending, "m", 0))
		assert.False(t, w.ask(call(keyed.Lookup, "k")).Found, "an end that has passed ends the schedule that it replaces")
	})
}

func TestMovingAScheduleSkipsTicksAndFiringItAddsOne(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		move := func(to time.Duration) {
			moved, err := w.asker().Move(t.Context(), "t", "k", 0, w.start.Add(to))
			require.NoError(t, err)
			require.True(t, moved)
		}
		w.elect()
		w.post(w.message("k", "every 10s", "m", 0))
		move(35 * time.Second)
		w.run(42*time.Second - time.Since(w.start))
		assert.True(t, w.ask(call(keyed.Fire, "k")).Found)
		move(time.Hour)
		w.run(30 * time.Second)
		move(0)
		w.run(20 * time.Second)
		assert.Equal(t, seconds(40, 42, 80, 90), w.dues())
	})
}

func TestAMigratedScheduleTakesOnlyAFreeKey(t *testing.T) {
	inWorld(t, 1, func(w *world) {
		w.elect()
		w.post(w.message("taken", rule.Latest, "own", time.Minute))
		for _, key := range []string{"taken", "free"} {
			msg := w.message(key, "every 40s", key, 0)
			msg.Migrated = true
			w.post(msg)
		}
		w.run(90 * time.Second)
		assert.Equal(t, []string{"free", "own", "free"}, w.payloads())
	})
}
