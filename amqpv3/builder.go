package amqpv3

import (
	"errors"

	"github.com/ThreeDotsLabs/watermill"
	v2 "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/topology"
)

// builder runs a v3 TopologyBuilder behind v2's interface.
type builder struct {
	original amqp.Config
	topic    *string // nil until ForTopic
}

var _ topology.PerTopic = builder{}

func adaptBuilder(config amqp.Config) builder {
	if config.TopologyBuilder == nil {
		config.TopologyBuilder = &amqp.DefaultTopologyBuilder{}
	}
	return builder{original: config}
}

// ForTopic fixes the binding key, since millpond asks for it by the queue's name.
func (b builder) ForTopic(config v2.Config, topic string) v2.Config {
	b.topic = &topic
	b.original.QueueBind.GenerateRoutingKey = config.QueueBind.GenerateRoutingKey
	if generate := config.QueueBind.GenerateRoutingKey; generate != nil {
		key := generate(topic)
		config.QueueBind.GenerateRoutingKey = func(string) string { return key }
	}
	config.TopologyBuilder = b
	return config
}

func (b builder) BuildTopology(ch *amqp091.Channel, queue, exchange string, config v2.Config, logger watermill.LoggerAdapter) error {
	if b.topic == nil {
		return errors.New("amqpv3: the topic is unknown: give the converted Config to millpond.NewSubscriber, " +
			"and set a custom TopologyBuilder before converting")
	}
	params := amqp.BuildTopologyParams{Topic: *b.topic, QueueName: queue, ExchangeName: exchange}
	_, stock := b.original.TopologyBuilder.(*amqp.DefaultTopologyBuilder)
	if generate := config.QueueBind.GenerateRoutingKey; generate != nil {
		params.RoutingKey = generate(queue)
	} else if stock && exchange != "" {
		return errors.New("missing Config.QueueBind.GenerateRoutingKey")
	}
	return b.original.TopologyBuilder.BuildTopology(ch, params, b.current(config), logger)
}

func (b builder) ExchangeDeclare(ch *amqp091.Channel, exchange string, config v2.Config) error {
	return b.original.TopologyBuilder.ExchangeDeclare(ch, exchange, b.current(config))
}

// current is the v3 Config with the declarations as they now stand, because
// millpond.QueueLimits, or the user, may have changed them since the conversion.
func (b builder) current(now v2.Config) amqp.Config {
	c := b.original
	c.Exchange = amqp.ExchangeConfig{
		GenerateName: now.Exchange.GenerateName, Type: now.Exchange.Type, Durable: now.Exchange.Durable,
		AutoDeleted: now.Exchange.AutoDeleted, Internal: now.Exchange.Internal, NoWait: now.Exchange.NoWait,
		Arguments: now.Exchange.Arguments,
	}
	c.Queue = amqp.QueueConfig{
		GenerateName: amqp.QueueNameGenerator(now.Queue.GenerateName), Durable: now.Queue.Durable,
		AutoDelete: now.Queue.AutoDelete, Exclusive: now.Queue.Exclusive, NoWait: now.Queue.NoWait,
		Arguments: now.Queue.Arguments,
	}
	c.QueueBind.NoWait = now.QueueBind.NoWait
	c.QueueBind.Arguments = now.QueueBind.Arguments
	return c
}
