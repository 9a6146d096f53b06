package tests

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func TestWithPluginOnABrokerWithoutItNamesTheFixAndHarmsNoOne(t *testing.T) {
	w := managed(t)
	shared, err := millpond.NewConnection(w.queues().Connection, nil)
	require.NoError(t, err)
	defer shared.Close()
	pub := w.pub(w.queues(), millpond.WithConnection(shared))

	_, pubErr := millpond.NewPublisher(w.queues(), nil, millpond.WithPlugin(), millpond.WithConnection(shared))
	_, subErr := millpond.NewSubscriber(w.queues(), nil, millpond.WithPlugin())
	for _, err := range []error{pubErr, subErr} {
		assert.ErrorIs(t, err, millpond.ErrNoPlugin)
		assert.ErrorContains(t, err, "rabbitmq_delayed_message_exchange")
	}
	assert.True(t, pub.IsConnected())
}

func ownDelayedExchange(w *world) amqp.Config {
	config := millpond.NewPubSubConfig(w.URL, "g")
	config.Exchange.Type = "x-delayed-message"
	config.Exchange.Arguments = amqp091.Table{"x-delayed-type": "fanout"}
	config.Publish.Mandatory = true
	return config
}

func TestAUsersOwnDelayedExchangeWorksAsItIs(t *testing.T) {
	w := plugin(t)
	config, topic := ownDelayedExchange(w), w.Name("t")
	tries, start := handle(t, w.sub(config), topic, failFirst(1), schedule(t, 700*ms)), time.Now()
	require.NoError(t, w.pub(config).Publish(topic, delayed("m", 500*ms)))
	seen := expectTries(t, tries, 1, 2)
	assert.GreaterOrEqual(t, seen[0].at.Sub(start), 500*ms)
	assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), 700*ms)
}

func TestNewDelaysTakeTheLadderWhileThePluginDrains(t *testing.T) {
	t.Parallel()
	w := in(t, brokertest.Plugin(t))
	config, topic := ownDelayedExchange(w), w.Name("t")
	config.Publish.Mandatory = false
	messages, start := subscribe(t, w.sub(config), topic), time.Now()

	// As programs do today: a Marshaler sets x-delay.
	today := withPublishing(config, func(p *amqp091.Publishing) { p.Headers["x-delay"] = int64(3000) })
	stock, err := amqp.NewPublisher(today, watermill.NopLogger{})
	require.NoError(t, err)
	defer stock.Close()
	require.NoError(t, stock.Publish(topic, plain("stock on the plugin")))
	require.NoError(t, w.pub(today, millpond.WithPlugin()).Publish(topic, plain("ours on the plugin")))
	require.NoError(t, w.pub(today).Publish(topic, plain("ours on the ladder")))
	assert.Equal(t, 1, w.Ready(w.rung("3s")))

	for range 3 {
		assert.NotContains(t, acked(t, messages).Metadata, "x-delay")
		onTime(t, start, 3*time.Second)
	}
	assert.Less(t, time.Since(start), 6*time.Second, "a message waited twice")
	none(t, messages)
}
