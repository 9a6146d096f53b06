// Package upkeep looks after a ladder in the background while a program runs. It
//
//   - declares again what an operator or a policy has deleted (keeper.go),
//   - schedules the messages that were parked meanwhile (mender.go), and
//   - keeps an `expires` policy from deleting queues (registry.go, renew.go, stay.go).
//
// Any number of programs may do this at once. Nothing here delivers a message,
// and a parked one is acked only once its copy is confirmed. On a vhost with no
// ladder it makes no queue but the renewers of dead letters.
package upkeep

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"

	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

const (
	// Work that fails is tried again after pauses within these bounds.
	firstPause = 50 * time.Millisecond
	lastPause  = 5 * time.Second
	// levelCheckEvery spaces out the checks of the levels that follow a publish.
	levelCheckEvery = 250 * time.Millisecond
	// Sweeps come between these two intervals, further apart with more objects.
	shortestSweep  = 15 * time.Second
	longestSweep   = time.Minute
	sweepPerObject = 100 * time.Millisecond
)

// Config is what a Keeper, and the ladder above it, need besides a connection.
type Config struct {
	plan.Config
	// WithoutDeclare looks objects up instead of declaring them.
	WithoutDeclare bool
	Logger         watermill.LoggerAdapter
	// OnError is told of failed upkeep. It may be nil.
	OnError func(observe.Error)
}

// Report tells of failed upkeep, unless it was cut short or the connection reports it itself.
func (c Config) Report(ctx context.Context, action, queue string, err error) {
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

// Keeper does the upkeep for the clients of one connection. It owns its goroutines,
// which start when there is first something to keep. It is safe for concurrent use.
type Keeper struct {
	// Declared has what this program has declared, which is what the keeper restores.
	Declared *declare.Cache
	// foreign has the routes of parked messages, which may be other programs'.
	foreign *declare.Cache
	config  Config
	conn    *transport.Conn
	tasks   *background.Group

	started    atomic.Bool // set once the vhost is known to have a ladder
	resumed    sync.Once
	renewing   sync.Once
	usedLevels atomic.Uint32 // a bit for each level that was used since the last check
	wake       chan struct{} // asks for that check
	// forbidden has the names of the dead letters and renewers that this user may not use.
	forbidden sync.Map

	mu sync.Mutex
	// own has the queues that this program uses and that have no consumer.
	own map[string]*ownQueue
}

// New returns a keeper on a publishing connection, which it does not own.
func New(conn *transport.Conn, config Config) *Keeper {
	k := &Keeper{
		config: config, conn: conn, tasks: background.NewGroup(context.Background()),
		wake: make(chan struct{}, 1), own: map[string]*ownQueue{},
	}
	cache := declare.CacheConfig{Prefix: config.Prefix, WithoutDeclare: config.WithoutDeclare, Register: k.Register, Report: config.Report}
	k.Declared = declare.NewCache(cache)
	k.foreign = declare.NewCache(cache)
	return k
}

// Close stops the goroutines and waits for them.
func (k *Keeper) Close() {
	k.tasks.Close()
	k.Declared.ForgetAll(k.conn.Current())
	k.foreign.ForgetAll(k.conn.Current())
}

// start begins the upkeep of a ladder that is known to exist.
func (k *Keeper) start() {
	if k.started.Load() || k.started.Swap(true) {
		return
	}
	k.startRenewing()
	k.tasks.Go(k.restoreForever)
	if !k.config.WithoutDeclare {
		k.tasks.Go(func() { k.persist("mend parked messages", k.config.Prefix.Parked(), k.mendForever) })
		k.tasks.Go(func() { k.persist("read the registry", k.config.Prefix.Registry(), k.serveRegistry) })
	}
}

// persist runs work on one connection after another, until Close.
func (k *Keeper) persist(action, queue string, work func(context.Context, *transport.Link) error) {
	ctx := k.tasks.Context()
	pauses := newPauses()
	for {
		link, err := k.conn.Await(ctx)
		if err != nil {
			return
		}
		began := time.Now()
		if err := work(ctx, link); !errors.Is(err, transport.ErrCancelled) {
			k.config.Report(ctx, action, queue, err)
		}
		if time.Since(began) > lastPause {
			pauses.Reset()
		}
		transport.Sleep(ctx, pauses.NextBackOff())
	}
}

func newPauses() *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: firstPause, Multiplier: 2, MaxInterval: lastPause}
}

// sweepPause is the time between two passes over this many objects.
func (k *Keeper) sweepPause(objects int) time.Duration {
	return interval.Of(k.config.Prefix, min(max(time.Duration(objects)*sweepPerObject, shortestSweep), longestSweep))
}

// NoteUse has the keeper check the levels of routes that messages have just taken.
func (k *Keeper) NoteUse(routes []plan.Route) {
	var levels uint32
	for i := range routes {
		for _, hop := range routes[i].Hops() {
			levels |= 1 << hop.From
		}
	}
	k.usedLevels.Or(levels)
	k.start()
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

// restoreForever finds what is missing by looking, since not every loss parks a
// message: a rung whose level is gone holds its messages instead.
func (k *Keeper) restoreForever() {
	ctx := k.tasks.Context()
	sweep := time.NewTimer(k.sweepPause(0))
	defer sweep.Stop()
	for {
		work := k.checkLevels
		select {
		case <-ctx.Done():
			return
		case <-k.wake:
		case <-sweep.C:
			sweep.Reset(k.sweepPause(len(k.Declared.Used())))
			work = k.restore
		}
		link, err := k.conn.Await(ctx)
		if err != nil {
			return
		}
		k.config.Report(ctx, "keep the ladder's queues and exchanges up", "", work(ctx, link))
		transport.Sleep(ctx, levelCheckEvery)
	}
}

func (k *Keeper) checkLevels(ctx context.Context, link *transport.Link) error {
	levels := k.usedLevels.Swap(0)
	for level := plan.Start; levels>>level != 0; level++ {
		if levels>>level&1 == 0 {
			continue
		}
		err := declare.Verify(ctx, link, k.config.Prefix.LevelExchange(level))
		if errors.Is(err, transport.ErrMissing) && !k.config.WithoutDeclare {
			return k.restore(ctx, link)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// restore leaves dead letters and native lanes deleted until they are next needed. Nothing is on its way to those.
func (k *Keeper) restore(ctx context.Context, link *transport.Link) error {
	k.Declared.RecheckLeaders(ctx, link)
	objects := slices.DeleteFunc(k.Declared.Used(), func(o plan.Object) bool { return plan.IsDead(o.Name) || plan.IsNativeLane(o.Name) })
	return k.Declared.Restore(ctx, link, objects)
}
