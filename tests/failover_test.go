package tests

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/observe"
)

func TestClientsLeaveASilentNodeBeforeAnyHeartbeatIsMissed(t *testing.T) {
	w := ladder(t)
	proxy := brokertest.NewProxy(t, w.URL)
	config := millpond.NewQueueConfig(proxy.URL)
	config.Connection.AmqpConfig = &amqp091.Config{Heartbeat: time.Hour}
	options := []millpond.Option{millpond.WithFailover(w.URL), millpond.WithTimeout(4 * time.Second)}
	pub := w.pub(config, options...)
	sub := w.sub(config, options...)
	var messages <-chan *message.Message
	w.Eventually("a subscription within that timeout", func() bool {
		var err error
		messages, err = sub.Subscribe(t.Context(), w.Name("t"))
		return err == nil
	})

	defer proxy.Stall()()
	// The broker still sees the silent consumer, whose window takes one of the two.
	w.Eventually("a publish to succeed", func() bool { return pub.Publish(w.Name("t"), plain("m"), plain("m")) == nil })
	assert.Equal(t, "m", acked(t, messages).UUID)
}

func TestClientsOnTheMinoritysSideMoveAndThoseOnTheOtherStay(t *testing.T) {
	t.Parallel()
	env, network := brokertest.Cluster(t, broker.Options{Nodes: 3})
	w := in(t, env, millpond.WithTimeout(6*time.Second))
	nodes := env.Broker.Nodes
	cutOff := millpond.NewQueueConfig(nodes[0].URL())
	failover := millpond.WithFailover(nodes[1].URL(), nodes[2].URL())
	messages := subscribe(t, w.sub(cutOff, failover), "orders")
	pub := w.pub(cutOff, failover)
	require.NoError(t, pub.Publish("orders", delayed("before", 10*ms)))
	acked(t, messages)
	var moves atomic.Int32
	w.pub(millpond.NewQueueConfig(nodes[1].URL()), millpond.WithFailover(nodes[0].URL(), nodes[2].URL()),
		millpond.WithHooks(observe.Hooks{Connection: func(c observe.Connection) {
			if c.State == observe.Disconnected {
				moves.Add(1)
			}
		}}))

	defer network.Links(nodes[0]).Away()()
	w.Eventually("a publish to succeed", func() bool { return pub.Publish("orders", delayed("during", 10*ms)) == nil })
	for acked(t, messages).UUID != "during" {
		t.Log("the ack of the first message was lost in the partition")
	}
	assert.Zero(t, moves.Load())
}
