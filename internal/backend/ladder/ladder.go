// Package ladder is the backend on a stock RabbitMQ: it declares what a route
// needs, sends messages along it, and mends the ladder while a program runs.
package ladder

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// Config is what a Ladder needs besides its connection.
type Config struct {
	plan.Config
	// WithoutDeclare looks objects up instead of declaring them.
	WithoutDeclare bool
	Logger         watermill.LoggerAdapter
	// OnError is told of failed upkeep. It may be nil.
	OnError func(observe.Error)
}

// Ladder sends messages that wait. It is safe for concurrent use.
type Ladder struct {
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

// New returns a ladder on a publishing connection, which it does not own.
func New(conn *transport.Conn, config Config) *Ladder {
	s := &Ladder{
		Planner: plan.NewPlanner(config.Config), config: config, conn: conn,
		objects: newDeclarations(config), used: make(chan struct{}, 1),
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// MayDeclare is false under WithoutDeclare.
func (s *Ladder) MayDeclare() bool { return !s.config.WithoutDeclare }

// Close stops the background work and waits for it.
func (s *Ladder) Close() {
	s.startMu.Lock()
	s.stop()
	s.startMu.Unlock()
	s.background.Wait()
}

func (s *Ladder) spawn(work func()) {
	s.startMu.Lock()
	defer s.startMu.Unlock()
	if s.ctx.Err() == nil {
		s.background.Go(work)
	}
}

// startUpkeep starts mending, unless it runs already or may not declare.
func (s *Ladder) startUpkeep() {
	s.start.Do(func() {
		s.spawn(s.keep)
		if !s.config.WithoutDeclare {
			s.spawn(s.mend)
		}
	})
}

// Resume starts mending if the vhost has a ladder already. So messages parked
// while a program was down need not wait for its next delay.
func (s *Ladder) Resume() {
	s.spawn(func() {
		if link, err := s.conn.Link(s.ctx); err == nil {
			if _, err := link.Depth(s.ctx, s.Prefix.Parked()); err == nil {
				s.startUpkeep()
			}
		}
	})
}

// RequirePlugin fails on a broker without the delayed-message plugin.
func (s *Ladder) RequirePlugin(ctx context.Context) error {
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
