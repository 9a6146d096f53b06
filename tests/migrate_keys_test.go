package tests

import (
	"bytes"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/progress"
	sched "github.com/millpond-go/millpond/schedule"
)

func (s site) entries() map[string]sched.Entry {
	s.t.Helper()
	entries := map[string]sched.Entry{}
	for entry, err := range s.admin.Scheduled(s.t.Context(), admin.Scope{}, "") {
		require.NoError(s.t, err)
		entries[entry.Key] = entry
	}
	return entries
}

func TestKeysAndSchedulesMoveAsTheirDispatcherKnowsThem(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	require.NoError(t, pub.Publish("orders",
		ruled("old", 2*day, sched.Latest("replaced")), ruled("cancelled", 2*day, sched.Latest("cancelled")),
		ruled("postponed", 2*day, sched.First("postponed")), ruled("on blue", 2*day, sched.Latest("on both")),
		ruled("first payload", 0, sched.Every("every", 3*day)), ruled("cron", 2*day, sched.Cron("cron", "0 2 * * *", nil))))
	lookUp(t, pub, "orders", "cron")
	require.NoError(t, pub.Publish("orders", ruled("new", 40*day, sched.Latest("replaced")), ruled("second payload", 0, sched.Every("every", 3*day))))
	cancelKey(t, pub, "orders", "cancelled")
	_, err := pub.Move(t.Context(), "orders", "postponed", time.Now().Add(9*day))
	require.NoError(t, err)
	require.NoError(t, pub.Close())
	green.store(green.queues(), "orders", []*message.Message{ruled("on green", 5*day, sched.Latest("on both"))})
	want := blue.entries()
	want["on both"] = green.entries()["on both"]

	assert.Equal(t, admin.Transferred{Keys: 2, Schedules: 2, Superseded: 1}, counts(blue.moveTo(green)))
	assert.Equal(t, want, green.entries())
	assert.Empty(t, blue.entries())
	file, _ := green.export()
	assert.Contains(t, string(file), "payload of second payload")

	// A key that blue has used again replaces the message that was moved, and no other.
	blue.store(blue.queues(), "orders", []*message.Message{ruled("newest", 3*day, sched.Latest("replaced")), ruled("again", 2*day, sched.Latest("on both"))})
	want["replaced"] = blue.entries()["replaced"]
	assert.Equal(t, admin.Transferred{Keys: 1, Superseded: 1}, counts(blue.moveTo(green)))
	assert.Equal(t, want, green.entries())
}

func TestWhatIsMovedArrivesWhenItIsDueAndTicksOnItsBeat(t *testing.T) {
	blue, green := blueAndGreen(t)
	messages := subscribe(t, green.sub(millpond.NewPubSubConfig(green.URL, "billing")), "orders")
	// Blue has no queue, so what falls due before the move is held, and moves too.
	pub := blue.pub(millpond.NewPubSubConfig(blue.URL, "billing"), millpond.WithoutNativeDelay())
	const every = 2 * time.Second
	start := time.Now()
	require.NoError(t, pub.Publish("orders", ruled("beat", 2*every, sched.Every("beat", every)), ruled("keyed", 2*every, sched.Latest("k")), delayed("plain", 2*every)))
	beat := lookUp(t, pub, "orders", "beat").Due
	require.NoError(t, pub.Close())
	blue.moveTo(green)

	for seen := map[string]int{}; seen["payload of beat"] < 2 || len(seen) < 3; {
		msg := acked(t, messages)
		seen[string(msg.Payload)]++
		require.Less(t, seen["payload of beat"], 60, "only these came: %v", seen)
		due, _ := millpond.DueTime(msg.Context())
		assert.GreaterOrEqual(t, due.Sub(start), 2*every)
		assert.False(t, time.Now().Before(due), "early")
		if string(msg.Payload) == "payload of beat" {
			assert.Zero(t, due.Sub(beat)%every)
		}
	}
}

func TestKeysThatChangeDuringAMoveEndAsTheirLastCallSays(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	const keys = 1500
	messages := make([]*message.Message, keys)
	for i := range messages {
		messages[i] = ruled("first", 2*day+time.Duration(i)*time.Minute, sched.Latest(fmt.Sprint(i)))
		messages[i].Payload = make([]byte, 4096)
	}
	require.NoError(t, pub.Publish("orders", messages...))
	want := blue.entries()

	var (
		callers sync.WaitGroup
		nextKey atomic.Int32
		mu      sync.Mutex
	)
	change := func() {
		for i := nextKey.Add(1); i < keys; i = nextKey.Add(1) {
			key, later := fmt.Sprint(i), time.Now().Add(30*day).Truncate(ms)
			var (
				found = true
				err   error
			)
			switch i % 3 {
			case 0:
				found, err = pub.Cancel(t.Context(), "orders", key)
			case 1:
				found, err = pub.Move(t.Context(), "orders", key, later)
			default:
				err = pub.Publish("orders", ruled("second", 3*day, sched.Latest(key)))
			}
			assert.NoError(t, err)
			mu.Lock()
			switch entry := want[key]; {
			case !found:
			case i%3 == 0:
				delete(want, key)
			case i%3 == 1:
				entry.Due = later
				want[key] = entry
			default:
				want[key] = sched.Entry{UUID: "second"}
			}
			mu.Unlock()
		}
	}
	begin := sync.OnceFunc(func() {
		for range 4 {
			callers.Go(change)
		}
	})
	// This run may end while keys are still being replaced, and say so.
	_, _ = blue.admin.Migrate(progress.With(t.Context(), func(string, int, int) { begin() }), green.admin, admin.MigrateParams{})
	callers.Wait()
	blue.moveTo(green)

	got := green.entries()
	require.Len(t, got, len(want))
	for key, entry := range want {
		assert.Equal(t, entry.UUID, got[key].UUID, key)
		if entry.UUID == "first" {
			assert.WithinDuration(t, entry.Due, got[key].Due, 0, key)
		}
	}
	assert.Empty(t, blue.entries())
}

