package components_test

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/requeuer"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// waysToDelay are the two places where Watermill keeps a delay.
var waysToDelay = map[string]func(*message.Message, delay.Delay){
	"metadata": delay.Message,
	"context": func(msg *message.Message, d delay.Delay) {
		msg.SetContext(delay.WithContext(context.Background(), d))
	},
}

func TestAHandlerReturnsADelayedMessage(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		a.router.AddHandler("defer", a.Name("in"), a.subscriber("defer"), a.Name("out"), a.pub,
			func(in *message.Message) ([]*message.Message, error) {
				out := message.NewMessage(in.UUID, in.Payload)
				waysToDelay[in.UUID](out, delay.For(wait))
				return []*message.Message{out}, nil
			})
		out := a.collect(a.Name("out"))
		a.run()

		for way := range waysToDelay {
			began := time.Now()
			require.NoError(t, a.pub.Publish(a.Name("in"), message.NewMessage(way, nil)))
			got := brokertest.Receive(t, out)
			assert.Equal(t, way, got.value.UUID)
			assertNotEarly(t, began, got.at, wait)
		}
	})
}

func TestADelayedMessageThatAHandlerPassesOnDoesNotWaitAgain(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		a.router.AddHandler("pass", a.Name("in"), a.subscriber("pass"), a.Name("out"), a.pub, message.PassthroughHandler)
		out := a.collect(a.Name("out"))
		a.run()

		msg, began := message.NewMessage("1", nil), time.Now()
		delay.Message(msg, delay.For(2*time.Second))
		require.NoError(t, a.pub.Publish(a.Name("in"), msg))
		assertNotEarly(t, began, brokertest.Receive(t, out).at, 2*time.Second)
		assert.Equal(t, []string{a.Name("in")}, a.waited(1))
	})
}

func TestDelayOnErrorPoisonQueueAndRequeuerBackOffTogether(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		const first, failures = time.Second, 2
		tasks, poisoned, tries := a.Name("tasks"), a.Name("poisoned"), newCalls[*message.Message]()
		poison, err := middleware.PoisonQueue(a.pub, poisoned)
		require.NoError(t, err)
		backoff := &middleware.DelayOnError{InitialInterval: first, Multiplier: 2, MaxInterval: time.Minute}
		a.router.AddConsumerHandler("work", tasks, a.subscriber("work"), func(msg *message.Message) error {
			tries <- call[*message.Message]{value: msg.Copy(), at: time.Now()}
			if msg.Metadata.Get(requeuer.RetriesKey) != strconv.Itoa(failures) {
				return errNotYet
			}
			return nil
		}).AddMiddleware(poison, backoff.Middleware)
		_, err = requeuer.NewRequeuer(requeuer.Config{
			Router: a.router, Subscriber: a.subscriber("requeuer"), SubscribeTopic: poisoned, Publisher: a.pub,
			GeneratePublishTopic: func(p requeuer.GeneratePublishTopicParams) (string, error) {
				return p.Message.Metadata.Get(middleware.PoisonedTopicKey), nil
			},
		}, watermill.NopLogger{})
		require.NoError(t, err)
		a.run()

		require.NoError(t, a.pub.Publish(tasks, message.NewMessage("1", []byte("payload"))))
		last := brokertest.Receive(t, tries)
		for i := range failures {
			next := brokertest.Receive(t, tries)
			assertNotEarly(t, last.at, next.at, first<<i)
			last = next
		}
		assert.Equal(t, "1", last.value.UUID)
		assert.Equal(t, "payload", string(last.value.Payload))
		assert.Equal(t, errNotYet.Error(), last.value.Metadata.Get(middleware.ReasonForPoisonedKey))
		assert.Equal(t, []string{poisoned, poisoned}, a.waited(failures), "each failure waits once, on its way to the poison topic")
	})
}
