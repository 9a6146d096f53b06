package plan

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// Kind tells queues, exchanges and bindings apart.
type Kind string

// The kinds of broker object.
const (
	Exchange Kind = "exchange"
	Queue    Kind = "queue"
	Binding  Kind = "binding"
)

// Object is a queue, an exchange or a binding.
type Object struct {
	Kind Kind
	// Name is the object's name, or for a binding that of its target.
	Name string
	// Type is an exchange's type.
	Type       string
	Transient  bool
	AutoDelete bool
	Internal   bool
	// Source and Key are a binding's exchange and routing key.
	Source, Key string
	// ToExchange marks a binding whose target is an exchange.
	ToExchange bool
	Arguments  amqp091.Table
	// NewArguments are further arguments of a queue that is made now. One that an earlier
	// release made lacks them, and is used as it is.
	NewArguments amqp091.Table
	// AcceptExisting accepts an object that exists with other settings, because users
	// may have made it themselves.
	AcceptExisting bool
}

// String names the object for people, and identifies it on a vhost.
func (o Object) String() string {
	if o.Kind == Binding {
		return "binding " + Quote(o.Source) + " -> " + Quote(o.Name) + " on " + Quote(o.Key)
	}
	return string(o.Kind) + " " + Quote(o.Name)
}

// AllArguments is Arguments with NewArguments.
func (o Object) AllArguments() amqp091.Table {
	all := amqp091.Table{}
	maps.Copy(all, o.Arguments)
	maps.Copy(all, o.NewArguments)
	return all
}

// IsQuorumQueue tells whether the object is a quorum queue.
func (o Object) IsQuorumQueue() bool { return o.Kind == Queue && IsQuorum(o.Arguments) }

// SplitBindings parts the queues and exchanges from the bindings, and keeps their order.
func SplitBindings(objects []Object) (ends, bindings []Object) {
	for _, o := range objects {
		if o.Kind == Binding {
			bindings = append(bindings, o)
		} else {
			ends = append(ends, o)
		}
	}
	return ends, bindings
}

// Unique drops every object that stands earlier in the list.
func Unique(objects []Object) []Object {
	seen := map[string]bool{}
	return slices.DeleteFunc(objects, func(o Object) bool {
		id := o.String()
		again := seen[id]
		seen[id] = true
		return again
	})
}

// The queue and exchange arguments that millpond sets or reads.
const (
	ArgQueueType           = "x-queue-type"
	ArgGroupSize           = "x-quorum-initial-group-size"
	ArgMaxLengthBytes      = "x-max-length-bytes"
	ArgMessageTTL          = "x-message-ttl"
	ArgExpires             = "x-expires"
	ArgMaxLength           = "x-max-length"
	ArgOverflow            = "x-overflow"
	ArgDeliveryLimit       = "x-delivery-limit"
	ArgDeadLetterExchange  = "x-dead-letter-exchange"
	ArgDeadLetterKey       = "x-dead-letter-routing-key"
	ArgDeadLetterStrategy  = "x-dead-letter-strategy"
	ArgDelayedRetryMin     = "x-delayed-retry-min"
	ArgDisconnectedTimeout = "x-consumer-disconnected-timeout"
	ArgAlternateExchange   = "alternate-exchange"
)

// AtLeastOnce makes a quorum queue keep a dead-lettered message until its
// target has confirmed it. The broker honours that only with reject-publish.
func AtLeastOnce(arguments amqp091.Table) amqp091.Table {
	arguments[ArgDeadLetterStrategy] = "at-least-once"
	arguments[ArgOverflow] = "reject-publish"
	return arguments
}

// IsQuorum tells whether these arguments declare a quorum queue.
func IsQuorum(arguments amqp091.Table) bool { return arguments[ArgQueueType] == "quorum" }

// waitingArguments is the arguments of a queue that passes messages on after wait.
func waitingArguments(wait time.Duration, exchange string) amqp091.Table {
	// int64, because amqp091 cuts an int to 32 bits.
	ttl := WholeMilliseconds(wait).Milliseconds()
	if ttl > 0 {
		ttl++ // A TTL can fire up to 1 ms early.
	}
	return amqp091.Table{ArgQueueType: "quorum", ArgMessageTTL: ttl, ArgDeadLetterExchange: exchange}
}

// storing is the arguments of a queue that may be read any number of times.
// RabbitMQ 4 would drop a message after 20 deliveries, and 3.x takes -1 literally.
func storing() amqp091.Table {
	return amqp091.Table{ArgQueueType: "quorum", ArgDeliveryLimit: int64(math.MaxInt32)}
}

func bind(source, key, queue string) Object {
	return Object{Kind: Binding, Source: source, Key: key, Name: queue}
}
