package millpond

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/wire"
)

// QueueLimits are RabbitMQ's TTL and dead-letter settings for a Config's
// queues. The broker refuses to declare an existing queue with other ones.
type QueueLimits struct {
	// MessageTTL is how long a message may wait in the queue. Zero means only
	// while a consumer can take it at once. Default nil: no limit.
	MessageTTL *time.Duration
	// MaxLength is how many messages may wait. Past it the oldest is
	// dead-lettered, which the broker does at most once. Default 0: no limit.
	MaxLength int
	// RejectPublish refuses new messages at MaxLength instead.
	RejectPublish bool
	// IdleExpiry deletes the queue, with its messages, once it has had no
	// consumer for this long. Default 0: never.
	IdleExpiry time.Duration
	// DeadLetterExchange gets what the broker dead-letters. You declare it.
	// Default "": the queue's own dead letters, "<queue>.dead".
	DeadLetterExchange string
	// DeadLetterRoutingKey replaces the routing key on the way to
	// DeadLetterExchange. Default "": the message keeps its own.
	DeadLetterRoutingKey string
}

// Apply returns config with the limits added, and leaves the original as it was.
func (l QueueLimits) Apply(config amqp.Config) (amqp.Config, error) {
	if err := l.validate(); err != nil {
		return amqp.Config{}, fmt.Errorf("millpond: QueueLimits: %w", err)
	}
	arguments := amqp091.Table{}
	maps.Copy(arguments, config.Queue.Arguments)
	if l.MessageTTL != nil {
		arguments[plan.ArgMessageTTL] = plan.WholeMilliseconds(*l.MessageTTL).Milliseconds()
	}
	if l.IdleExpiry > 0 {
		arguments[plan.ArgExpires] = plan.WholeMilliseconds(l.IdleExpiry).Milliseconds()
	}
	if plan.IsQuorum(arguments) {
		plan.AtLeastOnce(arguments)
	}
	if l.MaxLength > 0 {
		arguments[plan.ArgMaxLength] = int64(l.MaxLength)
		arguments[plan.ArgOverflow] = "reject-publish"
		if !l.RejectPublish {
			arguments[plan.ArgOverflow] = "drop-head"
			delete(arguments, plan.ArgDeadLetterStrategy)
		}
	}
	if l.DeadLetterExchange != "" {
		arguments[plan.ArgDeadLetterExchange] = l.DeadLetterExchange
	}
	if l.DeadLetterRoutingKey != "" {
		arguments[plan.ArgDeadLetterKey] = l.DeadLetterRoutingKey
	}

	config = topology.WithDefaults(config)
	config.Queue.Arguments = arguments
	if _, wrapped := config.TopologyBuilder.(topology.DeadLetterBuilder); !wrapped {
		config.TopologyBuilder = topology.DeadLetterBuilder{TopologyBuilder: config.TopologyBuilder}
	}
	return config, nil
}

func (l QueueLimits) validate() error {
	errs := []error{wire.CheckName("DeadLetterExchange", l.DeadLetterExchange), wire.CheckName("DeadLetterRoutingKey", l.DeadLetterRoutingKey)}
	if l.MessageTTL != nil && (*l.MessageTTL < 0 || *l.MessageTTL > plan.MaxDelay) {
		errs = append(errs, fmt.Errorf("MessageTTL is %s: use 0 to 3650 days", *l.MessageTTL))
	}
	if l.IdleExpiry < 0 || l.IdleExpiry > plan.MaxDelay {
		errs = append(errs, fmt.Errorf("IdleExpiry is %s: use 0 to 3650 days", l.IdleExpiry))
	}
	if l.MaxLength < 0 || l.RejectPublish && l.MaxLength == 0 {
		errs = append(errs, fmt.Errorf("MaxLength is %d: use a positive length", l.MaxLength))
	}
	if l.DeadLetterRoutingKey != "" && l.DeadLetterExchange == "" {
		errs = append(errs, errors.New("DeadLetterRoutingKey needs a DeadLetterExchange"))
	}
	return errors.Join(errs...)
}
