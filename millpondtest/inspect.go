package millpondtest

import (
	"context"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

// Scheduled is a message that waits.
type Scheduled struct {
	Message *message.Message
	// Due is when it was asked for, rounded up to a millisecond.
	Due time.Time
	// Key is set for a message that has a rule. A recurring one shows its next tick.
	Key string
	// Queue is set for a retry, which returns to that queue alone.
	Queue string
	// Attempt is the try that it will be.
	Attempt int
}

// Scheduled lists a topic's delayed messages, keyed messages and retries, in
// order of their due times.
func (b *Broker) Scheduled(topic string) []Scheduled {
	pending := map[uint64]schedule.Entry{}
	for entry := range keyed.Asker(b.ask).Pending(context.Background(), topic, "") {
		if entry.State == schedule.Waiting {
			pending[entry.ID] = entry.Entry
		}
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	var list []Scheduled
	for _, w := range b.waiting {
		if w.carrier != nil {
			list = append(list, current(w.carrier.Items, pending)...)
		} else if r := wire.Read(w.message.Headers); r.Key == topic {
			list = append(list, Scheduled{Message: decode(w.message.Publishing), Due: r.Due, Queue: r.Queue, Attempt: r.Failures + 1})
		}
	}
	slices.SortStableFunc(list, func(a, b Scheduled) int { return a.Due.Compare(b.Due) })
	return list
}

// current lists the messages that have not been cancelled or replaced, and takes them out of pending.
func current(items []keyed.Item, pending map[uint64]schedule.Entry) (list []Scheduled) {
	for _, item := range items {
		carried := item.(*keyed.Message)
		entry, found := pending[carried.ID]
		if !found {
			continue
		}
		delete(pending, carried.ID)
		p, _ := keyed.Unpack(carried.Payload) // It was packed in this process.
		msg := decode(p)
		msg.UUID = entry.UUID
		list = append(list, Scheduled{Message: msg, Due: entry.Due, Key: entry.Key, Attempt: 1})
	}
	return list
}

func decode(p amqp091.Publishing) *message.Message {
	msg, _ := millpond.Marshaler{}.Unmarshal(wire.Deliver(p, "", "")) // It cannot fail on text headers.
	return msg
}

// RequireScheduled returns the topic's first message that is due at this time,
// give or take a second, and ends the test if there is none.
func (b *Broker) RequireScheduled(topic string, due time.Time) *message.Message {
	b.t.Helper()
	var others []time.Time
	for _, s := range b.Scheduled(topic) {
		if s.Due.Sub(due).Abs() <= time.Second {
			return s.Message
		}
		others = append(others, s.Due)
	}
	b.t.Fatalf("millpondtest: no message of topic %q is due at %v; its messages are due at %v", topic, due, others)
	return nil
}
