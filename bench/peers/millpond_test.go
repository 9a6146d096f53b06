package peers

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// millpondClients delivers into a quorum queue.
type millpondClients struct {
	b     *testing.B
	topic string
	pub   *millpond.Publisher
	sub   *millpond.Subscriber
	// marks gets a token for each message with no payload, which settle sends.
	marks chan struct{}
}

func startMillpond(b *testing.B, subscriberOptions ...millpond.Option) opener {
	config := millpond.NewQueueConfig(brokertest.Managed(b).URL)
	topics := 0
	return func(_ polling, handle func([]byte)) scheduler {
		topics++
		pub, err := millpond.NewPublisher(config, nil)
		require.NoError(b, err)
		sub, err := millpond.NewSubscriber(config, nil, subscriberOptions...)
		require.NoError(b, err)
		c := &millpondClients{b: b, topic: "orders" + strconv.Itoa(topics), pub: pub, sub: sub, marks: make(chan struct{}, 1)}
		messages, err := sub.Subscribe(b.Context(), c.topic)
		require.NoError(b, err)
		go ackEach(messages, func(payload []byte) {
			if len(payload) == 0 {
				c.marks <- struct{}{}
			} else {
				handle(payload)
			}
		})
		c.settle() // It declares the inbox, as the peers make their tables before they are timed.
		return c
	}
}

func ackEach(messages <-chan *message.Message, handle func([]byte)) {
	for msg := range messages {
		handle(msg.Payload)
		msg.Ack()
	}
}

func (c *millpondClients) schedule(key string, payload []byte, due time.Time) (func() error, error) {
	msg := message.NewMessage(watermill.NewUUID(), payload)
	delay.Message(msg, delay.For(time.Until(due)))
	schedule.Message(msg, schedule.Latest(key))
	return func() error {
		cancelled, err := c.pub.Cancel(c.b.Context(), c.topic, key)
		if err == nil && !cancelled {
			return errNotPending
		}
		return err
	}, c.pub.Publish(c.topic, msg)
}

func (c *millpondClients) enqueueUnique(key string, payload []byte) error {
	msg := message.NewMessage(watermill.NewUUID(), payload)
	schedule.Message(msg, schedule.First(key).UntilDone())
	return c.pub.Publish(c.topic, msg)
}

// settle sends a message that is due now. The dispatcher releases it only once
// it has put every earlier one on the ladder.
func (c *millpondClients) settle() {
	_, err := c.schedule("mark", nil, time.Now())
	require.NoError(c.b, err)
	<-c.marks
}

func (c *millpondClients) close() {
	require.NoError(c.b, c.sub.Close())
	require.NoError(c.b, c.pub.Close())
}
