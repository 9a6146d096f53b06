package bench

import (
	"crypto/rand"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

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
		measure.Await(b, func() int { return int(want - arrived.Load()) })
	}
}
