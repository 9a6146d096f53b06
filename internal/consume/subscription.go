package consume

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cenkalti/backoff/v5"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/observe"
)

const (
	// Work in hand may go on this long after the subscription's context has
	// ended, as the Router's default CloseTimeout allows, and after Close.
	cancelGrace = 30 * time.Second
	closeGrace  = 3 * time.Second
	// The pause before a subscription is opened again grows within these bounds.
	firstReopenPause = 50 * time.Millisecond
	lastReopenPause  = time.Second
)

// Subscription keeps one queue consumed, from session to session. It owns its
// sessions, and the channel on which the messages come out.
type Subscription struct {
	config Config
	out    chan *message.Message

	// subscriber ends on Close. running ends then too, or with the user's context.
	subscriber context.Context
	running    context.Context
	// patience ends when the grace after running is over.
	patience context.Context
	// draining ends the taking of messages, and leaves handlers alone.
	draining context.Context
	// idle is closed once no message is held and none will be taken.
	idle chan struct{}
	// trouble is why the queue is not being consumed, or nil.
	trouble atomic.Pointer[error]
	// overtime counts the handlers that are at work past the grace.
	overtime atomic.Int32
	// noMovesUntil is a time in Unix nanoseconds.
	noMovesUntil atomic.Int64

	// What one session learns for the next. The running session's lock guards it.
	pace      pace
	takenBack *takenBack
	position  position
	// caution is how many more messages come one at a time, after a suspect.
	caution int
	// troubled is set once a window at the ceiling has proved too large.
	troubled bool
	// quorum is set once the queue is known to be one, which the Config need not say.
	quorum bool
	// amongReturned is true while a quorum queue delivers what it had taken back.
	amongReturned bool
	nacksInARow   int
	lastNack      time.Time
}

// newSubscription returns a subscription and what releases its contexts.
func newSubscription(ctx, subscriber, draining context.Context, config Config) (*Subscription, func()) {
	config.Logger = config.Logger.With(watermill.LogFields{"topic": config.Topic, "queue": config.Back.Key})
	running, stop := context.WithCancel(ctx)
	patience, lose := context.WithCancel(context.Background())
	after := func(grace time.Duration) {
		select {
		case <-time.After(grace):
			lose()
		case <-patience.Done():
		}
	}
	onCancel := context.AfterFunc(running, func() { after(cancelGrace) })
	onClose := context.AfterFunc(subscriber, func() {
		stop()
		after(closeGrace)
	})
	sub := &Subscription{
		config: config, out: make(chan *message.Message), idle: make(chan struct{}),
		subscriber: subscriber, running: running, patience: patience, draining: draining,
		pace: newPace(config.Concurrency, config.Prefetch), takenBack: newTakenBack(),
	}
	return sub, func() {
		onCancel()
		onClose()
		stop()
		lose()
	}
}

// open begins a session.
func (sub *Subscription) open(ctx context.Context, again bool) (*session, error) {
	channel, err := sub.config.Source.Open(ctx, again)
	if err != nil {
		return nil, err
	}
	s := newSession(sub, channel)
	if err := s.consume(ctx, s.wanted()); err != nil {
		s.finish()
		return nil, err
	}
	return s, nil
}

// run goes from session to session until the subscription ends or is drained.
func (sub *Subscription) run(s *session) {
	defer close(sub.idle)
	taking, stop := context.WithCancel(sub.running)
	defer stop()
	defer context.AfterFunc(sub.draining, stop)()

	pauses := backoff.ExponentialBackOff{InitialInterval: firstReopenPause, Multiplier: 2, MaxInterval: lastReopenPause}
	for {
		began := time.Now()
		failed := s.run() != nil
		if time.Since(began) > lastReopenPause {
			pauses.Reset()
		}
		for s = nil; s == nil; failed = true {
			if failed {
				select {
				case <-time.After(pauses.NextBackOff()):
				case <-taking.Done():
				}
			}
			if taking.Err() != nil || sub.draining.Err() != nil {
				return
			}
			var err error
			s, err = sub.open(taking, true)
			if err != nil && taking.Err() == nil {
				sub.interrupt(err)
			}
		}
		sub.trouble.Store(nil)
	}
}

// interrupt notes why the queue is not being consumed.
func (sub *Subscription) interrupt(err error) {
	sub.trouble.Store(&err)
	if sub.running.Err() == nil {
		sub.report(observe.Consuming, "The subscription is interrupted, and will resume", err)
	}
}

func (sub *Subscription) report(operation observe.Operation, text string, err error) {
	sub.config.Logger.Error(text, err, nil)
	sub.config.Hooks.Error(observe.Error{Operation: operation, Topic: sub.config.Topic, Queue: sub.config.Back.Key, Err: err})
}

// ErrInterrupted marks a subscription that is not consuming its queue.
var ErrInterrupted = errors.New("the subscription is interrupted")

func (sub *Subscription) ready() error {
	if err := sub.trouble.Load(); err != nil && sub.running.Err() == nil {
		return fmt.Errorf("topic %s: %w: %w", plan.Quote(sub.config.Topic), ErrInterrupted, *err)
	}
	return nil
}
