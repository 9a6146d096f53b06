package tests

import (
	"bytes"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/observe/millotel"
	sched "github.com/millpond-go/millpond/schedule"
)

func TestAPendingMessageCanBeSeenMovedAndFired(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		ctx := t.Context()
		messages := subscribe(t, b.sub("g", 1), b.topic)
		// The calls pass through the wrapper for traces too.
		keys := millotel.NewTracing(millotel.TracingConfig{}).Publisher(b.pub).(sched.Keys)
		sent := ruled("m", time.Hour, sched.Latest("k"))
		sent.Metadata.Set("tenant", "a")
		require.NoError(t, b.pub.Publish(b.topic, sent, ruled("fired", time.Hour, sched.Latest("f"))))
		seen, err := keys.Peek(ctx, b.topic, "k")
		require.NoError(t, err)
		assert.Equal(t, []string{"m", "payload of m", "a"}, []string{seen.UUID, string(seen.Payload), seen.Metadata.Get("tenant")})

		move := func(due time.Time) {
			moved, err := keys.Move(ctx, b.topic, "k", due)
			require.NoError(t, err)
			require.True(t, moved)
		}
		later := time.Now().Add(100 * day).Truncate(time.Second)
		move(later)
		assert.True(t, later.Equal(lookUp(t, b.pub, b.topic, "k").Due))
		start := time.Now()
		move(start.Add(300 * ms))
		moved := acked(t, messages)
		onTime(t, start, 300*ms)
		assert.Equal(t, "m", moved.UUID)
		until, err := time.Parse(time.RFC3339, moved.Metadata.Get(delay.DelayedUntilKey))
		require.NoError(t, err)
		assert.False(t, until.After(time.Now()), "forwarded, it would wait again")

		fired, err := keys.Fire(ctx, b.topic, "f")
		assert.True(t, fired, err)
		assert.False(t, cancelKey(t, b.pub, b.topic, "f"), "it has left")
		assert.Equal(t, "fired", acked(t, messages).UUID)

		_, err = keys.Peek(ctx, b.topic, "k")
		assert.ErrorIs(t, err, sched.ErrNotFound)
		found, err := keys.Move(ctx, b.topic, "k", time.Now())
		assert.False(t, found, err)
		found, err = keys.Fire(ctx, b.topic, "k")
		assert.False(t, found, err)
		none(t, messages)
	})
}

func TestAMessageWithNoCopyCanOnlyBeMovedToALaterTime(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		large := ruled("m", time.Hour, sched.Latest("k"))
		large.Payload = make([]byte, 20<<10)
		require.NoError(t, b.pub.Publish(b.topic, large))
		_, err := b.pub.Peek(t.Context(), b.topic, "k")
		assert.ErrorIs(t, err, sched.ErrNotKept)
		assert.ErrorContains(t, err, "can be cancelled, replaced or moved to a later time")
		_, err = b.pub.Fire(t.Context(), b.topic, "k")
		assert.ErrorIs(t, err, sched.ErrNotKept)
		_, err = b.pub.Move(t.Context(), b.topic, "k", time.Now())
		assert.ErrorIs(t, err, sched.ErrNotKept)
		moved, err := b.pub.Move(t.Context(), b.topic, "k", time.Now().Add(2*time.Hour))
		assert.True(t, moved, err)
	})
}

func TestCancelAllTakesEveryKeyWithItsPrefixAndRefusesAnEmptyOne(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		require.NoError(t, b.pub.Publish(b.topic,
			ruled("m", time.Hour, sched.Latest("a/1")), ruled("m", 0, sched.Every("a/2", time.Hour)), ruled("m", time.Hour, sched.Latest("ab/1"))))
		_, err := b.pub.CancelAll(t.Context(), b.topic, "")
		assert.ErrorIs(t, err, sched.ErrInvalidRule)
		cancelled, err := b.pub.CancelAll(t.Context(), b.topic, "a/")
		require.NoError(t, err)
		assert.Equal(t, 2, cancelled)
		assert.Equal(t, []string{"ab/1"}, pendingKeys(t, b.pub, b.topic, ""))
	})
}

func TestEveryAttemptKnowsItsTickAndAScheduleCanEnd(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		entries := make(chan sched.Entry, 10)
		handle(t, b.sub("g", 1), b.topic, func(this try) error {
			entry, _ := millpond.ScheduleEntry(this.Context())
			entries <- entry
			return failFirst(1)(this)
		}, schedule(t, 100*ms))
		err := b.pub.Publish(b.topic, ruled("m", 0, sched.Latest("k").EndingAt(time.Now())))
		assert.ErrorIs(t, err, sched.ErrInvalidRule)

		require.NoError(t, b.pub.Publish(b.topic, ruled("m", 100*ms, sched.Every("k", time.Hour).EndingAt(time.Now().Add(time.Minute)))))
		first := next(t, entries)
		assert.Equal(t, []string{b.topic, "k"}, []string{first.Topic, first.Key})
		assert.Equal(t, []time.Time{first.Due}, first.Ticks(2))
		assert.Equal(t, first, next(t, entries))
		assert.Empty(t, pendingKeys(t, b.pub, b.topic, ""))

		require.NoError(t, b.pub.Publish(b.topic, plain("no key")))
		assert.Zero(t, next(t, entries))
	})
}

func TestExtendingATimeoutNeverBringsBackOneThatIsCancelledMeanwhile(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	support, payments := w.pub(w.queues()), w.pub(w.queues())
	var all sync.WaitGroup
	for i := range 40 {
		key := fmt.Sprint(i)
		require.NoError(t, support.Publish(topic, ruled(key, time.Hour, sched.Latest(key))))
		all.Go(func() {
			_, err := support.Move(t.Context(), topic, key, time.Now().Add(time.Duration(i)*time.Hour+time.Minute))
			assert.NoError(t, err)
		})
		all.Go(func() {
			cancelled, err := payments.Cancel(t.Context(), topic, key)
			assert.True(t, cancelled, err)
		})
	}
	all.Wait()
	assert.Empty(t, pendingKeys(t, support, topic, ""))
}

func TestCopiesOutliveTheirDispatcherAndACancelledOneIsErased(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	first := w.pub(w.queues())
	require.NoError(t, first.Publish(topic, ruled("kept", time.Hour, sched.Latest("a")), ruled("secret", time.Hour, sched.Latest("b"))))
	lookUp(t, first, topic, "a")
	require.NoError(t, first.Close())

	successor := w.pub(w.queues())
	assert.True(t, cancelKey(t, successor, topic, "b"))
	seen, err := successor.Peek(t.Context(), topic, "a")
	require.NoError(t, err)
	assert.Equal(t, "kept", seen.UUID)
	ch := w.Channel()
	w.Eventually("only the live copy is stored", func() bool {
		d, found, err := ch.Get(w.inbox(topic).Copies(), false)
		require.NoError(t, err)
		if found {
			require.NoError(t, d.Nack(false, true))
		}
		return found && d.MessageCount == 0 && bytes.Contains(d.Body, []byte("kept")) && !bytes.Contains(d.Body, []byte("secret"))
	})
}
