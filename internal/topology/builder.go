package topology

import (
	"maps"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
)

// DeadLetterBuilder makes each queue dead-letter to its own dead-letter queue.
// That takes a builder, because a Config has one set of arguments for all
// queues. It works in a stock subscriber too.
type DeadLetterBuilder struct {
	amqp.TopologyBuilder
}

// BuildTopology implements amqp.TopologyBuilder.
func (b DeadLetterBuilder) BuildTopology(ch *amqp091.Channel, queue, exchange string, config amqp.Config, logger watermill.LoggerAdapter) error {
	objects, config := withDeadLetters(queue, config)
	for _, o := range objects {
		if err := declare.On(ch, o); err != nil {
			return err
		}
	}
	if plan.IsDead(queue) {
		return nil
	}
	return b.TopologyBuilder.BuildTopology(ch, queue, exchange, config, logger)
}

// ForTopic implements PerTopic.
func (b DeadLetterBuilder) ForTopic(config amqp.Config, topic string) amqp.Config {
	if inner, ok := b.TopologyBuilder.(PerTopic); ok {
		config = inner.ForTopic(config, topic)
		config.TopologyBuilder = DeadLetterBuilder{config.TopologyBuilder}
	}
	return config
}

// withDeadLetters returns the objects that a queue dead-letters to, and a
// config that points it at them. For a dead-letter queue they are its own.
func withDeadLetters(queue string, config amqp.Config) ([]plan.Object, amqp.Config) {
	if plan.IsDead(queue) {
		return plan.DeadObjects(strings.TrimSuffix(queue, plan.DeadSuffix), temporary(config.Queue)), config
	}
	if _, own := config.Queue.Arguments[plan.ArgDeadLetterExchange]; own {
		return nil, config
	}
	arguments := amqp091.Table{plan.ArgDeadLetterExchange: plan.DeadName(queue)}
	maps.Copy(arguments, config.Queue.Arguments)
	config.Queue.Arguments = arguments
	return plan.DeadObjects(queue, temporary(config.Queue)), config
}
