package tests

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/millpondtest"
	sched "github.com/millpond-go/millpond/schedule"
)

// These tests are of keys that last until their message is done.

// workQueue is a topic that is a work queue, on a broker or in the test kit.
type workQueue struct {
	topic string
	pub   keyedPublisher
	sub   func(concurrency int) message.Subscriber
}

func onWorkQueues(t *testing.T, test func(t *testing.T, q workQueue)) {
	t.Parallel()
	t.Run("ladder", func(t *testing.T) { test(t, ladder(t).workQueue()) })
	t.Run("memory", func(t *testing.T) {
		t.Parallel()
		b := millpondtest.NewBroker(t)
		test(t, workQueue{topic: "t", pub: b.Publisher(), sub: func(concurrency int) message.Subscriber {
			return b.Subscriber(millpondtest.SubscriberConfig{Concurrency: concurrency})
		}})
	})
}

func (w *world) workQueue() workQueue {
	return workQueue{topic: w.Name("t"), pub: w.pub(w.queues()), sub: func(concurrency int) message.Subscriber {
		return w.sub(w.queues(), millpond.WithConcurrency(concurrency))
	}}
}

func (q workQueue) publish(t *testing.T, rule sched.Rule, uuids ...string) {
	t.Helper()
	var messages []*message.Message
	for _, uuid := range uuids {
		messages = append(messages, ruled(uuid, 0, rule))
	}
	require.NoError(t, q.pub.Publish(q.topic, messages...))
}

func (q workQueue) awaitFree(t *testing.T) {
	t.Helper()
	require.True(t, brokertest.Within(brokertest.Patience, func() bool { return len(pendingKeys(t, q.pub, q.topic, "")) == 0 }), "a key stays taken")
}

func TestEachKeyKeepsItsOrderAcrossReplicasAndRetries(t *testing.T) {
	onWorkQueues(t, func(t *testing.T, q workQueue) {
		const tenants, events = 6, 8
		var (
			mu      sync.Mutex
			atWork  = map[string]bool{}
			handled = map[string][]string{}
			done    = make(chan struct{}, 10*tenants*events)
		)
		work := func(this try) error {
			entry, _ := millpond.ScheduleEntry(this.Context())
			mu.Lock()
			assert.False(t, atWork[entry.Key], "two of %s run at once", entry.Key)
			atWork[entry.Key] = true
			mu.Unlock()
			time.Sleep(2 * ms)
			mu.Lock()
			defer mu.Unlock()
			atWork[entry.Key] = false
			if this.attempt == 1 && (this.UUID == "2" || this.UUID == "5") {
				return errBoom
			}
			handled[entry.Key] = append(handled[entry.Key], this.UUID)
			done <- struct{}{}
			return nil
		}
		for range 2 {
			handle(t, q.sub(4), q.topic, work, schedule(t, 50*ms))
		}
		var want []string
		for event := range events {
			want = append(want, fmt.Sprint(event))
			for tenant := range tenants {
				q.publish(t, sched.InOrder(fmt.Sprint(tenant)), want[event])
			}
		}
		for range tenants * events {
			next(t, done)
		}
		q.awaitFree(t)
		mu.Lock()
		defer mu.Unlock()
		for tenant := range tenants {
			assert.Equal(t, want, handled[fmt.Sprint(tenant)])
		}
	})
}

func TestALimitBoundsWhatRunsAtOnceAndWhatStartsInASecond(t *testing.T) {
	onWorkQueues(t, func(t *testing.T, q workQueue) {
		messages := subscribe(t, q.sub(8), q.topic)
		q.publish(t, sched.Limit("few", sched.Limits{InFlight: 2}), "a", "b", "c")
		first, second := next(t, messages), next(t, messages)
		assert.ElementsMatch(t, []string{"a", "b"}, []string{first.UUID, second.UUID})
		none(t, messages)
		entry := lookUp(t, q.pub, q.topic, "few")
		assert.Equal(t, sched.Out, entry.State)
		assert.Equal(t, 1, entry.Behind)
		second.Ack()
		assert.Equal(t, "c", acked(t, messages).UUID)
		first.Ack()

		start := time.Now()
		for _, uuid := range []string{"1", "2", "3", "4"} {
			// Each is published only when the key has no other, so the rate must outlast them.
			q.publish(t, sched.Limit("slow", sched.Limits{PerSecond: 5}), uuid)
			assert.Equal(t, uuid, acked(t, messages).UUID)
		}
		onTime(t, start, 550*ms)
	})
}

