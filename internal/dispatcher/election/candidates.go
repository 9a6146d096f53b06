// Package election stands a client for the job of dispatcher, and gives package
// dispatcher its way to RabbitMQ.
//
// To stand is to consume an inbox. That has a single active consumer, so the
// broker delivers to one candidate at a time, and the first delivery starts a
// term. All of a term's work goes over the link on which it stood, so a dispatcher
// that has lost that link can do nothing more. Where channels are few, its consumers
// may be on an extra connection of that link, whose loss ends the term too.
//
// Read candidates.go and candidate.go first. broker.go, offer.go and copies.go implement
// [dispatcher.Broker]. buffer.go and rescue.go run beside each term.
package election

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"golang.org/x/sync/semaphore"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dispatcher"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

const (
	// closeGrace is how long Close lets a dispatcher finish its batch. What it
	// leaves is done again by its successor.
	closeGrace = 2 * time.Second
	// maxCandidates bounds a client's channels and goroutines.
	maxCandidates = 1500
)

// Config is what Candidates need.
type Config struct {
	// Ladder is where the messages wait. It must round as one with no options does, so
	// that it does not matter who is elected.
	Ladder *ladder.Ladder
	// CopyBytes is the memory for copies of payloads. Zero is machine.DefaultCopyBytes.
	CopyBytes int
	// CloseGrace raises the time that Close allows, for a client that expects no successor.
	CloseGrace time.Duration
	Logger     watermill.LoggerAdapter
	Hooks      observe.Hooks
	// WithEvents says that someone listens to Hooks.Keyed.
	WithEvents bool
}

// timeToClose is how long Close waits for the terms before it cuts them off.
func (c Config) timeToClose() time.Duration { return max(closeGrace, c.CloseGrace) }

// Provide declares objects, or looks them up if the client may not declare.
func (c Config) Provide(ctx context.Context, link *transport.Link, objects ...plan.Object) error {
	if c.Ladder.MayDeclare() {
		return declare.Objects(ctx, link, c.Ladder.Prefix, objects...)
	}
	for _, o := range objects {
		if err := declare.Verify(ctx, link, o); err != nil {
			return err
		}
	}
	return nil
}

// Report tells of a failure that no caller waits for.
func (c Config) Report(queue string, err error) {
	c.Logger.Error("Fault in dispatching keyed messages", err, watermill.LogFields{"queue": queue})
	c.Hooks.Error(observe.Error{Operation: observe.Dispatching, Queue: queue, Err: err})
}

// Inbox is what a candidate shares with its client's callers.
type Inbox interface {
	// Provide makes sure of the inbox and its index, and Forget makes it do so again.
	Provide(ctx context.Context, link *transport.Link) error
	Forget()
	// Probe sends a message that dispatchers ignore, and tells whether it reached the inbox.
	Probe(ctx context.Context, link *transport.Link) (bool, error)
}

// Candidates is one client's candidates, one for each inbox, with what their terms share.
// It owns their goroutines, and is safe for concurrent use.
type Candidates struct {
	config Config
	// name tells operators which process this is.
	name string
	// deliver hands an answer to a caller in this client, and tells whether there was one.
	deliver func(keyed.Answer) bool

	memory *machine.Memory
	// buffered counts the bytes of the inboxes' messages that wait in memory for their terms.
	buffered atomic.Int64
	// These bound the channels on which the terms offer messages: see offer.go.
	usualOffers, riskyOffers *semaphore.Weighted
	rescuer                  rescuer

	// workers' context ends when Close begins. terms ends after Close's grace, when dispatchers must
	// abandon their work in hand.
	workers  *background.Group
	terms    context.Context
	endTerms context.CancelCauseFunc

	mu       sync.Mutex
	standing map[plan.Inbox]*candidate
}

// New returns Candidates that stand for nothing yet.
func New(config Config, deliver func(keyed.Answer) bool) *Candidates {
	host, _ := os.Hostname()
	terms, endTerms := context.WithCancelCause(context.Background())
	return &Candidates{
		config: config, name: fmt.Sprintf("%s, process %d", host, os.Getpid()), deliver: deliver,
		memory: machine.NewMemory(cmp.Or(config.CopyBytes, machine.DefaultCopyBytes)), rescuer: rescuer{lock: transport.NewLock()},
		usualOffers: semaphore.NewWeighted(usualChannels), riskyOffers: semaphore.NewWeighted(riskyChannels),
		workers: background.NewGroup(context.Background()), terms: terms, endTerms: endTerms, standing: map[plan.Inbox]*candidate{},
	}
}

// Stand starts a candidate for an inbox, unless it has one. sample is one of its
// destinations, by which the candidate checks its permission, or zero.
func (all *Candidates) Stand(name plan.Inbox, sample plan.Destination, inbox Inbox) error {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.standing[name] != nil {
		return nil
	}
	if len(all.standing) >= maxCandidates {
		return fmt.Errorf("%w: one client can dispatch for %d exchanges or queues: use fewer, with ids in routing keys, or use WithoutDispatching",
			plan.ErrTooManyDestinations, maxCandidates)
	}
	c := &candidate{all: all, name: name, sample: sample, inbox: inbox, limits: dispatcher.NewLimits()}
	c.tried, c.markTried = context.WithCancel(all.workers.Context())
	all.standing[name] = c
	all.workers.Go(c.run)
	return nil
}

// AwaitChannel fails if the inbox's candidate cannot stand because the broker has no
// channel for it. Its messages would then be stored, and perhaps never dispatched.
func (all *Candidates) AwaitChannel(ctx context.Context, name plan.Inbox) error {
	all.mu.Lock()
	c := all.standing[name]
	all.mu.Unlock()
	if c == nil {
		return nil
	}
	select {
	case <-c.tried.Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := c.noChannel.Load(); err != nil {
		return fmt.Errorf("cannot dispatch for %s (if other programs do, use WithoutDispatching): %w", plan.Quote(name.Name()), *err)
	}
	return nil
}

// Close resigns from every inbox, and waits for the candidates.
func (all *Candidates) Close() {
	cutOff := time.AfterFunc(all.config.timeToClose(), func() { all.endTerms(transport.ErrClosed) })
	all.workers.Close()
	cutOff.Stop()
	all.endTerms(transport.ErrClosed)
}
