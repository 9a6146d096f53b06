package amqpv3_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	v2 "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/amqpv3"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
)

const wait = 300 * time.Millisecond

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func start(t *testing.T) (*brokertest.Env, amqp.Config) {
	t.Parallel()
	env := brokertest.New(t)
	return env, amqp.NewDurableTopicConfig(env.URL, env.Name("shop"), env.Name("billing"))
}

func open(t *testing.T, env *brokertest.Env, config amqp.Config) (*millpond.Publisher, *millpond.Subscriber) {
	t.Helper()
	pub, err := amqpv3.NewPublisher(config, nil, millpond.WithPrefix(env.Prefix))
	require.NoError(t, err)
	t.Cleanup(func() { _ = pub.Close() })
	sub, err := amqpv3.NewSubscriber(config, nil, millpond.WithPrefix(env.Prefix))
	require.NoError(t, err)
	t.Cleanup(func() { _ = sub.Close() })
	return pub, sub
}

func subscribe(t *testing.T, sub message.Subscriber, topic string) <-chan *message.Message {
	t.Helper()
	messages, err := sub.Subscribe(t.Context(), topic)
	require.NoError(t, err)
	return messages
}

func delayed(uuid string) *message.Message {
	msg := message.NewMessage(uuid, []byte("payload"))
	delay.Message(msg, delay.For(wait))
	return msg
}

func TestADelayedMessageFollowsTheBindingMadeFromTheTopic(t *testing.T) {
	env, config := start(t)
	pub, sub := open(t, env, config)
	messages := subscribe(t, sub, "orders.*")

	began := time.Now()
	require.NoError(t, pub.Publish("invoices.sent", message.NewMessage("unbound", nil)))
	require.NoError(t, pub.Publish("orders.placed", delayed("bound")))
	assert.Equal(t, "bound", brokertest.Receive(t, messages).UUID)
	assert.GreaterOrEqual(t, time.Since(began), wait)
}

func TestOnlyARedeliveryIsMarkedAsOne(t *testing.T) {
	env, config := start(t)
	pub, sub := open(t, env, config)
	messages := subscribe(t, sub, "orders")
	require.NoError(t, pub.Publish("orders", delayed("1")))

	first := brokertest.Receive(t, messages)
	assert.False(t, amqp.IsMessageRedelivered(first))
	first.Nack()
	assert.True(t, amqp.IsMessageRedelivered(brokertest.Receive(t, messages)))
}

func TestARetryComesBackWithItsCorrelationID(t *testing.T) {
	env, config := start(t)
	config.Marshaler = amqp.CorrelatingMarshaler{}
	pub, sub := open(t, env, config)
	messages := subscribe(t, sub, "orders.*")
	retries, err := retry.New(retry.Config{Schedule: []time.Duration{wait}})
	require.NoError(t, err)
	require.NoError(t, pub.Publish("orders.placed", message.NewMessage("1", nil)))

	first, began := brokertest.Receive(t, messages), time.Now()
	_, err = retries(func(*message.Message) ([]*message.Message, error) { return nil, errors.New("not yet") })(first)
	require.NoError(t, err)
	first.Ack()

	second := brokertest.Receive(t, messages)
	assert.GreaterOrEqual(t, time.Since(began), wait)
	assert.Equal(t, "1", second.UUID)
	assert.Equal(t, 2, retry.Attempt(second.Context()))
}

// aliasing also binds each queue under "legacy.<topic>".
type aliasing struct {
	amqp.DefaultTopologyBuilder
	calls chan amqp.BuildTopologyParams
}

func (a *aliasing) BuildTopology(ch *amqp091.Channel, p amqp.BuildTopologyParams, c amqp.Config, logger watermill.LoggerAdapter) error {
	a.calls <- p
	if err := a.DefaultTopologyBuilder.BuildTopology(ch, p, c, logger); err != nil {
		return err
	}
	return ch.QueueBind(p.QueueName, c.QueueBind.GenerateRoutingKey("legacy."+p.Topic), p.ExchangeName, false, nil)
}

