package millpondtest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// queue is guarded by its broker's lock.
type queue struct {
	name    string
	broker  *Broker
	ready   []amqp091.Delivery
	changed chan struct{}
}

func (q *queue) push(deliveries ...amqp091.Delivery) {
	q.ready = append(q.ready, deliveries...)
	close(q.changed)
	q.changed = make(chan struct{})
}

// source is one subscription's view of a queue.
type source struct {
	*queue
	prefetch int
	lastTag  uint64
	inHand   map[uint64]amqp091.Delivery
}

var _ consume.Source = (*source)(nil)

func (s *source) feed(ctx context.Context, workers chan<- consume.Delivery) {
	for {
		d, changed := s.next()
		out := workers
		if changed != nil {
			out = nil
		}
		select {
		case out <- consume.Delivery{Delivery: d, Source: s}:
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// next returns a delivery, or a channel that closes when there may be one.
func (s *source) next() (amqp091.Delivery, <-chan struct{}) {
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	if len(s.ready) == 0 || len(s.inHand) >= s.prefetch {
		return amqp091.Delivery{}, s.changed
	}
	d := s.ready[0]
	s.ready, s.lastTag = s.ready[1:], s.lastTag+1
	s.inHand[s.lastTag] = d
	d.DeliveryTag, d.Body = s.lastTag, bytes.Clone(d.Body)
	return d, nil
}

func (s *source) releaseAll() {
	s.broker.mu.Lock()
	tags := slices.Sorted(maps.Keys(s.inHand))
	s.broker.mu.Unlock()
	for _, tag := range slices.Backward(tags) {
		s.Release(tag)
	}
}

func (s *source) Ack(tag uint64)     { s.Reject(tag, false) }
func (s *source) Release(tag uint64) { s.Reject(tag, true) }

func (s *source) Reject(tag uint64, requeue bool) {
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	if d, found := s.inHand[tag]; found && requeue {
		d.Redelivered = true
		s.ready = slices.Insert(s.ready, 0, d)
	}
	delete(s.inHand, tag)
	s.push()
}

func (s *source) Lost() <-chan struct{} { return nil }
func (s *source) Limit() consume.Limit  { return consume.Limit{} }

func (s *source) Reschedule(_ context.Context, d amqp091.Delivery, r wire.Record, wait time.Duration) error {
	route, err := s.broker.planner.Route(wait, r.Destination(), false)
	if err == nil {
		s.broker.mu.Lock()
		defer s.broker.mu.Unlock()
		s.broker.schedule(wire.Copy(d, r), r.Destination(), route.Total)
	}
	return err
}

func (s *source) Bury(_ context.Context, d amqp091.Delivery, death wire.Death) error {
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	dead := plan.DeadName(s.name)
	s.broker.queue(dead).push(wire.Deliver(wire.SealDeadLetter(d, death), dead, ""))
	return nil
}
