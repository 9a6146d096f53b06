// Package ladder is the backend on a stock RabbitMQ: it declares what a route
// needs, sends messages along it, and keeps the ladder up while a program runs.
package ladder

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// Background work that fails is tried again after pauses within these bounds.
const (
	firstPause = 50 * time.Millisecond
	lastPause  = 5 * time.Second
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

// Ladder sends messages that wait. It owns the goroutines of upkeep, and is safe
// for concurrent use.
type Ladder struct {
	*plan.Planner
	*router
	config   Config
	conn     *transport.Conn
	registry *registry
	policy   *policyCheck
	dead     *deadLetterQueues
	traffic  *traffic

	usedLevels atomic.Uint32 // a bit for each level that was used since the keeper looked
	used       chan struct{} // tells the keeper to look

	open       context.Context // ends on Close, and stops all background work
	stop       context.CancelFunc
	spawnMu    sync.Mutex // keeps Close from overtaking a spawn
	background sync.WaitGroup
	resumed    sync.Once
	upkeep     sync.Once
	keptUp     atomic.Bool // set once upkeep runs
}

// New returns a ladder on a publishing connection, which it does not own.
func New(conn *transport.Conn, config Config) *Ladder {
	planner := plan.NewPlanner(config.Config)
	registry := newRegistry(config)
	objects := newDeclarations(config, registry.add)
	open, stop := context.WithCancel(context.Background())
	return &Ladder{
		Planner: planner, router: &router{planner: planner, objects: objects},
		config: config, conn: conn, registry: registry, policy: newPolicyCheck(config, objects), dead: newDeadLetterQueues(),
		traffic: newTraffic(), used: make(chan struct{}, 1), open: open, stop: stop,
	}
}

// Conn is the connection that the ladder publishes on.
func (l *Ladder) Conn() *transport.Conn { return l.conn }

// MayDeclare is false under WithoutDeclare.
func (l *Ladder) MayDeclare() bool { return !l.config.WithoutDeclare }

// Register lists queues in the registry, so that they do not expire while they have no consumer.
func (l *Ladder) Register(ctx context.Context, link *transport.Link, queues ...string) error {
	return l.registry.add(ctx, link, queues)
}

// Keep is Register for a program that takes part in the upkeep.
func (l *Ladder) Keep(ctx context.Context, link *transport.Link, queues ...string) error {
	if !l.MayDeclare() {
		return nil
	}
	l.startUpkeep()
	return l.Register(ctx, link, queues...)
}

// Close stops the background work and waits for it.
func (l *Ladder) Close() {
	l.spawnMu.Lock()
	l.stop()
	l.spawnMu.Unlock()
	l.background.Wait()
}

func (l *Ladder) spawn(work func()) {
	l.spawnMu.Lock()
	defer l.spawnMu.Unlock()
	if l.open.Err() == nil {
		l.background.Go(work)
	}
}

func (l *Ladder) startUpkeep() {
	l.upkeep.Do(func() {
		l.keptUp.Store(true)
		l.spawn(l.keep)
		if l.MayDeclare() {
			l.spawn(func() { l.persist("mend parked messages", l.Prefix.Parked(), l.consumeParked) })
			l.spawn(func() { l.persist("read the registry", l.Prefix.Registry(), l.registry.serve) })
		}
	})
}

// persist runs work on one connection after another, until the ladder closes.
func (l *Ladder) persist(action, queue string, work func(context.Context, *transport.Link) error) {
	pauses := newPauses()
	for {
		link, err := l.conn.Await(l.open)
		if err != nil {
			return
		}
		began := time.Now()
		l.config.report(l.open, action, queue, work(l.open, link))
		if time.Since(began) > lastPause {
			pauses.Reset()
		}
		transport.Sleep(l.open, pauses.NextBackOff())
	}
}

func newPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: firstPause, Multiplier: 2, MaxInterval: lastPause}
}

// report tells of failed upkeep, unless it was cut short or the connection reports it itself.
func (c Config) report(ctx context.Context, action, queue string, err error) {
	if err == nil || ctx.Err() != nil || errors.Is(err, transport.ErrNotConnected) || errors.Is(err, transport.ErrClosed) {
		return
	}
	fields := watermill.LogFields{}
	if queue != "" {
		fields["queue"] = queue
	}
	c.Logger.Error("Cannot "+action, err, fields)
	if c.OnError != nil {
		c.OnError(observe.Error{Operation: observe.Upkeep, Queue: queue, Err: fmt.Errorf("%s: %w", action, err)})
	}
}
