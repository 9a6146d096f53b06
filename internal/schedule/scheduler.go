// Package schedule joins planning and transport: it declares what a route
// needs, sends messages along it, and mends the ladder while a program runs.
package schedule

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Config is what a Scheduler needs besides its connection.
type Config struct {
	plan.Config
	// WithoutDeclare looks objects up instead of declaring them.
	WithoutDeclare bool
	Logger         watermill.LoggerAdapter
}

// Scheduler sends messages that wait. It is safe for concurrent use.
type Scheduler struct {
	*plan.Planner
	config  Config
	conn    *transport.Conn
	objects *declarations

	ctx        context.Context
	stop       context.CancelFunc
	used       chan struct{} // tells the keeper that a route was taken
	startMu    sync.Mutex
	start      sync.Once
	background sync.WaitGroup
}

// New returns a scheduler on a publishing connection, which it does not own.
func New(conn *transport.Conn, config Config) *Scheduler {
	s := &Scheduler{
		Planner: plan.NewPlanner(config.Config), config: config, conn: conn,
		objects: newDeclarations(config), used: make(chan struct{}, 1),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// MayDeclare is false under WithoutDeclare.
func (s *Scheduler) MayDeclare() bool { return !s.config.WithoutDeclare }

// Close stops the background work and waits for it.
func (s *Scheduler) Close() {
	s.startMu.Lock()
	s.stop()
	s.startMu.Unlock()
	s.background.Wait()
}

func (s *Scheduler) spawn(work func()) {
	s.startMu.Lock()
	defer s.startMu.Unlock()
	if s.ctx.Err() == nil {
		s.background.Go(work)
	}
}

// Tend starts mending, unless it runs already or may not declare.
func (s *Scheduler) Tend() {
	s.start.Do(func() {
		s.spawn(s.keep)
		if !s.config.WithoutDeclare {
			s.spawn(s.mend)
		}
	})
}

// Adopt starts mending if the vhost has a ladder already. So messages parked
// while a program was down need not wait for its next delay.
func (s *Scheduler) Adopt() {
	s.spawn(func() {
		if link, err := s.conn.Link(s.ctx); err == nil {
			if _, err := link.Ready(s.ctx, s.Prefix.Parked()); err == nil {
				s.Tend()
			}
		}
	})
}

// Batch collects the messages of one call, and what they need on the broker.
type Batch struct {
	Transactional bool
	// Checked says that the messages are known to fit a frame.
	Checked bool

	messages []transport.Message
	hops     []plan.Hop
	objects  []plan.Object
	// Prepare declares what is not ours, such as the user's exchange. again is
	// true after the broker said that something is missing. It may be nil.
	Prepare func(link *transport.Link, again bool) error
}

// NewBatch returns a batch with room for size messages.
func NewBatch(size int) *Batch { return &Batch{messages: make([]transport.Message, 0, size)} }

// Add adds a message that does not wait, and the objects of ours that it needs.
func (b *Batch) Add(m transport.Message, needs ...plan.Object) {
	b.messages, b.objects = append(b.messages, m), append(b.objects, needs...)
}

// AddRoute adds a sealed message that takes a route.
func (b *Batch) AddRoute(p amqp091.Publishing, route *plan.Route) {
	m := transport.Message{Publishing: p, Exchange: route.Exchange, Key: route.Key, IfUnroutable: transport.Redeclare}
	if route.XDelay > 0 {
		// The plugin returns every mandatory message that it delays.
		m.Headers[wire.HeaderDelay], m.IfUnroutable = route.XDelay, transport.Drop
	}
	if n := len(b.messages); n == 0 || b.messages[n-1].Key != m.Key || b.messages[n-1].Exchange != m.Exchange {
		b.hops = append(b.hops, route.Hops()...)
	}
	b.messages = append(b.messages, m)
}

// AddCopy adds a copy of an opened delivery that waits and then goes where r says.
func (b *Batch) AddCopy(planner *plan.Planner, d amqp091.Delivery, r wire.Record, wait time.Duration) error {
	route, err := planner.Route(wait, r.Destination(), plan.IsUrgent(d.Priority))
	if err == nil {
		b.AddRoute(wire.Copy(d, r), &route)
	}
	return err
}

// Send declares what the batch needs, and returns once the broker has confirmed all of it.
func (s *Scheduler) Send(ctx context.Context, b *Batch) error {
	link, err := s.conn.Link(ctx)
	if err != nil {
		return err
	}
	if err := s.send(ctx, link, b); err != nil {
		return err
	}
	if len(b.hops) > 0 {
		s.Tend()
		select {
		case s.used <- struct{}{}:
		default:
		}
	}
	return nil
}

func (s *Scheduler) send(ctx context.Context, link *transport.Link, b *Batch) error {
	prepare := func(again bool) error {
		if b.Prepare != nil {
			if err := b.Prepare(link, again); err != nil {
				return err
			}
		}
		if again && len(b.hops)+len(b.objects) > 0 {
			s.objects.forget()
		}
		return s.objects.ensure(ctx, link, b.hops, b.objects)
	}
	for i := 0; i < len(b.messages) && !b.Checked; i++ {
		if err := wire.Check(b.messages[i].Publishing, link.Frame()); err != nil {
			return err
		}
	}
	if err := prepare(false); err != nil {
		return err
	}
	return link.Send(ctx, transport.Batch{
		Messages: b.messages, Transactional: b.Transactional,
		Redeclare: func() error { return prepare(true) },
	})
}

// RequirePlugin fails on a broker without the delayed-message plugin.
func (s *Scheduler) RequirePlugin(ctx context.Context) error {
	// An unknown exchange type can close the whole connection.
	return s.conn.Spare(ctx, func(link *transport.Link) error {
		err := s.objects.provide(ctx, link, s.Prefix.DelayedExchange())
		if code := transport.Code(err); code == amqp091.CommandInvalid || code == amqp091.PreconditionFailed {
			return fmt.Errorf("%w: drop WithPlugin, or run `rabbitmq-plugins enable rabbitmq_delayed_message_exchange` (RabbitMQ 4.2 and older): %w",
				ErrNoPlugin, errors.Unwrap(err))
		}
		return err
	})
}

// ErrNoPlugin marks a broker without the delayed-message plugin.
var ErrNoPlugin = errors.New("the broker lacks the delayed-message plugin")
