package millpondtest

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Scheduled is a message that waits.
type Scheduled struct {
	Message *message.Message
	// Due is when it was asked for, rounded up to a millisecond.
	Due time.Time
	// Queue is set for a retry, which returns to that queue alone.
	Queue string
	// Attempt is the try that it will be.
	Attempt int
}

// Scheduled lists a topic's delayed messages and retries, in order of arrival.
func (b *Broker) Scheduled(topic string) []Scheduled {
	b.mu.Lock()
	defer b.mu.Unlock()
	var list []Scheduled
	for _, w := range b.waiting {
		if r := wire.Read(w.delivery.Headers); r.Key == topic {
			msg, _ := millpond.Marshaler{}.Unmarshal(w.delivery) // It cannot fail on text headers.
			list = append(list, Scheduled{Message: msg, Due: r.Due, Queue: r.Queue, Attempt: r.Failures + 1})
		}
	}
	return list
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

// DeadLetters lists a queue's dead letters, oldest first.
func (b *Broker) DeadLetters(queue string) []millpond.DeadLetter {
	b.mu.Lock()
	defer b.mu.Unlock()
	var list []millpond.DeadLetter
	for _, raw := range b.queue(plan.DeadName(queue)).ready {
		d, death := wire.ParseDeadLetter(raw)
		msg, _ := millpond.Marshaler{}.Unmarshal(d) // It cannot fail on text headers.
		list = append(list, millpond.DeadLetter{
			Message: msg, Delivery: d, Cause: death.Cause, Reason: death.Reason, Attempts: death.Attempts, At: death.At,
			Topic: death.Topic, Handler: death.Handler, Subscriber: death.Subscriber,
		})
	}
	return list
}

// Requeue moves a queue's dead letters back with a fresh budget, and returns how many.
func (b *Broker) Requeue(queue string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	dead := b.queue(plan.DeadName(queue))
	n := len(dead.ready)
	for _, raw := range dead.ready {
		d, _ := wire.ParseDeadLetter(raw)
		record := wire.Record{Due: time.Now(), Mode: plan.ToQueue, Queue: queue, Exchange: d.Exchange, Key: d.RoutingKey}
		b.queue(queue).push(wire.Deliver(wire.Copy(d, record), "", queue))
	}
	dead.ready = nil
	return n
}