func TestAUniqueJobRunsOnceAndACancelReachesItsRetry(t *testing.T) {
	onWorkQueues(t, func(t *testing.T, q workQueue) {
		tries := handle(t, q.sub(2), q.topic, func(this try) error {
			if this.UUID == "waits" {
				return retry.After(time.Hour, errBoom)
			}
			return nil
		}, schedule(t, time.Second))
		unique := sched.First("mail").UntilDone()
		for _, uuid := range []string{"waits", "dropped", "dropped too"} {
			q.publish(t, unique, uuid)
		}
		assert.Equal(t, "waits", next(t, tries).UUID)
		q.publish(t, sched.InOrder("other"), "is not held back")
		assert.Equal(t, "is not held back", next(t, tries).UUID)

		require.True(t, brokertest.Within(brokertest.Patience, func() bool {
			return time.Until(lookUp(t, q.pub, q.topic, "mail").Due) > time.Minute
		}), "the retry does not wait")
		assert.True(t, cancelKey(t, q.pub, q.topic, "mail"))
		q.publish(t, unique, "afterwards")
		assert.Equal(t, "afterwards", next(t, tries).UUID)
		none(t, tries)
	})
}

func TestASchedulesTicksDoNotOverlapAndDoNotPileUp(t *testing.T) {
	onWorkQueues(t, func(t *testing.T, q workQueue) {
		messages := subscribe(t, q.sub(4), q.topic)
		q.publish(t, sched.Every("k", 100*ms).UntilDone(), "m")
		slow := next(t, messages)
		none(t, messages)
		assert.Equal(t, 1, lookUp(t, q.pub, q.topic, "k").Behind)
		slow.Ack()
		madeUp := next(t, messages)
		assert.NotEqual(t, slow.UUID, madeUp.UUID)
		assert.True(t, cancelKey(t, q.pub, q.topic, "k"))
		madeUp.Ack()
		q.awaitFree(t)
		none(t, messages)
	})
}

func TestARuleThatTakesTurnsIsRefusedWhereNobodyCouldSayDone(t *testing.T) {
	w := ladder(t)
	events := w.pub(millpond.NewPubSubConfig(w.URL, "g"))
	for _, rule := range []sched.Rule{sched.InOrder("k"), sched.First("k").UntilDone(), sched.Every("k", time.Hour).UntilDone()} {
		err := events.Publish(w.Name("t"), ruled("m", 0, rule))
		assert.ErrorIs(t, err, sched.ErrInvalidRule)
		assert.ErrorContains(t, err, "work queue")
	}
	work := w.pub(w.queues())
	for _, limits := range []sched.Limits{{InFlight: -1}, {PerSecond: -1}, {PerSecond: math.NaN()}, {PerSecond: math.Inf(1)}} {
		assert.ErrorIs(t, work.Publish(w.Name("t"), ruled("m", 0, sched.Limit("k", limits))), sched.ErrInvalidRule)
	}
	assert.ErrorIs(t, work.Publish(w.Name("t"), ruled("m", 0, sched.InOrder("k").EndingAt(time.Now()))), sched.ErrInvalidRule)
}

