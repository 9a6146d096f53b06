package consume

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// defaultLimit is one below the 20 returns after which RabbitMQ 4 drops a
	// message, which leaves a delivery to spare for saving it.
	defaultLimit = 19
	// suspicious is the count of returns from which a message may be what kills the process.
	suspicious = 5
)

// session is one channel's worth of a subscription. It is a Source.
type session struct {
	*Consumer
	*acker
	link   *transport.Link
	ch     *amqp091.Channel
	tag    string
	limit  Limit
	closed chan *amqp091.Error
	lost   chan struct{}
	way    *wayBack

	first      *amqp091.Delivery // fetched before the consumer began
	deliveries <-chan amqp091.Delivery
}

func (c *Consumer) open(ctx context.Context, link *transport.Link) (*session, error) {
	if err := c.Declarer.Queue(ctx, link, c.Queue); err != nil {
		return nil, err
	}
	s := &session{
		Consumer: c, link: link, way: newWayBack(c, link), limit: c.limit(link), lost: make(chan struct{}),
		tag: cmp.Or(c.Queue.Config.Consume.Consumer, "millpond-"+uuid.NewString()),
	}
	s.way.resume(ctx)
	prefetch, batch := c.prefetch()
	_, err := link.Open(ctx, func(ch *amqp091.Channel) error {
		s.ch, s.acker, s.closed = ch, newAcker(ch, batch), ch.NotifyClose(make(chan *amqp091.Error, 1))
		// With one consumer to a channel a global limit is the same as this
		// one, and quorum queues and RabbitMQ 4.3 refuse it.
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		if prefetch != 1 && c.mayScout() {
			return s.scout()
		}
		return s.consume()
	})
	if err != nil {
		s.way.close()
		return nil, declare.Advise("consume queue "+plan.Quote(c.Queue.Name), err)
	}
	return s, nil
}

func (s *session) consume() (err error) {
	config := s.Queue.Config.Consume
	s.deliveries, err = s.ch.Consume(s.Queue.Name, s.tag, false, config.Exclusive, config.NoLocal, false, config.Arguments)
	return err
}

// scout fetches the head of the queue alone, and begins consuming unless that
// message is suspicious. A crash returns every prefetched message, so without
// this all of them would reach the delivery limit along with the guilty one.
func (s *session) scout() error {
	d, found, err := s.ch.Get(s.Queue.Name, false)
	if err != nil {
		return err
	}
	if s.first = nil; found {
		s.first = &d
	}
	if found && wire.Returns(d) >= suspicious {
		return nil
	}
	return s.consume()
}

// pump feeds the workers until ctx ends or the broker stops delivering.
func (s *session) pump(ctx context.Context, workers chan<- Delivery) error {
	for s.deliveries == nil {
		if err := s.pass(ctx, *s.first, workers); err != nil {
			return err
		}
		select {
		case <-s.idle:
			s.Flush() // The next message may be the one that kills the process.
		case reason := <-s.closed:
			return cmp.Or(reason, amqp091.ErrClosed)
		case <-ctx.Done():
			return nil
		}
		if err := s.link.Call(context.WithoutCancel(ctx), s.scout); err != nil {
			return err
		}
	}
	var err error
	if s.first != nil {
		err = s.pass(ctx, *s.first, workers)
	}
	for err == nil {
		select {
		case d, open := <-s.deliveries:
			if !open {
				return s.whyEnded()
			}
			err = s.pass(ctx, d, workers)
		case <-ctx.Done():
			return nil
		}
	}
	return err
}

func (s *session) pass(ctx context.Context, d amqp091.Delivery, workers chan<- Delivery) error {
	s.take(d.DeliveryTag)
	select {
	case workers <- Delivery{Delivery: d, Source: s}:
		return nil
	case reason := <-s.closed:
		return cmp.Or(reason, amqp091.ErrClosed)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *session) whyEnded() error {
	if s.ch.IsClosed() {
		return cmp.Or(<-s.closed, amqp091.ErrClosed)
	}
	return errors.New("the broker cancelled the consumer")
}

// finish gives back every delivery that is not settled.
func (s *session) finish() {
	s.abandon()
	close(s.lost)
	s.way.close()
	s.link.Finish(s.ch, func() {
		// From RabbitMQ 4.3 a closed channel counts towards a delivery limit, and a nack does not.
		if s.ch.Cancel(s.tag, false) == nil {
			_ = s.ch.Nack(0, true, true)
		}
	})
}

// Lost implements Source.
func (s *session) Lost() <-chan struct{} { return s.lost }

// Limit implements Source.
func (s *session) Limit() Limit { return s.limit }

// Reschedule implements Source.
func (s *session) Reschedule(ctx context.Context, d amqp091.Delivery, r wire.Record, wait time.Duration) error {
	if err := s.way.ensure(ctx); err != nil {
		return err
	}
	return s.Scheduler.Send(ctx, backend.Batch{Messages: []backend.Message{backend.Copy(d, r, wait)}})
}

// Bury implements Source.
func (s *session) Bury(ctx context.Context, d amqp091.Delivery, death wire.Death) error {
	if s.Queue.Back().Mode == plan.ToQueueWithKey {
		_ = s.way.ensure(ctx) // It tells a requeue to keep routing keys.
	}
	return s.Scheduler.StoreDeadLetters(ctx, s.Queue.Back(), wire.SealDeadLetter(d, death))
}
