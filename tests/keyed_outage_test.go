package tests

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/observe"
	sched "github.com/millpond-go/millpond/schedule"
)

// inbox is that of a queue behind the default exchange.
func (w *world) inbox(queue string) plan.Inbox {
	return plan.Prefix(w.Prefix).InboxOf(plan.Destination{Key: queue})
}

// bareQueue declares a topic's queue, and consumes it with a client that never dispatches.
func (w *world) bareQueue(topic string) <-chan amqp091.Delivery {
	w.t.Helper()
	require.NoError(w.t, w.sub(w.queues(), millpond.WithoutDispatching()).SubscribeInitialize(topic))
	return w.raw(topic)
}

// dispatchFaults returns an option that collects what a dispatcher reports.
func dispatchFaults() (<-chan error, millpond.Option) {
	faults := make(chan error, 1000)
	return faults, millpond.WithHooks(observe.Hooks{Error: func(e observe.Error) {
		if e.Operation == observe.Dispatching {
			faults <- e.Err
		}
	}})
}

// bodies returns the next n payloads, less their common start.
func bodies(t *testing.T, deliveries <-chan amqp091.Delivery, n int) (uuids []string) {
	t.Helper()
	for range n {
		uuids = append(uuids, string(within(t, heldPatience, deliveries).Body[len("payload of "):]))
	}
	return uuids
}

func TestACancelWinsThoughNoProgramRanUntilAfterTheDueTime(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	idle := w.idlePublisher(topic)
	later := ruled("later", time.Hour, sched.Latest("b")) // It is made in time, however slow the first call is.
	require.NoError(t, idle.Publish(topic,
		ruled("cancelled", 300*ms, sched.Latest("a")), ruled("replaced", 300*ms, sched.Latest("b")), ruled("kept", 300*ms, sched.Latest("c"))))
	require.NoError(t, idle.Publish(topic, sched.Cancellation("a"), later))

	_, err := w.pub(w.queues(), millpond.WithoutDispatching(), millpond.WithTimeout(2*time.Second)).Cancel(t.Context(), topic, "other")
	assert.ErrorIs(t, err, millpond.ErrTimeout)
	none(t, deliveries)

	assert.Equal(t, "later", lookUp(t, w.pub(w.queues()), topic, "b").UUID)
	assert.Equal(t, []string{"kept"}, bodies(t, deliveries, 1))
	none(t, deliveries)
}

func TestASubscriberDispatchesOnceThePublisherHasGone(t *testing.T) {
	w := managed(t)
	config, topic := millpond.NewPubSubConfig(w.URL, "g"), w.Name("t")
	messages := subscribe(t, w.sub(config), topic)
	none(t, messages) // It has looked for the inbox in vain.
	assert.Empty(t, w.Queues(w.Prefix+".v1."))
	pub := w.pub(config, millpond.WithoutDispatching())
	require.NoError(t, pub.Publish(topic, ruled("m", 100*ms, sched.Latest("k"))))
	require.NoError(t, pub.Close())
	assert.Equal(t, "m", acked(t, messages).UUID)
}

func TestKeysOutliveEveryRestart(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	faults, reporting := dispatchFaults()
	var want []string
	for restart := range 25 { // RabbitMQ 4 drops a message after 20 deliveries by default.
		pub := w.pub(w.queues(), reporting)
		for i := range 2 {
			key := fmt.Sprintf("%02d-%d", restart, i)
			require.NoError(t, pub.Publish(topic, ruled(key, time.Hour, sched.First(key))))
			want = append(want, key)
		}
		require.True(t, cancelKey(t, pub, topic, want[0]))
		want = want[1:]
		require.Equal(t, want, pendingKeys(t, pub, topic, ""))
		require.NoError(t, pub.Close())
	}
	assert.Empty(t, faults)
	w.Eventually("a small index", func() bool {
		ready := w.Ready(w.inbox(topic).Index())
		return ready > 0 && ready < 20
	})
}

func TestTheMessagesOfADeletedIndexAreDeliveredAndTheLossIsReported(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	faults, reporting := dispatchFaults()
	pub := w.pub(w.queues(), reporting)
	require.NoError(t, pub.Publish(topic, ruled("tick", 0, sched.Every("k", time.Second))))
	next(t, deliveries) // By now the index has it.
	w.deleteQueue(w.inbox(topic).Index())
	for fault := ""; !strings.Contains(fault, "the index was lost"); {
		fault = next(t, faults).Error()
	}
	w.Eventually("the series is taken up again", func() bool { return len(pendingKeys(t, pub, topic, "")) == 1 })
	assert.Equal(t, []string{"tick", "tick"}, bodies(t, deliveries, 2))
}

