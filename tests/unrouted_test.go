package tests

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

func overdue(uuid string) *message.Message {
	msg := plain(uuid)
	delay.Message(msg, delay.Until(time.Now().Add(-time.Minute)))
	return msg
}

func TestWhatIsPublishedBeforeAQueuesFirstSubscriberArrives(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		pub := w.pub(w.queues())
		for name, order := range map[string][]*message.Message{
			"plain first":   {plain("a"), overdue("b"), delayed("c", 2*time.Second)},
			"overdue first": {overdue("a"), plain("b"), delayed("c", 2*time.Second)},
		} {
			topic := w.Name(name)
			for _, msg := range order {
				require.NoError(t, pub.Publish(topic, msg))
			}
			messages := subscribe(t, w.sub(w.queues()), topic)
			got := []string{acked(t, messages).UUID, acked(t, messages).UUID, acked(t, messages).UUID}
			assert.ElementsMatch(t, []string{"a", "b", "c"}, got)
		}
	})
}

func TestAQueueThatIsMissingOrDeletedLaterGetsEachMessageOnceAndDisturbsNoOther(t *testing.T) {
	w := ladder(t)
	const callers, calls = 8, 25
	steady, missing := w.Name("steady"), w.Name("missing")
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize(steady))
	pub := w.pub(w.queues())
	for round := 1; round <= 2; round++ {
		var all sync.WaitGroup
		for caller := range 2 * callers {
			all.Go(func() {
				for call := range calls {
					assert.NoError(t, pub.Publish([]string{steady, missing}[caller%2], plain(fmt.Sprint(round, caller, call))))
				}
			})
		}
		all.Wait()
		w.AwaitReady(missing, callers*calls)
		w.AwaitReady(steady, round*callers*calls)
		w.deleteQueue(missing)
	}
}

func TestAPublisherLeavesAQueueWithOtherArgumentsAlone(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	messages := subscribe(t, w.sub(amqp.NewDurableQueueConfig(w.URL)), topic)
	require.NoError(t, w.pub(w.queues()).Publish(topic, plain("m")))
	assert.Equal(t, "m", acked(t, messages).UUID)
	assert.Equal(t, -1, w.Ready(millpond.DeadLetterQueue(topic)))
}

func TestAPublisherThatCannotMakeTheQueueSaysSo(t *testing.T) {
	w := managed(t)
	writer := millpond.NewQueueConfig(w.User("writer", rabbithole.Permissions{Write: `^amq\.default$`}))
	otherKey := w.queues()
	otherKey.Queue.GenerateName = amqp.GenerateQueueNameTopicNameWithSuffix("g")
	publishers := map[string]*millpond.Publisher{
		"WithoutDeclare": w.pub(w.queues(), millpond.WithoutDeclare()), "may only write": w.pub(writer), "other queue": w.pub(otherKey),
	}
	for name, pub := range publishers {
		err := pub.Publish("t", plain("m"))
		assert.ErrorIs(t, err, millpond.ErrUnroutable, name)
		assert.ErrorContains(t, err, `queue "t`, name)
	}
	assert.Empty(t, w.Queues(""))

	require.NoError(t, w.sub(w.queues()).SubscribeInitialize("t"))
	for name, pub := range publishers {
		assert.NoError(t, pub.Publish("t", plain("m")), name)
	}
	w.AwaitReady("t", len(publishers))
}

func TestAPublisherThatChoseAtMostOnceMakesNoQueue(t *testing.T) {
	w := managed(t)
	require.NoError(t, w.pub(w.queues(), millpond.WithDiscardUnroutable()).Publish("t", plain("m"), overdue("o")))
	require.NoError(t, w.pub(amqp.NewNonDurableQueueConfig(w.URL)).Publish("t", plain("m"), overdue("o")))
	require.NoError(t, w.pub(w.queues()).Publish("amq.gen-gone", plain("reply")))
	assert.Empty(t, w.Queues(""))
}

func TestADelayThatHasRunOutIsHeldAndASpentOneIsNot(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		source := w.Name("source")
		arrivals := subscribe(t, w.sub(w.queues()), source)
		require.NoError(t, w.pub(w.queues()).Publish(source, delayed("spent", 10*ms), overdue("spent too")))
		forwarded := []*message.Message{acked(t, arrivals).Copy(), acked(t, arrivals).Copy()}
		byContext := plain("by context")
		byContext.SetContext(delay.WithContext(t.Context(), delay.For(-time.Second)))

		configs := map[string]amqp.Config{
			w.Name("fanout"): millpond.NewPubSubConfig(w.URL, "g"), "by.key": millpond.NewTopicConfig(w.URL, w.Name("events"), "g"),
		}
		for topic, config := range configs {
			require.NoError(t, w.pub(config).Publish(topic, append(forwarded, plain("plain"), overdue("overdue"), byContext)...))
		}
		for topic, config := range configs {
			messages := subscribe(t, w.sub(config), topic)
			first := within(t, heldPatience, messages)
			first.Ack()
			assert.ElementsMatch(t, []string{"overdue", "by context"}, []string{first.UUID, acked(t, messages).UUID})
			none(t, messages)
		}
	})
}
