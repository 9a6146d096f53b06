package bench

import (
	"crypto/rand"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

const patience = 10 * time.Minute

func publisher(b *testing.B, config amqp.Config, options ...millpond.Option) *millpond.Publisher {
	pub, err := millpond.NewPublisher(config, nil, options...)
	require.NoError(b, err)
	b.Cleanup(func() { _ = pub.Close() })
	return pub
}

func subscriber(b *testing.B, config amqp.Config, options ...millpond.Option) *millpond.Subscriber {
	sub, err := millpond.NewSubscriber(config, nil, options...)
	require.NoError(b, err)
	b.Cleanup(func() { _ = sub.Close() })
	return sub
}

func payload(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.Read(body)
	return body
}

var someUUID = watermill.NewUUID()

func newMessage(body []byte, wait time.Duration) *message.Message {
	msg := message.NewMessage(someUUID, body)
	if wait > 0 {
		delay.Message(msg, delay.For(wait))
	}
	return msg
}

// inCalls splits n messages into calls of a size, which some goroutines share.
// call is told its goroutine and its range of messages.
func inCalls(b *testing.B, n, size, goroutines int, call func(goroutine, from, to int) error) {
	var (
		next    atomic.Int64
		running sync.WaitGroup
	)
	for goroutine := range goroutines {
		running.Go(func() {
			for {
				from := int(next.Add(int64(size))) - size
				if from >= n || !assert.NoError(b, call(goroutine, from, min(from+size, n))) {
					return
				}
			}
		})
	}
	running.Wait()
	require.False(b, b.Failed())
}

// through publishes through a Watermill publisher. wait may be nil.
func through(pub message.Publisher, topic string, body []byte, wait func(i int) time.Duration) func(_, from, to int) error {
	return func(_, from, to int) error {
		messages := make([]*message.Message, 0, to-from)
		for i := from; i < to; i++ {
			if wait == nil {
				messages = append(messages, newMessage(body, 0))
			} else {
				messages = append(messages, newMessage(body, wait(i)))
			}
		}
		return pub.Publish(topic, messages...)
	}
}

// counter returns a function that waits for n more messages in a queue, taken by a bare consumer.
func counter(b *testing.B, env *brokertest.Env, queue string) func(n int) {
	deliveries, err := env.Channel().Consume(queue, "", true, false, false, false, nil)
	require.NoError(b, err)
	var arrived, awaited atomic.Int64
	go func() {
		for range deliveries {
			arrived.Add(1)
		}
	}()
	return func(n int) {
		want := awaited.Add(int64(n))
		for deadline := time.Now().Add(patience); arrived.Load() < want; time.Sleep(2 * time.Millisecond) {
			require.True(b, time.Now().Before(deadline), "%d messages are missing", want-arrived.Load())
		}
	}
}