func TestADeletedInboxIsMadeAgain(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	pub := w.pub(w.queues(), millpond.WithoutDispatching())
	require.NoError(t, pub.Publish(topic, sched.Cancellation("k")))
	w.deleteQueue(w.inbox(topic).Name())
	require.NoError(t, pub.Publish(topic, ruled("m", time.Hour, sched.Latest("k"))))
	assert.Equal(t, "m", lookUp(t, w.pub(w.queues()), topic, "k").UUID)
}

func TestRequestsThatAPolicyExpiresAreNotLost(t *testing.T) {
	w := managed(t)
	deliveries := w.bareQueue("t")
	w.Policy("catch-all", `\.inbox\.t\.`, rabbithole.PolicyDefinition{"message-ttl": 100})
	require.NoError(t, w.pub(w.queues(), millpond.WithoutDispatching()).Publish("t", ruled("m", 200*ms, sched.Latest("k"))))
	w.AwaitReady(w.inbox("t").Name(), 0)

	faults, reporting := dispatchFaults()
	assert.False(t, cancelKey(t, w.pub(w.queues(), reporting), "t", "other"))
	w.Policy("catch-all", `\.inbox\.t\.`, rabbithole.PolicyDefinition{"message-ttl": 60_000}) // Spares the wait of 180 s.
	assert.Equal(t, []string{"m"}, bodies(t, deliveries, 1))
	assert.ErrorContains(t, next(t, faults), "repair --shield")
}

func TestADestinationWithNoQueueHoldsUpNoOtherAndIsTriedAgainSoon(t *testing.T) {
	w := ladder(t)
	config := millpond.NewTopicConfig(w.URL, w.Name("events"), "g")
	bound := subscribe(t, w.sub(config), "bound")
	pub := w.pub(config)
	require.NoError(t, pub.Publish("unbound", ruled("held", 0, sched.Latest("k"))))
	require.NoError(t, pub.Publish("bound", ruled("free", 200*ms, sched.Latest("k"))))
	assert.Equal(t, "free", acked(t, bound).UUID)
	assert.Equal(t, sched.Held, lookUp(t, pub, "unbound", "k").State)

	start := time.Now()
	assert.Equal(t, "held", acked(t, subscribe(t, w.sub(config), "unbound")).UUID)
	onTime(t, start, 0)
	none(t, bound)
}

func TestAForeignOrCorruptMessageInTheInboxIsSetAside(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	faults, reporting := dispatchFaults()
	pub := w.pub(w.queues(), reporting)
	require.NoError(t, pub.Publish(topic, ruled("m", time.Hour, sched.Latest("k"))))
	inbox := w.inbox(topic)
	for _, bad := range []struct {
		queue, reason string
		amqp091.Publishing
	}{
		{inbox.Name(), "no header x-millpond-rule", amqp091.Publishing{Body: []byte("hello")}},
		{inbox.Name(), "checksum", amqp091.Publishing{Type: "millpond.bundle", Body: []byte("mp2b and then noise")}},
		{inbox.Name(), "the key is empty", amqp091.Publishing{Headers: amqp091.Table{"x-millpond-rule": "cancel", "x-millpond-request": "1", "x-millpond-topic": topic}}},
		{inbox.Index(), "in an index", amqp091.Publishing{Body: []byte("hello")}},
	} {
		assert.Equal(t, "m", lookUp(t, pub, topic, "k").UUID)
		w.rawPublish("", bad.queue, bad.Publishing)
		assert.ErrorContains(t, next(t, faults), bad.reason)
	}
	assert.True(t, cancelKey(t, pub, topic, "k"))
	assert.Equal(t, "hello", string(w.awaitDead(w.Prefix+".v1.inbox", 4)[0].Message.Payload))
}

func TestADispatcherLearnsToCompactInsideAShortConsumerTimeout(t *testing.T) {
	w := managed(t)
	if !w.AtLeast(3, 12) {
		t.Skip("a policy's consumer timeout needs RabbitMQ 3.12")
	}
	const timeout = 2 * time.Second
	w.Policy("impatient", `\.index\.`, rabbithole.PolicyDefinition{"consumer-timeout": timeout.Milliseconds()})
	faults, reporting := dispatchFaults()
	pub := w.pub(w.queues(), reporting)
	require.NoError(t, pub.Publish("t", ruled("m", time.Hour, sched.Latest("k"))))
	require.Error(t, within(t, heldPatience, faults))
	w.Eventually("no more timeouts", func() bool {
		select {
		case <-faults:
			return false
		case <-time.After(2 * timeout):
			return true
		}
	})
	assert.True(t, cancelKey(t, pub, "t", "k"))
}
