package tests

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	sched "github.com/millpond-go/millpond/schedule"
)

// stalledLine returns n messages of one key, of which the first is due in two days. The others
// lie on several rungs, and all are due by the time that Fire has released the first.
func stalledLine(key string, n int) (messages []*message.Message, uuids []string) {
	for i := range n {
		wait := time.Duration(i%3) * 100 * ms
		if i == 0 {
			wait = 2 * day
		}
		uuids = append(uuids, fmt.Sprint(key, i))
		messages = append(messages, ruled(uuids[i], wait, sched.InOrder(key)))
	}
	return messages, uuids
}

func (s site) fire(key string) {
	s.t.Helper()
	fired, err := s.pub(s.queues()).Fire(s.t.Context(), "orders", key)
	require.NoError(s.t, err)
	require.True(s.t, fired)
}

func ackedUUIDs(t *testing.T, messages <-chan *message.Message, n int) (uuids []string) {
	t.Helper()
	for range n {
		uuids = append(uuids, acked(t, messages).UUID)
	}
	return uuids
}

func TestLinesKeepTheirOrderInAMoveAndAnImport(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	restored := siteOn(t, brokertest.Managed(t))
	restored.declare("orders")
	pub := blue.pub(blue.queues(), millpond.WithoutNativeDelay())
	short, order := stalledLine("short", 20)
	long, _ := stalledLine("long", 1100)
	long[0].Payload = make([]byte, 100<<10) // The dispatcher has no copy of this one.
	require.NoError(t, pub.Publish("orders", append(short, long...)...))
	require.NoError(t, pub.Publish("orders",
		ruled("unique", 2*day, sched.First("unique").UntilDone()), ruled("tick", 0, sched.Every("tick", 2*day).UntilDone()),
		ruled("limited", 2*day, sched.Limit("limited", sched.Limits{InFlight: 2, PerSecond: 0.5}))))
	want := blue.entries()

	file, lines := blue.export()
	assert.Len(t, lines, 1123)
	assert.Contains(t, string(file), `"rule":"limit 2 0.5"`)
	assert.Equal(t, want, blue.entries())
	imported, err := restored.admin.ImportWaiting(t.Context(), bytes.NewReader(file), admin.ImportWaitingParams{})
	require.NoError(t, err)
	assert.Equal(t, admin.Transferred{Keys: 1122, Schedules: 1}, counts(imported))
	assert.Equal(t, counts(imported), counts(blue.moveTo(green)))
	assert.Empty(t, blue.entries())

	for _, target := range []site{green, restored} {
		messages := subscribe(t, target.sub(target.queues(), millpond.WithoutNativeDelay()), "orders")
		assert.Equal(t, want, target.entries())
		if !target.HasNativeDelay() { // A transfer names all that waits natively as left.
			again, _ := target.export()
			assert.Equal(t, string(file), string(again))
		}
		target.fire("short")
		assert.Equal(t, order, ackedUUIDs(t, messages, len(order)))
	}
}

func TestALineStaysWhileItsMessageIsOutAndThenMovesInTheNextRun(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	blue.onRungs() // A transfer names all that waits natively as left.
	onBlue, onGreen := subscribe(t, blue.sub(blue.queues()), "orders"), subscribe(t, green.sub(green.queues()), "orders")
	// The publisher stays, since only the dispatcher that the first run has asked keeps the line stopped.
	require.NoError(t, blue.pub(blue.queues()).Publish("orders",
		ruled("a", 0, sched.InOrder("k")), ruled("b", 0, sched.InOrder("k")), ruled("c", 0, sched.InOrder("k"))))
	running := next(t, onBlue)
	assert.Len(t, blue.waiting(), 2)

	moved, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{})
	require.ErrorIs(t, err, admin.ErrIncomplete)
	require.Len(t, moved.Left, 1)
	assert.Contains(t, moved.Left[0].What, `must not overtake: "k"`)
	assert.Empty(t, green.entries())

	running.Ack()
	blue.Eventually("the first is done", func() bool { return blue.entries()["k"].UUID == "b" })
	assert.Equal(t, admin.Transferred{Keys: 2}, counts(blue.moveTo(green)))
	assert.Equal(t, []string{"b", "c"}, ackedUUIDs(t, onGreen, 2))
	assert.Empty(t, onBlue)

	// The key is free on the source again.
	blue.store(blue.queues(), "orders", []*message.Message{ruled("d", 0, sched.InOrder("k"))})
	assert.Equal(t, "d", acked(t, onBlue).UUID)
}

func TestARetryKeepsItsPlaceAndAttemptsInAMoveAndAnImport(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	blue.onRungs() // A transfer names all that waits natively as left.
	restored := siteOn(t, brokertest.Managed(t))
	restored.declare("orders")
	tries := handle(t, blue.sub(blue.queues()), "orders", alwaysFail, schedule(t, 2*day))
	blue.store(blue.queues(), "orders", []*message.Message{ruled("a", 0, sched.InOrder("k")), ruled("b", 0, sched.InOrder("k"))})
	expectTries(t, tries, 1)
	blue.Eventually("the retry waits", func() bool { return time.Until(blue.entries()["k"].Due) > day })
	want := blue.entries()

	file, lines := blue.export()
	assert.Equal(t, 1, lines["a"].Failures)
	_, err := restored.admin.ImportWaiting(t.Context(), bytes.NewReader(file), admin.ImportWaitingParams{})
	require.NoError(t, err)
	assert.Equal(t, admin.Transferred{Retries: 1, Keys: 1}, counts(blue.moveTo(green)))
	for _, target := range []site{green, restored} {
		tries := handle(t, target.sub(target.queues()), "orders", failFirst(0))
		assert.Equal(t, want, target.entries())
		target.fire("k")
		seen := expectTries(t, tries, 2, 1)
		assert.Equal(t, []string{"a", "b"}, []string{seen[0].UUID, seen[1].UUID})
	}
}

func TestALineWhoseQueueIsGoneMoves(t *testing.T) {
	blue, green := blueAndGreen(t)
	green.declare("orders")
	pub := blue.pub(blue.queues())
	require.NoError(t, pub.Publish("orders", ruled("a", 10*ms, sched.InOrder("k")), ruled("b", 0, sched.InOrder("k"))))
	blue.deleteQueue("orders")
	blue.Eventually("the first is held", func() bool { return blue.entries()["k"].State == sched.Held })
	blue.Eventually("a run finds it between two tries", func() bool {
		_, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{})
		return err == nil
	})
	assert.Equal(t, []string{"a", "b"}, ackedUUIDs(t, subscribe(t, green.sub(green.queues()), "orders"), 2))
}
