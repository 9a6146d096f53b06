package millpond

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/backend/inqueue"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/dispatcher/election"
	"github.com/millpond-go/millpond/internal/hooks"
	"github.com/millpond-go/millpond/internal/inboxes"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/sender"
	"github.com/millpond-go/millpond/internal/setup"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// closeGrace is how long Close lets calls under way go on.
const closeGrace = 3 * time.Second

// client is what Publisher, Subscriber and DeadLetters have in common. It owns its
// inboxes, and its connection unless that is shared.
type client struct {
	config     amqp.Config
	settings   settings
	logger     watermill.LoggerAdapter
	hooks      observe.Hooks
	connection *setup.Connection
	main       *transport.Conn // the connection whose state the client reports
	backend    *sender.Sender
	inboxes    *inboxes.Client // stores requests in inboxes, and stands for election
	ladder     *ladder.Ladder  // beneath every backend, and shared with the connection's other clients
	releases   []func()        // give its ladders back
	declarer   topology.Declarer

	// busy is the calls and subscriptions under way. Its context ends when Close begins.
	busy *background.Group
	// calls ends when those must give up.
	calls  context.Context
	abort  context.CancelCauseFunc
	closed sync.Once
}

// role is how a kind of client differs in set-up.
type role struct {
	check func(amqp.Config) error
	main  func(transport.Pair) *transport.Conn
	// describesQueues is false of a client that takes only the connection from its Config.
	describesQueues bool
}

func (c *client) init(config amqp.Config, logger watermill.LoggerAdapter, options []Option, r role) error {
	s, err := setup.Resolve(options)
	s.InQueue = s.InQueue && r.describesQueues
	if s.InQueue {
		err = errors.Join(err, inqueue.Check(config.Queue))
	}
	if err := errors.Join(err, r.check(config)); err != nil {
		return fmt.Errorf("millpond: %w", err)
	}
	c.config = topology.WithDefaults(config)
	c.settings = s
	c.logger = orSilent(logger)
	c.connection = s.Connection
	if c.connection == nil {
		c.connection, err = setup.NewConnection(config.Connection, c.logger, s)
		if err != nil {
			return fmt.Errorf("millpond: %w", err)
		}
	}
	c.busy = background.NewGroup(c.connection.Open)
	c.hooks = hooks.Guard(s.Hooks, c.busy.Context().Done())
	c.main = r.main(c.connection.Pair)
	c.calls, c.abort = context.WithCancelCause(context.Background())
	c.ladder = c.borrowLadder(s.Plan)
	c.declarer = topology.Declarer{
		Conn: c.main, Logger: c.logger, Prefix: s.Plan.Prefix, WithoutDeclare: s.WithoutDeclare,
		Saved: &sync.Map{}, KeepDeadLetters: c.ladder.KeepDeadLetters,
	}
	if err := c.openBackend(); err != nil {
		c.close()
		return fmt.Errorf("millpond: %w", err)
	}
	return nil
}

// openBackend connects, and opens the backend that the options chose.
func (c *client) openBackend() error {
	if _, err := c.main.Link(c.calls); err != nil {
		return err
	}
	var delayer ladder.Delayer = c.ladder
	if c.settings.InQueue {
		delayer = inqueue.Delayer{Ladder: c.ladder, Config: c.config}
	}
	if c.settings.Plugin {
		if err := plugin.Require(c.calls, c.ladder); err != nil {
			return err
		}
		delayer = plugin.New(c.ladder, c.config.Exchange.Type)
	}
	c.openInboxes()
	c.backend = &sender.Sender{
		Delayer: delayer, Ladder: c.ladder, Inboxes: c.inboxes,
		Bounded: topology.RejectsWhenFull(c.config.Queue), WithoutDispatching: c.settings.WithoutDispatching,
	}
	return nil
}

// borrowLadder returns the connection's ladder of this shape, which close gives back.
func (c *client) borrowLadder(shape plan.Config) *ladder.Ladder {
	l, release := c.connection.Ladders.Get(ladder.Config{
		Config: shape, WithoutDeclare: c.settings.WithoutDeclare, Logger: c.logger, OnError: c.hooks.Error,
	})
	c.releases = append(c.releases, release)
	return l
}

func (c *client) openInboxes() {
	s := c.settings
	// As a dispatcher it has other programs' messages too, so its own rounding must not apply.
	shape := s.Plan
	shape.MaxRounding = plan.DefaultMaxRounding
	carriers := c.ladder
	if s.Plan.MaxRounding != shape.MaxRounding {
		carriers = c.borrowLadder(shape)
	}
	c.inboxes = inboxes.New(inboxes.Config{WithoutDispatching: s.WithoutDispatching, Config: election.Config{
		Ladder: carriers, CopyBytes: s.CopyBytes, Logger: c.logger, Hooks: c.hooks,
		WithEvents: slices.ContainsFunc(s.Hooks, func(h observe.Hooks) bool { return h.Keyed != nil }),
	}})
}

// enter admits a call, which Close then waits for. The caller must call busy.Done.
func (c *client) enter() error {
	if !c.busy.Enter() {
		return ErrClosed
	}
	return nil
}

func (c *client) close() {
	c.closed.Do(func() {
		impatience := time.AfterFunc(closeGrace, func() { c.abort(ErrClosed) })
		c.busy.Close()
		impatience.Stop()
		c.abort(ErrClosed)
		if c.inboxes != nil {
			c.inboxes.Close()
		}
		for _, release := range c.releases {
			release()
		}
		if c.settings.Connection == nil {
			c.connection.Close()
		}
	})
}

// IsConnected tells whether the connection to the broker is up.
func (c *client) IsConnected() bool { return !c.Closed() && c.main.IsConnected() }

// Connected returns a channel that is closed once the connection is up. Call
// it again after the connection was lost.
func (c *client) Connected() chan struct{} { return c.main.Connected() }

// Closed tells whether Close has been called, here or on a shared [Connection].
func (c *client) Closed() bool { return c.busy.Context().Err() != nil }
