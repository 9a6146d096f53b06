package transfer

import (
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Kind is what a message is counted as.
type Kind string

// The kinds, as an export names them.
const (
	Delay      Kind = "delay"
	Retry      Kind = "retry"
	Held       Kind = "held"
	Parked     Kind = "parked"
	Keyed      Kind = "key"
	Schedule   Kind = "schedule"
	DeadLetter Kind = "dead_letter"
	// Superseded is a keyed message whose key the target has already. It is only counted.
	Superseded Kind = "superseded"
	// Overdue is a message that an import was asked to leave out. It is only counted.
	Overdue Kind = "overdue"
)

// message is one of a user's messages, apart from any broker.
type message struct {
	kind Kind
	// delivery has none of our headers. A keyed message has it in item instead.
	delivery amqp091.Delivery
	// record is the due time, destination and attempts of a message that has no key.
	record wire.Record
	// viaInbox marks a message with no key that a dispatcher delivers, and not a lane.
	viaInbox bool
	// item is set for a message that has a key.
	item *keyed.Message
	// index is the one that the item's carrier names.
	index uint64
	// isOrphan is true if that index is lost. The dispatcher then delivers the message, since it cannot tell if it was cancelled.
	isOrphan bool
	// entry is how the source's dispatcher knows the message, or zero if that has no entry for it.
	entry ref
	// line is set for a message that takes turns, once its line has been listed.
	line *line
	// replacesJob marks a message under an UntilDone rule whose key has one that an earlier move has brought.
	replacesJob bool
	// queue and death are set for a dead letter. queue is where it failed.
	queue plan.Destination
	death wire.Death
}

var errUnaddressed = errors.New("the message names no due time or no destination in its headers")

// open splits a delivery from one of our queues into the message and our bookkeeping.
func open(raw amqp091.Delivery) (amqp091.Delivery, wire.Record) {
	record := wire.Read(raw.Headers)
	record.Parked = 0
	d, _ := wire.Open(raw, "")
	return d, record
}

// addressHeld completes the record of a message that was caught at its destination,
// and had not come through a lane. It is due now.
func addressHeld(raw amqp091.Delivery, record wire.Record) wire.Record {
	if record.Mode == "" {
		record.Mode = plan.Hold
		record.Exchange = raw.Exchange
		record.Key = raw.RoutingKey
		if record.Due.IsZero() && raw.Exchange != "" {
			record.Mode = plan.Discard // It had no delay, so the broker would have dropped it.
		}
	}
	if record.Due.IsZero() {
		record.Due = time.Now()
	}
	return record
}

// unpack lists the user's messages in one of the broker's: itself, or the items of a carrier.
func unpack(prefix plan.Prefix, d amqp091.Delivery, record wire.Record) ([]message, error) {
	if record.Mode == "" || record.Due.IsZero() {
		return nil, errUnaddressed
	}
	if record.Exchange != prefix.Keyed() {
		return []message{newDelayed(d, record)}, nil
	}
	items, index, err := keyed.ParseCarrier(d)
	if err != nil {
		return nil, err
	}
	messages := make([]message, len(items))
	for i, item := range items {
		if item.Op != keyed.Pass || item.ID != 0 {
			messages[i] = newKeyed(item)
			messages[i].index = index
			continue
		}
		messages[i], err = unpackKeyless(item)
		if err != nil {
			return nil, err
		}
	}
	return messages, nil
}

func newDelayed(d amqp091.Delivery, record wire.Record) message {
	m := message{kind: Delay, delivery: d, record: record}
	if record.Destination().IsQueue() {
		m.kind = Retry
	}
	return m
}

func newKeyed(item *keyed.Message) message {
	switch item.Op {
	case keyed.Repeat:
		return message{kind: Schedule, item: item}
	case keyed.Return:
		return message{kind: Retry, item: item}
	default:
		return message{kind: Keyed, item: item}
	}
}

// unpackKeyless returns what an item delivers, as a message that has no key.
func unpackKeyless(item *keyed.Message) (message, error) {
	p, err := item.Open()
	if err != nil {
		return message{}, err
	}
	d, record := open(wire.Deliver(p, "", ""))
	record.Due = time.UnixMilli(item.Due)
	m := newDelayed(d, addressTo(record, item.To))
	m.viaInbox = true
	return m, nil
}

// addressTo makes a record lead to a destination. A retry keeps the exchange and
// the routing key that it was first published with.
func addressTo(record wire.Record, to plan.Destination) wire.Record {
	record.Mode = to.Mode
	if to.IsQueue() {
		record.Queue = to.Key
	} else {
		record.Exchange = to.Exchange
		record.Key = to.Key
	}
	return record
}

func newDeadLetter(queue plan.Destination, raw amqp091.Delivery) message {
	d, death := wire.ParseDeadLetter(raw)
	return message{kind: DeadLetter, delivery: d, queue: queue, death: death}
}

// destination is where a message goes when it is due, or a dead letter when it is requeued.
func (m *message) destination() plan.Destination {
	switch {
	case m.item != nil:
		return m.item.To
	case m.kind == DeadLetter:
		return m.queue
	}
	return m.record.Destination()
}

func (m *message) due() time.Time {
	if m.item != nil {
		return time.UnixMilli(m.item.Due)
	}
	return m.record.Due
}

// reschedule is a copy that waits for the time that is left.
func reschedule(d amqp091.Delivery, record wire.Record) backend.Message {
	wait := min(max(time.Until(record.Due), 0), plan.MaxDelay)
	// The new route is rounded up afresh, and our own rounding must not expire a message.
	const shortLife = time.Minute
	if wait > 0 && !record.Expires.IsZero() && record.Expires.Sub(record.Due) < shortLife {
		record.Expires = record.Expires.Add(min(wait, plan.DefaultMaxRounding))
	}
	return backend.Copy(d, record, wait)
}
