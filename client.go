package millpond

import (
	"cmp"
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
	declarer   *topology.Declarer

	// busy is the calls and subscriptions under way. Its context ends when Close begins.
	busy *background.Group
	// calls ends when those must give up.
	calls  context.Context
	abort  context.CancelCauseFunc
	closed sync.Once
}

// init resolves the options and connects. invalid is what is wrong with the Config for this
// kind of client, if anything, and main picks the connection that it chiefly uses.
func (c *client) init(config amqp.Config, logger watermill.LoggerAdapter, options []Option, invalid error, main func(transport.Pair) *transport.Conn) error {
	s, err := setup.Resolve(options)
	if s.InQueue {
		err = errors.Join(err, inqueue.Check(config.Queue))
	}
	if err := errors.Join(err, invalid); err != nil {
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
	c.hooks = setup.GuardHooks(s.Hooks, c.busy.Context().Done())
	c.main = main(c.connection.Pair)
	c.calls, c.abort = context.WithCancelCause(context.Background())
	c.ladder = c.borrowLadder(s.Plan)
	c.declarer = &topology.Declarer{
		Conn: c.main, Logger: c.logger, Prefix: s.Plan.Prefix, WithoutDeclare: s.WithoutDeclare, KeepDeadLetters: c.ladder.KeepDeadLetters,
	}
	if err := c.openBackend(); err != nil {
		c.close()
		return fmt.Errorf("millpond: %w", err)
	}
	return nil
}

func publishing(pair transport.Pair) *transport.Conn { return pair.Publish }
func consuming(pair transport.Pair) *transport.Conn  { return pair.Consume }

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

// openInboxes makes the client for keys.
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

// untilAborted returns a context that also ends when Close makes calls give up. The caller must call stop.
func (c *client) untilAborted(ctx context.Context) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(c.calls, func() { cancel(ErrClosed) })
	return ctx, func() {
		unlink()
		cancel(nil)
	}
}

// ready returns the first reason why the client cannot work: its own, or else one of these.
func (c *client) ready(others ...error) error {
	err := cmp.Or(c.main.Ready(), cmp.Or(others...))
	if c.Closed() {
		err = ErrClosed
	}
	if err != nil {
		return fmt.Errorf("millpond: %w", err)
	}
	return nil
}

// close lets calls finish for closeGrace, aborts the rest, and then closes what the client owns.
func (c *client) close() {
	c.closed.Do(func() {
		aborting := time.AfterFunc(closeGrace, func() { c.abort(ErrClosed) })
		c.busy.Close()
		aborting.Stop()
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
