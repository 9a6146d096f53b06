// Package topology reads a watermill-amqp Config: which of the user's own
// exchanges and queues a topic stands for, and how they are declared.
//
// Those get the names and arguments that watermill-amqp would give them, so that
// stock clients and millpond's can share them. Only [Declarer] does I/O.
package topology

import (
	"errors"
	"fmt"
	"strings"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// PerTopic is a TopologyBuilder that needs the topic, which v2's interface
// does not pass.
type PerTopic interface {
	ForTopic(config amqp.Config, topic string) amqp.Config
}

// WithDefaults gives a Config that has no TopologyBuilder the stock one.
func WithDefaults(config amqp.Config) amqp.Config {
	if config.TopologyBuilder == nil {
		config.TopologyBuilder = &amqp.DefaultTopologyBuilder{}
	}
	return config
}

// Queue is the queue that a subscription to a topic consumes, and the exchange to which it is bound.
type Queue struct {
	Name, Exchange string
	Config         amqp.Config
}

// QueueOf resolves a topic.
func QueueOf(config amqp.Config, topic string) (Queue, error) {
	if builder, ok := config.TopologyBuilder.(PerTopic); ok {
		config = builder.ForTopic(config, topic)
	}
	q := Queue{Name: config.Queue.GenerateName(topic), Exchange: config.Exchange.GenerateName(topic), Config: config}
	if q.Name == "" {
		return Queue{}, fmt.Errorf("%w: Queue.GenerateName returned an empty name", wire.ErrInvalid)
	}
	err := errors.Join(wire.CheckName("queue name", q.Name), wire.CheckName("exchange name", q.Exchange))
	if _, stock := config.TopologyBuilder.(*amqp.DefaultTopologyBuilder); stock && q.Exchange != "" && config.QueueBind.GenerateRoutingKey == nil {
		err = errors.Join(err, errors.New("missing Config.QueueBind.GenerateRoutingKey"))
	}
	if q.Exchange != "" {
		err = errors.Join(err, wire.CheckName("binding key", q.bindingKey()))
	}
	return q, err
}

func (q Queue) bindingKey() string {
	if q.Config.QueueBind.GenerateRoutingKey == nil {
		return ""
	}
	return q.Config.QueueBind.GenerateRoutingKey(q.Name)
}

// Temporary tells whether the queue can go away by itself.
func (q Queue) Temporary() bool { return temporary(q.Config.Queue) }

func temporary(queue amqp.QueueConfig) bool {
	return !queue.Durable || queue.AutoDelete || queue.Exclusive
}

// mayBeQuorum counts a queue of no stated type too, since a vhost can have a default.
func (q Queue) mayBeQuorum() bool {
	_, typed := q.Config.Queue.Arguments[plan.ArgQueueType]
	_, withDeadLetters := q.Config.TopologyBuilder.(DeadLetterBuilder)
	return !typed || withDeadLetters || plan.IsQuorum(q.Config.Queue.Arguments)
}

func (q Queue) object() plan.Object { return plan.Object{Kind: plan.Queue, Name: q.Name} }

// Back is the destination of the queue's retries. Where the queue's own dead-letter
// exchange needs each message's routing key, the caller adds that as KeptKey.
func (q Queue) Back() plan.Destination {
	back := plan.Back(q.Name, q.Temporary())
	arguments := q.Config.Queue.Arguments
	if !q.Temporary() && arguments[plan.ArgDeadLetterExchange] != nil && arguments[plan.ArgDeadLetterKey] == nil {
		back.Mode = plan.ToQueueWithKey
	}
	return back
}

// DeadLetters tells whether the Config gives the queue a dead-letter exchange.
func (q Queue) DeadLetters() bool {
	_, byBuilder := q.Config.TopologyBuilder.(DeadLetterBuilder)
	_, byArgument := q.Config.Queue.Arguments[plan.ArgDeadLetterExchange]
	return byBuilder || byArgument
}

// Objects describes the queue as the default TopologyBuilder declares it.
func (q Queue) Objects() []plan.Object {
	config := q.Config
	var objects []plan.Object
	if _, ours := config.TopologyBuilder.(DeadLetterBuilder); ours {
		objects, config = withDeadLetters(q.Name, config)
		if plan.IsDead(q.Name) {
			return objects
		}
	}
	objects = append(objects, plan.Object{
		Kind: plan.Queue, Name: q.Name, Transient: !config.Queue.Durable, AutoDelete: config.Queue.AutoDelete, Arguments: config.Queue.Arguments,
	})
	if q.Exchange == "" {
		return objects
	}
	return append(objects, Exchange(config, q.Exchange),
		plan.Object{Kind: plan.Binding, Source: q.Exchange, Name: q.Name, Key: q.bindingKey(), Arguments: config.QueueBind.Arguments})
}

// Exchange describes one of the user's exchanges.
func Exchange(config amqp.Config, name string) plan.Object {
	e := config.Exchange
	return plan.Object{
		Kind: plan.Exchange, Name: name, Type: e.Type,
		Transient: !e.Durable, AutoDelete: e.AutoDeleted, Internal: e.Internal, Arguments: e.Arguments,
	}
}

// DestinationOf resolves a topic for publishing. A message to a destination
// that is not durable is discarded when no queue is there, like an undelayed one.
func DestinationOf(config amqp.Config, topic string, discard bool) (plan.Destination, error) {
	to := plan.Destination{Mode: plan.Hold, Exchange: config.Exchange.GenerateName(topic), Key: config.Publish.GenerateRoutingKey(topic)}
	describesQueue := config.Queue.GenerateName != nil
	switch {
	case discard,
		to.Exchange == "" && describesQueue && temporary(config.Queue),
		to.Exchange != "" && !config.Exchange.Durable && temporary(config.Queue):
		to.Mode = plan.Discard
	case to.Exchange != "" && (config.Exchange.Type == "headers" || config.Exchange.Arguments["x-delayed-type"] == "headers"):
		to.Mode = plan.Filter
	}
	if err := wire.CheckName("exchange name", to.Exchange); err != nil {
		return to, err
	}
	return to, wire.CheckName("routing key", to.Key)
}

// IsLastingQueue is true of a queue behind the default exchange that the Config
// makes durable. A name that starts with "amq." is some client's own reply queue.
func IsLastingQueue(config amqp.Config, to plan.Destination) bool {
	return to.Mode == plan.Hold && to.Exchange == "" && config.Queue.GenerateName != nil && !strings.HasPrefix(to.Key, "amq.")
}
