package plan

import (
	"cmp"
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

// Owner is what the destinations of one exchange, of one queue behind the default
// exchange, or of one queue's retries have in common. They share an inbox and a budget of lanes.
func (d Destination) Owner() Destination {
	switch {
	case d.IsQueue():
		return Destination{Mode: ToQueue, Key: d.Key}
	case d.Exchange == "":
		return Destination{Key: d.Key}
	}
	return Destination{Exchange: d.Exchange}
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

// LaneSpec is what tells one lane from another.
type LaneSpec struct {
	Destination
	// Wait is zero, except on the lane of one delay.
	Wait time.Duration
	// Urgent is as for a rung, and false on a lane with no Wait.
	Urgent bool
	// Native lanes hold each message until its own delivery time, and have no Wait.
	Native bool
	// Shard is below Shards.
	Shard uint8
}

// Lane is the last queue of a route. It restores the real routing key, and
// keeps a destination that is stuck from blocking the shared rungs.
type Lane struct {
	LaneSpec
	// ID is the lane's word in routing keys.
	ID string
	// Objects is what the lane dead-letters to, if that is ours, then its queue.
	Objects []Object
}

// Name is the name of the lane's queue.
func (l *Lane) Name() string { return l.Objects[len(l.Objects)-1].Name }

// Lane describes a lane. All temporary queues share theirs.
func (p Prefix) Lane(spec LaneSpec) *Lane {
	if spec.Mode == ToTemporary {
		spec.Destination = Destination{Mode: ToTemporary}
	}
	exchange, objects := p.behindLane(spec.Destination)
	arguments := waitingArguments(spec.Wait, exchange)
	switch spec.Mode {
	case ToTemporary: // The message keeps its key, whose last word finds the queue.
	case Discard:
		arguments[ArgDeadLetterKey] = spec.Key
	case ToQueueWithKey:
		AtLeastOnce(arguments)[ArgDeadLetterKey] = spec.KeptKey
	default:
		AtLeastOnce(arguments)[ArgDeadLetterKey] = spec.Key
	}
	if spec.Native {
		arguments[ArgOverflow] = "reject-publish" // Under a policy's length limit, it could not drop a delayed head.
	}
	id := spec.id()
	queue := Object{Kind: Queue, Name: p.Lanes() + spec.readable() + "." + id, Arguments: arguments}
	return &Lane{LaneSpec: spec, ID: id, Objects: append(objects, queue)}
}

// behindLane returns the exchange that a lane dead-letters to, and what of ours that needs.
func (p Prefix) behindLane(to Destination) (exchange string, objects []Object) {
	switch {
	case to.IsQueue():
		back, _ := p.WayBack(to)
		return back.Name, []Object{back}
	case to.Mode == Filter:
		filter := p.Filter(to.Exchange)
		return filter, []Object{
			{Kind: Exchange, Name: filter, Type: "fanout"},
			{Kind: Binding, Source: filter, Name: to.Exchange, ToExchange: true},
			{Kind: Queue, Name: p.Sink(), Arguments: amqp091.Table{ArgQueueType: "quorum", ArgMessageTTL: int64(0)}},
			bind(filter, "", p.Sink()),
		}
	}
	return to.Exchange, nil
}

func (s LaneSpec) id() string {
	parts := []string{string(s.Mode), s.Exchange + s.KeptKey, s.Key, strconv.FormatInt(s.Wait.Milliseconds(), 10), strconv.FormatBool(s.Urgent)}
	if s.Shard > 0 {
		parts = append(parts, strconv.Itoa(int(s.Shard)))
	}
	if s.Native {
		parts = append(parts, nativeMark)
	}
	return digest(parts...)
}

var unreadable = regexp.MustCompile(`[^A-Za-z0-9_.-]+`)

// readable is the part of a lane's name that is for people.
func (s LaneSpec) readable() string {
	text := s.Exchange + "." + s.Key
	if s.IsQueue() {
		text = "retry." + s.Key
	}
	text = unreadable.ReplaceAllString(text, "_")
	text = cmp.Or(strings.Trim(text[:min(len(text), 48)], "."), "_")
	if s.Native {
		text += ".@" + nativeMark // No destination's name keeps an "@".
	}
	if s.Wait > 0 {
		text += "." + s.Wait.String()
	}
	if s.Shard > 0 {
		text += "." + shardMark + strconv.Itoa(int(s.Shard))
	}
	return text
}

// FindLane returns the lane of this name that leads to a destination after wait, or nil.
func (p Prefix) FindLane(name string, to Destination, wait time.Duration) *Lane {
	for shard := range uint8(Shards) {
		for _, urgent := range []bool{false, true} {
			lane := p.Lane(LaneSpec{Destination: to, Wait: wait, Urgent: urgent, Native: IsNativeLane(name), Shard: shard})
			if lane.Name() == name {
				return lane
			}
		}
	}
	return nil
}