func TestAKeyGoesOnAfterEveryKindOfEnding(t *testing.T) {
	t.Parallel()
	inOrder := sched.InOrder("k")
	t.Run("a dead letter, which runs alone when it is requeued", func(t *testing.T) {
		w := ladder(t)
		q := w.workQueue()
		var healed atomic.Bool
		finish := make(chan struct{})
		tries := handle(t, q.sub(4), q.topic, func(this try) error {
			if this.UUID == "second" {
				<-finish
			} else if !healed.Load() {
				return retry.Permanent(errBoom)
			}
			return nil
		}, schedule(t, time.Second))
		q.publish(t, inOrder, "dies", "second")
		assert.Equal(t, []string{"dies", "second"}, []string{next(t, tries).UUID, next(t, tries).UUID})
		healed.Store(true)

		// It keeps its key through an export too.
		var exported bytes.Buffer
		dead := w.deadLetters()
		_, err := millpond.ExportDeadLetters(&exported, dead.List(t.Context(), q.topic, millpond.DeadLetterFilter{}))
		require.NoError(t, err)
		_, err = dead.Purge(t.Context(), q.topic, millpond.DeadLetterFilter{})
		require.NoError(t, err)
		_, err = dead.Import(t.Context(), q.topic, &exported, millpond.ImportParams{})
		require.NoError(t, err)
		_, err = dead.Requeue(t.Context(), q.topic, millpond.RequeueParams{})
		require.NoError(t, err)
		w.Eventually("it waits its turn", func() bool { return lookUp(t, q.pub, q.topic, "k").Behind == 1 })
		assert.Empty(t, tries)
		close(finish)
		assert.Equal(t, "dies", next(t, tries).UUID)
		q.awaitFree(t)
	})
	t.Run("an expiry", func(t *testing.T) {
		w := ladder(t)
		q := w.workQueue()
		stale := ruled("stale", 0, inOrder)
		millpond.ExpireAfter(stale, ms)
		require.NoError(t, q.pub.Publish(q.topic, stale, ruled("fresh", 0, inOrder)))
		time.Sleep(10 * ms)
		assert.Equal(t, "fresh", acked(t, subscribe(t, q.sub(1), q.topic)).UUID)
		assert.Equal(t, "stale", w.awaitDead(q.topic, 1)[0].Message.UUID)
	})
	t.Run("plain nacks", func(t *testing.T) {
		q := ladder(t).workQueue()
		messages := subscribe(t, q.sub(4), q.topic)
		q.publish(t, inOrder, "nacked", "second")
		for range 7 {
			msg := next(t, messages)
			assert.Equal(t, "nacked", msg.UUID)
			msg.Nack()
		}
		assert.Equal(t, []string{"nacked", "second"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
	})
	t.Run("a nack that discards", func(t *testing.T) {
		w := ladder(t)
		q := w.workQueue()
		config := w.queues()
		config.Consume.NoRequeueOnNack = true
		messages := subscribe(t, w.sub(config), q.topic)
		q.publish(t, inOrder, "discarded", "second")
		next(t, messages).Nack()
		assert.Equal(t, "second", acked(t, messages).UUID)
	})
	t.Run("a shutdown", func(t *testing.T) {
		q := ladder(t).workQueue()
		first := q.sub(1)
		q.publish(t, inOrder, "interrupted", "second")
		interrupted := next(t, subscribe(t, first, q.topic))
		context.AfterFunc(interrupted.Context(), func() { interrupted.Nack() })
		require.NoError(t, first.Close())
		messages := subscribe(t, q.sub(4), q.topic)
		assert.Equal(t, []string{"interrupted", "second"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
	})
	t.Run("an ack before the handler fails", func(t *testing.T) {
		q := ladder(t).workQueue()
		tries := handle(t, q.sub(1), q.topic, failFirst(1), middleware.InstantAck, schedule(t, 50*ms))
		q.publish(t, inOrder, "m")
		expectTries(t, tries, 1, 2)
		q.awaitFree(t)
	})
	t.Run("a consumer that is not ours, beside a slow handler", func(t *testing.T) {
		w := ladder(t)
		q := w.workQueue()
		messages := subscribe(t, q.sub(1), q.topic+"-slow")
		require.NoError(t, q.pub.Publish(q.topic+"-slow", ruled("slow", 0, inOrder), ruled("behind it", 0, inOrder)))
		slow := next(t, messages)
		deliveries := w.bareQueue(q.topic)
		q.publish(t, inOrder, "taken", "second")
		assert.Equal(t, []string{"taken", "second"}, bodies(t, deliveries, 2))
		assert.Equal(t, 1, lookUp(t, q.pub, q.topic+"-slow", "k").Behind, "a message that is being handled has not vanished")
		slow.Ack()
		assert.Equal(t, "behind it", acked(t, messages).UUID)
	})
}

func TestADuplicateNeverStartsAfterItsSuccessor(t *testing.T) {
	w := ladder(t)
	q := w.workQueue()
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize(q.topic))
	q.publish(t, sched.InOrder("k"), "first", "second")
	w.AwaitReady(q.topic, 1)
	ch := w.Channel()
	original, _, err := ch.Get(q.topic, false)
	require.NoError(t, err)
	require.NoError(t, original.Nack(false, true))

	messages := subscribe(t, q.sub(4), q.topic)
	assert.Equal(t, []string{"first", "second"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
	w.rawPublish("", q.topic, amqp091.Publishing{Headers: original.Headers, Body: original.Body})
	none(t, messages)
}

func TestAnotherLanguageCanAskForOrder(t *testing.T) {
	w := ladder(t)
	q := w.workQueue()
	messages := subscribe(t, q.sub(4), q.topic)
	cancelKey(t, q.pub, q.topic, "makes the inbox")
	for _, body := range []string{"first", "second"} {
		w.singleRequest(q.topic, "k", "in-order", time.Time{}, amqp091.Publishing{Body: []byte(body)})
	}
	first := next(t, messages)
	assert.Equal(t, "first", string(first.Payload))
	none(t, messages)
	first.Ack()
	assert.Equal(t, "second", string(acked(t, messages).Payload))
}
