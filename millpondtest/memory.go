package millpondtest

import (
	"bytes"
	"context"
	"slices"
	"sort"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// memory is the backend in which a Broker's messages wait. It rounds as the ladder does.
type memory struct {
	*Broker
}

var _ backend.Backend = memory{}

// waiting is a message, or a carrier of keyed messages, until its arrival.
type waiting struct {
	arrival time.Time
	message backend.Message
	carrier *keyed.Bundle
}

func (m memory) Round(wait time.Duration) (time.Duration, error) { return m.planner.Round(wait) }

func (m memory) Send(_ context.Context, messages []backend.Message) error {
	return m.publish(messages, nil)
}

// publish is Send with the requests of an outbound.Batch.
func (m memory) publish(messages []backend.Message, requests []keyed.Item) error {
	totals := make([]time.Duration, len(messages))
	for i := range messages {
		var err error
		totals[i], err = m.Round(messages[i].Wait)
		if err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range messages {
		message := messages[i]
		message.Body = bytes.Clone(message.Body)
		switch {
		case requests != nil && requests[i] != nil:
			m.request(requests[i])
		case message.Handling == backend.Delayed && totals[i] > 0:
			m.wait(&waiting{arrival: time.Now().Add(totals[i]), message: message})
		default:
			m.arrive(message)
		}
	}
	return nil
}

func (m memory) StoreDeadLetters(_ context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	dead := plan.DeadName(queue.Key)
	for _, letter := range letters {
		m.declare(dead).push(wire.Deliver(letter, dead, ""))
	}
	return nil
}

// wait keeps w until its arrival. It needs b.mu.
func (b *Broker) wait(w *waiting) {
	i := sort.Search(len(b.waiting), func(i int) bool { return b.waiting[i].arrival.After(w.arrival) })
	b.waiting = slices.Insert(b.waiting, i, w)
	b.timer.Reset(time.Until(b.waiting[0].arrival))
}

// arrive delivers a message now. It needs b.mu.
func (b *Broker) arrive(m backend.Message) {
	d := wire.Deliver(m.Publishing, "", m.To.Key)
	switch {
	case m.To.IsQueue():
		b.declare(m.To.Key).push(d)
	case b.route(d):
	case m.Handling == backend.Delayed || m.Handling == backend.DirectOrHeld:
		b.held = append(b.held, d)
	default:
		// The topic may be a work queue, which a real publisher would declare.
		b.declare(m.To.Key).push(d)
	}
}

// deliverDue runs on the timer.
func (b *Broker) deliverDue() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.waiting) > 0 {
		w := b.waiting[0]
		if time.Now().Before(w.arrival) {
			b.timer.Reset(time.Until(w.arrival))
			return
		}
		b.waiting = b.waiting[1:]
		if w.carrier != nil {
			b.dispatch(keyed.Input{Bundle: *w.carrier})
		} else {
			b.arrive(w.message)
		}
	}
}