func TestACustomBuilderIsCalledAsStockV3CallsIt(t *testing.T) {
	env, config := start(t)
	builder := &aliasing{calls: make(chan amqp.BuildTopologyParams, 8)}
	config.TopologyBuilder = builder
	config.QueueBind.GenerateRoutingKey = func(topic string) string { return topic + ".#" }
	pub, sub := open(t, env, config)

	messages := subscribe(t, sub, "orders")
	ours := brokertest.Receive(t, builder.calls)
	require.NoError(t, pub.Publish("legacy.orders.placed", delayed("1")))
	assert.Equal(t, "1", brokertest.Receive(t, messages).UUID)

	stock, err := amqp.NewSubscriber(config, watermill.NopLogger{})
	require.NoError(t, err)
	defer stock.Close()
	require.NoError(t, stock.SubscribeInitialize("orders"))
	assert.Equal(t, brokertest.Receive(t, builder.calls), ours)
}

func TestQueueLimitsApplyToAConvertedConfig(t *testing.T) {
	env, config := start(t)
	limited, err := millpond.QueueLimits{MaxLength: 1}.Apply(amqpv3.Config(config))
	require.NoError(t, err)
	sub, err := millpond.NewSubscriber(limited, nil)
	require.NoError(t, err)
	defer sub.Close()
	require.NoError(t, sub.SubscribeInitialize("orders.*"))

	pub, _ := open(t, env, config)
	require.NoError(t, pub.Publish("orders.placed", message.NewMessage("1", nil), message.NewMessage("2", nil)))
	env.AwaitReady(millpond.DeadLetterQueue(env.Name("billing")), 1)
}

func TestAStockPublisherReachesOurSubscriber(t *testing.T) {
	env, config := start(t)
	_, sub := open(t, env, config)
	messages := subscribe(t, sub, "orders.*")
	stock, err := amqp.NewPublisher(config, watermill.NopLogger{})
	require.NoError(t, err)
	defer stock.Close()

	sent := message.NewMessage("1", []byte("payload"))
	sent.Metadata.Set("tenant", "a")
	require.NoError(t, stock.Publish("orders.placed", sent))
	assert.True(t, sent.Equals(brokertest.Receive(t, messages)))
}

func TestAStockSubscriberReadsOurMessages(t *testing.T) {
	for name, c := range map[string]struct {
		marshaler amqp.Marshaler
		msg       func(string) *message.Message
	}{
		"undelayed, as it is":         {amqp.DefaultMarshaler{}, func(uuid string) *message.Message { return message.NewMessage(uuid, nil) }},
		"delayed, with our Marshaler": {millpond.Marshaler{Base: amqp.DefaultMarshaler{}}, delayed},
	} {
		t.Run(name, func(t *testing.T) {
			env, config := start(t)
			pub, sub := open(t, env, config)
			require.NoError(t, sub.SubscribeInitialize("orders.*"))
			config.Marshaler = c.marshaler
			stock, err := amqp.NewSubscriber(config, watermill.NopLogger{})
			require.NoError(t, err)
			defer stock.Close()

			messages := subscribe(t, stock, "orders.*")
			require.NoError(t, pub.Publish("orders.placed", c.msg("1")))
			got := brokertest.Receive(t, messages)
			assert.Equal(t, "1", got.UUID)
			got.Ack()
		})
	}
}

func TestAMissingBindingKeyIsAnError(t *testing.T) {
	env, config := start(t)
	config.QueueBind.GenerateRoutingKey = nil
	config.TopologyBuilder = nil
	_, sub := open(t, env, config)
	assert.ErrorContains(t, sub.SubscribeInitialize("orders"), "missing Config.QueueBind.GenerateRoutingKey")
}

func TestAStockV2SubscriberRefusesAConvertedConfig(t *testing.T) {
	_, config := start(t)
	stock, err := v2.NewSubscriber(amqpv3.Config(config), watermill.NopLogger{})
	require.NoError(t, err)
	defer stock.Close()
	assert.ErrorContains(t, stock.SubscribeInitialize("orders"), "millpond.NewSubscriber")
}
