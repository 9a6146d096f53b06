// Package amqpv3 lets a program that uses watermill-amqp v3 keep its Config.
//
// The two versions differ in more than their types. In v3 a binding key is made
// from the topic and not from the queue's name, a TopologyBuilder is told the
// topic, and a redelivered message is marked in its metadata. All three hold here.
package amqpv3

import (
	"github.com/ThreeDotsLabs/watermill"
	v2 "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"

	"github.com/millpond-go/millpond"
)

// NewPublisher is [millpond.NewPublisher] for a v3 Config.
func NewPublisher(config amqp.Config, logger watermill.LoggerAdapter, options ...millpond.Option) (*millpond.Publisher, error) {
	return millpond.NewPublisher(Config(config), logger, options...)
}

// NewSubscriber is [millpond.NewSubscriber] for a v3 Config.
func NewSubscriber(config amqp.Config, logger watermill.LoggerAdapter, options ...millpond.Option) (*millpond.Subscriber, error) {
	return millpond.NewSubscriber(Config(config), logger, options...)
}

// Config converts a v3 Config for any function of millpond that takes one. The
// result does not suit a stock v2 subscriber, which cannot pass the topic on.
// Set the Marshaler and the TopologyBuilder before converting.
func Config(c amqp.Config) v2.Config {
	return v2.Config{
		Connection: v2.ConnectionConfig{
			AmqpURI: c.Connection.AmqpURI, TLSConfig: c.Connection.TLSConfig, AmqpConfig: c.Connection.AmqpConfig,
			Reconnect: (*v2.ReconnectConfig)(c.Connection.Reconnect),
		},
		Marshaler: adaptMarshaler(c.Marshaler),
		Exchange: v2.ExchangeConfig{
			GenerateName: c.Exchange.GenerateName, Type: c.Exchange.Type, Durable: c.Exchange.Durable,
			AutoDeleted: c.Exchange.AutoDeleted, Internal: c.Exchange.Internal, NoWait: c.Exchange.NoWait,
			Arguments: c.Exchange.Arguments,
		},
		Queue: v2.QueueConfig{
			GenerateName: v2.QueueNameGenerator(c.Queue.GenerateName), Durable: c.Queue.Durable,
			AutoDelete: c.Queue.AutoDelete, Exclusive: c.Queue.Exclusive, NoWait: c.Queue.NoWait,
			Arguments: c.Queue.Arguments,
		},
		QueueBind: v2.QueueBindConfig(c.QueueBind),
		Publish:   v2.PublishConfig(c.Publish),
		Consume: v2.ConsumeConfig{
			NoRequeueOnNack: c.Consume.NoRequeueOnNack, Consumer: c.Consume.Consumer, Exclusive: c.Consume.Exclusive,
			NoLocal: c.Consume.NoLocal, NoWait: c.Consume.NoWait, Qos: v2.QosConfig(c.Consume.Qos),
			Arguments: c.Consume.Arguments,
		},
		TopologyBuilder: adaptBuilder(c),
	}
}
