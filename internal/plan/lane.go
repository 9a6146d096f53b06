package plan

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// Mode says how a message reaches its destination, and what happens when no
// queue is there.
type Mode string

// The modes, as they are written in headers and lane ids.
const (
	// Hold publishes to an exchange, and keeps the message until a queue takes it.
	Hold Mode = "hold"
	// Discard publishes to an exchange, and drops the message if no queue takes it.
	Discard Mode = "discard"
	// Filter publishes to a headers exchange. There a message that matches no
	// binding is normal, and holding it would block those that match. So a sink
	// takes every message too, and the hop stays at least once.
	Filter Mode = "filter"
	// ToQueue returns the message to one durable queue.
	ToQueue Mode = "queue"
	// ToQueueWithKey is ToQueue with the message's own routing key, at the cost
	// of a lane for each. The queue's own dead-letter exchange may route on it.
	ToQueueWithKey Mode = "queue-with-key"
	// ToTemporary returns the message to one temporary queue, if it still exists.
	ToTemporary Mode = "temporary"
)

// Destination is where a message goes when it is due.
type Destination struct {
	Mode     Mode
	Exchange string
	// Key is the routing key, or the queue's name in a queue mode.
	Key string
	// KeptKey is the routing key in ToQueueWithKey.
	KeptKey string
}

// Back is the destination that reaches this queue and no other.
func Back(queue string, temporary bool) Destination {
	if temporary {
		return Destination{Mode: ToTemporary, Key: queue}
	}
	return Destination{Mode: ToQueue, Key: queue}
}

// IsQueue tells whether the destination is a single queue.
func (d Destination) IsQueue() bool {
	return d.Mode == ToQueue || d.Mode == ToQueueWithKey || d.Mode == ToTemporary
}

// WayBack is the exchange and the binding that lead to a queue destination.
func (p Prefix) WayBack(d Destination) (exchange, binding Object) {
	if d.Mode == ToTemporary {
		return Object{Kind: Exchange, Name: p.Temporary(), Type: "topic"}, bind(p.Temporary(), "#."+digest(d.Key), d.Key)
	}
	if d.Mode == ToQueueWithKey {
		name := p.Return() + "." + digest(d.Key)
		return Object{Kind: Exchange, Name: name, Type: "fanout"}, bind(name, "", d.Key)
	}
	return Object{Kind: Exchange, Name: p.Return(), Type: "direct"}, bind(p.Return(), d.Key, d.Key)
}

// Lane is the last queue of a route. It restores the real routing key, and
// keeps a destination that is stuck from blocking the shared rungs.
type Lane struct {
	// ID is the lane's word in routing keys.
	ID string
	// Wait is zero, except on the lane of a fixed delay.
	Wait time.Duration
	// Objects is what the lane dead-letters to, if that is ours, then its queue.
	Objects []Object
}

// Name is the name of the lane's queue.
func (l *Lane) Name() string { return l.Objects[len(l.Objects)-1].Name }

type laneKey struct {
	Destination
	wait   time.Duration
	urgent bool
}

var unreadable = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

func (p Prefix) lane(key laneKey) *Lane {
	lane := &Lane{Wait: key.wait}
	exchange, readable := key.Exchange, key.Exchange+"."+key.Key
	if key.IsQueue() {
		back, _ := p.WayBack(key.Destination)
		lane.Objects = append(lane.Objects, back)
		exchange, readable = back.Name, "retry."+key.Key
	}
	if key.Mode == Filter {
		exchange = p.Filter(key.Exchange)
		lane.Objects = append(lane.Objects,
			Object{Kind: Exchange, Name: exchange, Type: "fanout"},
			Object{Kind: Binding, Source: exchange, Name: key.Exchange, ToExchange: true},
			Object{Kind: Queue, Name: p.Sink(), Arguments: amqp091.Table{ArgQueueType: "quorum", ArgMessageTTL: int64(0)}},
			bind(exchange, "", p.Sink()))
	}
	arguments := waiting(key.wait, exchange)
	switch key.Mode {
	case ToTemporary: // The message keeps its key, whose last word finds the queue.
	case Discard:
		arguments[ArgDeadLetterKey] = key.Key
	case ToQueueWithKey:
		AtLeastOnce(arguments)[ArgDeadLetterKey] = key.KeptKey
	default:
		AtLeastOnce(arguments)[ArgDeadLetterKey] = key.Key
	}

	readable = unreadable.ReplaceAllString(readable, "_")
	readable = strings.Trim(readable[:min(len(readable), 48)], ".")
	if readable == "" {
		readable = "_"
	}
	if key.wait > 0 {
		readable += "." + key.wait.String()
	}
	lane.ID = digest(string(key.Mode), key.Exchange+key.KeptKey, key.Key,
		strconv.FormatInt(key.wait.Milliseconds(), 10), strconv.FormatBool(key.urgent))
	lane.Objects = append(lane.Objects, Object{Kind: Queue, Name: p.Lanes() + readable + "." + lane.ID, Arguments: arguments})
	return lane
}