func TestMessagesWhoseIndexIsLostStillMove(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	blue.store(blue.queues(), "orders", []*message.Message{ruled("m", 2*day, sched.Latest("k")), ruled("tick", 0, sched.Every("s", 2*day))})
	want := blue.waiting()
	blue.deleteQueue(blue.Queues(".index.")[0])
	assert.Equal(t, admin.Transferred{Delays: 1, Schedules: 1}, counts(blue.moveTo(green)))
	assert.WithinDuration(t, want["m"].Due, green.waiting()["m"].Due, 0)
}

func TestAnExportOfKeysLeavesThemPendingAndAnImportKeepsNewerOnes(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	require.NoError(t, pub.Publish("orders",
		ruled("a", 2*day, sched.Latest("a")), ruled("b", 2*day, sched.Latest("b")), ruled("c", 2*day, sched.Latest("c")),
		ruled("tick", 0, sched.Every("s", 2*day))))
	blue.waiting()
	cancelKey(t, pub, "orders", "c")
	want := blue.entries()
	file, lines := blue.export()
	assert.Len(t, lines, 3)
	assert.Equal(t, want, blue.entries())
	again, _ := blue.export()
	assert.ElementsMatch(t, bytes.Split(file, []byte("\n")), bytes.Split(again, []byte("\n")))

	green.store(green.queues(), "orders", []*message.Message{ruled("newer", 3*day, sched.Latest("b"))})
	want["b"] = green.entries()["b"]
	imported, err := green.admin.ImportWaiting(t.Context(), bytes.NewReader(file), admin.ImportWaitingParams{})
	require.NoError(t, err)
	assert.Equal(t, admin.Transferred{Keys: 1, Schedules: 1, Superseded: 1}, counts(imported))
	assert.Equal(t, want, green.entries())
}

func TestDelaysBeyondTheBudgetOfLanesMove(t *testing.T) {
	blue, green := blueAndGreen(t)
	for _, s := range []site{blue, green} {
		require.NoError(t, s.sub(millpond.NewTopicConfig(s.URL, "events", "g")).SubscribeInitialize("#"))
	}
	pub := blue.pub(millpond.NewTopicConfig(blue.URL, "events", ""), millpond.WithMaxDestinations(1))
	for i := range 5 {
		require.NoError(t, pub.Publish(fmt.Sprint("tenant.", i), delayed(fmt.Sprint(i), 2*day)))
	}
	want := blue.waiting()
	assert.Len(t, want, 5)
	assert.Equal(t, admin.Transferred{Delays: 5}, counts(blue.moveTo(green)))
	assert.Equal(t, want, green.waiting())
}

func TestAMoveNamesWhatWaitsNativelyAndTakesWhatIsDueLater(t *testing.T) {
	t.Parallel()
	blue, green := siteOn(t, brokertest.Native(t)), siteOn(t, brokertest.Managed(t))
	blue.declare("orders")
	green.declare("orders")
	uncopied := ruled("native key", time.Hour, sched.Latest("a"))
	uncopied.Payload = make([]byte, 100<<10)
	blue.store(blue.queues(), "orders", []*message.Message{
		delayed("native", time.Hour), uncopied, ruled("tick", 0, sched.Every("hourly", time.Hour)),
		delayed("later", 2*day), ruled("later key", 2*day, sched.Latest("b")),
	})
	blue.Eventually("each message counts once", func() bool {
		status, err := blue.admin.Status(t.Context())
		return err == nil && !status.WaitingUnknown && status.Waiting == 5
	})
	moved, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{})
	require.ErrorIs(t, err, admin.ErrIncomplete)
	assert.Equal(t, admin.Transferred{Delays: 1, Keys: 1, Schedules: 1}, counts(moved))
	require.Len(t, moved.Left, 2)
	assert.WithinDuration(t, time.Now().Add(time.Hour), moved.Left[0].Until, 5*time.Minute)
	assert.WithinDuration(t, time.Now().Add(day), moved.Left[1].Until, 5*time.Minute)
}

