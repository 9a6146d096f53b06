package tests

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/millpondtest"
	sched "github.com/millpond-go/millpond/schedule"
)

// keyedPublisher is what millpond's publisher and the test kit's have in common.
type keyedPublisher interface {
	message.Publisher
	sched.Keys
}

// backend is one topic on the ladder, the plugin or the test kit.
type backend struct {
	topic string
	pub   keyedPublisher
	// sub returns a subscriber of a group, whose queue exists already.
	sub     func(group string, concurrency int) message.Subscriber
	dead    func(group string, n int) []millpond.DeadLetter
	requeue func(group string) int
	longest time.Duration
}

func (b backend) publish(t *testing.T, messages ...*message.Message) {
	t.Helper()
	require.NoError(t, b.pub.Publish(b.topic, messages...))
}

// onBackends runs one test against every backend.
func onBackends(t *testing.T, test func(t *testing.T, b backend)) {
	t.Parallel()
	t.Run("ladder", func(t *testing.T) { test(t, ladder(t).backend(3650*day)) })
	t.Run("plugin", func(t *testing.T) { test(t, plugin(t).backend(49*day)) })
	t.Run("memory", func(t *testing.T) { t.Parallel(); test(t, memory(t)) })
}

func (w *world) backend(longest time.Duration) backend {
	topic := w.Name("topic")
	return backend{
		topic: topic, longest: longest,
		pub: w.pub(millpond.NewPubSubConfig(w.URL, "")),
		sub: func(group string, concurrency int) message.Subscriber {
			sub := w.sub(millpond.NewPubSubConfig(w.URL, group), millpond.WithConcurrency(concurrency))
			require.NoError(w.t, sub.SubscribeInitialize(topic))
			return sub
		},
		dead: func(group string, n int) []millpond.DeadLetter { return w.awaitDead(topic+"_"+group, n) },
		requeue: func(group string) int {
			n, err := w.deadLetters().Requeue(w.t.Context(), topic+"_"+group, millpond.RequeueParams{})
			require.NoError(w.t, err)
			return n
		},
	}
}

func memory(t *testing.T) backend {
	broker := millpondtest.NewBroker(t)
	return backend{
		topic: "topic", longest: 3650 * day, pub: broker.Publisher(),
		sub: func(group string, concurrency int) message.Subscriber {
			sub := broker.Subscriber(millpondtest.SubscriberConfig{Group: group, Concurrency: concurrency})
			require.NoError(t, sub.SubscribeInitialize("topic"))
			return sub
		},
		dead: func(group string, n int) []millpond.DeadLetter {
			require.Eventually(t, func() bool { return len(broker.DeadLetters("topic_"+group)) == n }, brokertest.Patience, 10*ms)
			return broker.DeadLetters("topic_" + group)
		},
		requeue: func(group string) int { return broker.Requeue("topic_" + group) },
	}
}