func TestAJobThatIsReplacedOnTheSourceAfterItsMoveIsReplacedOnTheTarget(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	for _, uuid := range []string{"old", "new"} {
		require.NoError(t, pub.Publish("orders", ruled(uuid, 2*day, sched.Latest("job").UntilDone())))
		blue.moveTo(green)
		assert.Equal(t, uuid, green.entries()["job"].UUID)
	}
	require.NoError(t, green.pub(green.queues()).Publish("orders", ruled("green's own", 2*day, sched.Latest("job").UntilDone())))
	require.NoError(t, pub.Publish("orders", ruled("late", 2*day, sched.Latest("job").UntilDone())))
	blue.moveTo(green)
	assert.Equal(t, "green's own", green.entries()["job"].UUID)
}

func TestAKeyThatIsPostponedAfterAKilledMoveHasStoredItKeepsTheLaterTime(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	require.NoError(t, pub.Publish("orders", ruled("m", 2*day, sched.First("k"))))
	// Restoring the source leaves the key on both, as a kill between the two steps does.
	file, _ := blue.export()
	blue.moveTo(green)
	_, err := blue.admin.ImportWaiting(t.Context(), bytes.NewReader(file), admin.ImportWaitingParams{})
	require.NoError(t, err)
	later := time.Now().Add(9 * day).Truncate(ms)
	found, err := pub.Move(t.Context(), "orders", "k", later)
	require.NoError(t, err)
	require.True(t, found)

	assert.Equal(t, admin.Transferred{Keys: 1}, counts(blue.moveTo(green)))
	assert.WithinDuration(t, later, green.entries()["k"].Due, 0)
}

func TestAMoveDropsAKeyThatTheTargetHasSinceDeliveredOrCancelled(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	onBlue, onGreen := blue.pub(blue.queues()), green.pub(green.queues())
	messages := subscribe(t, green.sub(green.queues()), "orders")
	cancelKey(t, onGreen, "orders", "used before")
	require.NoError(t, onBlue.Publish("orders",
		ruled("a", 2*day, sched.Latest("delivered")), ruled("b", 2*day, sched.First("done").UntilDone()),
		ruled("c", 0, sched.Every("ended", 2*day)), ruled("d", 2*day, sched.First("cancelled")),
		ruled("e", 2*day, sched.Latest("used before")), ruled("f", 2*day, sched.InOrder("line"))))
	want := blue.entries()
	for _, key := range []string{"delivered", "done", "ended", "cancelled"} {
		delete(want, key)
	}

	require.NoError(t, onGreen.Publish("orders",
		ruled("g", 0, sched.Latest("delivered")), ruled("h", 0, sched.First("done").UntilDone()),
		ruled("i", 0, sched.InOrder("line")), ruled("j", 0, sched.Every("ended", 2*day))))
	assert.ElementsMatch(t, []string{"g", "h", "i"}, ackedUUIDs(t, messages, 3))
	require.True(t, cancelKey(t, onGreen, "orders", "ended"))
	require.False(t, cancelKey(t, onGreen, "orders", "cancelled"))
	green.Eventually("all are done", func() bool { return len(green.entries()) == 0 })

	assert.Equal(t, admin.Transferred{Keys: 2, Superseded: 4}, counts(blue.moveTo(green)))
	assert.Equal(t, want, green.entries())
	assert.Empty(t, blue.entries())
}

func TestKeysMoveAfterTheirDispatcherHasChangedManyTimes(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	const programs = 16
	for i := range programs {
		pub := blue.pub(blue.queues())
		require.NoError(t, pub.Publish("orders", ruled("m", 2*day, sched.Latest(fmt.Sprint(i)))))
		lookUp(t, pub, "orders", fmt.Sprint(i))
		require.NoError(t, pub.Close())
	}
	assert.Equal(t, admin.Transferred{Keys: programs}, counts(blue.moveTo(green)))
}

// The purge stands for native delay, from which no message can be taken either.
func TestKeysWhoseMessagesAreOutOfReachMoveFromTheirCopies(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	pub := blue.pub(blue.queues())
	require.NoError(t, pub.Publish("orders", ruled("m", 2*day, sched.Latest("k")), ruled("tick", 0, sched.Every("s", 2*day).UntilDone())))
	want := blue.entries()
	wantFile, _ := blue.export()
	purged := 0
	for _, rung := range blue.Queues(".rung.") {
		n, err := blue.Channel().QueuePurge(rung, false)
		require.NoError(t, err)
		purged += n
	}
	require.Positive(t, purged)

	file, _ := blue.export()
	assert.ElementsMatch(t, bytes.Split(wantFile, []byte("\n")), bytes.Split(file, []byte("\n")))
	assert.Equal(t, admin.Transferred{Keys: 1, Schedules: 1}, counts(blue.moveTo(green)))
	assert.Equal(t, want, green.entries())
	assert.Empty(t, blue.entries())
}
