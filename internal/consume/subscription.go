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

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// The pause before a subscription is opened again grows within these bounds.
const (
	firstReopenPause = 50 * time.Millisecond
	lastReopenPause  = time.Second
)

// ErrInterrupted marks a subscription that is not consuming its queue.
var ErrInterrupted = errors.New("the subscription is interrupted")

// Config describes a subscription.
type Config struct {
	Topic string
	// Back is the queue, as the destination of its own retries. Its Key is the queue's name.
	Back   plan.Destination
	Source Source
	// Backend stores retries and dead letters.
	Backend backend.Backend
	// Dispatchers is told of the messages that take turns.
	Dispatchers Dispatchers

	Concurrency int
	// Prefetch is the ceiling of the window. Zero means that the user set none.
	Prefetch        int
	NoRequeueOnNack bool
	Unmarshal       wire.Unmarshal

	// Broker tells which publishers are on the same broker: see [AwaitHandlers].
	Broker string
	// Hooks has no nil field.
	Hooks  observe.Hooks
	Logger watermill.LoggerAdapter
}

// subscription keeps one queue consumed, from session to session. It owns its
// sessions, and the channel on which the messages come out.
type subscription struct {
	config Config
	group  *Group
	// ctx ends with the caller's context, or when the subscriber closes.
	ctx context.Context
	out chan *message.Message
	// handles has a place for each worker, with the handle of the message that it has handed out, or nil.
	handles []atomic.Pointer[attempt.Handle]
	// idle is closed once no message is held and none will be taken.
	idle chan struct{}
	// interruption is why the queue is not being consumed, or nil.
	interruption atomic.Pointer[error]
	// overtime counts the handlers that are still at work when their time is up: see [job.awaitHandler].
	overtime atomic.Int32
	// noMovesUntil is set, in Unix nanoseconds, when a move has failed.
	noMovesUntil atomic.Int64
	learned      learned
}

// learned is what one session passes on to the next. The running session's lock guards it.
type learned struct {
	pace      pace
	takenBack takenBack
	position  position
	nacks     nackRun
	// queueType is the Traits', or else what the deliveries have shown.
	queueType QueueType
	// oneAtATime is for how many more messages the window stays at 1, after a suspect.
	oneAtATime int
	// ceilingTooLarge is set once messages have had to be given back.
	ceilingTooLarge bool
	// redelivering is true while a quorum queue is redelivering returned messages, which it does
	// before any new one.
	redelivering bool
}

func newSubscription(ctx context.Context, group *Group, config Config) *subscription {
	config.Logger = config.Logger.With(watermill.LogFields{"topic": config.Topic, "queue": config.Back.Key})
	return &subscription{
		config: config, group: group, ctx: ctx, out: make(chan *message.Message), idle: make(chan struct{}),
		handles: make([]atomic.Pointer[attempt.Handle], config.Concurrency),
		learned: learned{pace: newPace(config.Concurrency, config.Prefetch), takenBack: newTakenBack()},
	}
}

// run goes from session to session until the subscription ends or is drained.
func (sub *subscription) run(s *session) {
	defer close(sub.idle)
	wanted, cancel := context.WithCancel(sub.ctx)
	defer cancel()
	defer context.AfterFunc(sub.group.draining, cancel)()

	pauses := backoff.ExponentialBackOff{InitialInterval: firstReopenPause, Multiplier: 2, MaxInterval: lastReopenPause}
	for {
		began := time.Now()
		err := s.run()
		if time.Since(began) > lastReopenPause {
			pauses.Reset()
		}
		for s = nil; s == nil; {
			if err != nil {
				transport.Sleep(wanted, pauses.NextBackOff())
			}
			if wanted.Err() != nil || sub.group.draining.Err() != nil {
				return
			}
			s, err = openSession(wanted, sub)
			if err != nil && wanted.Err() == nil {
				sub.interrupt(err)
			}
		}
		sub.interruption.Store(nil)
	}
}

// interrupt notes why the queue is not being consumed.
func (sub *subscription) interrupt(err error) {
	sub.interruption.Store(&err)
	if sub.ctx.Err() == nil {
		sub.report(observe.Consuming, "The subscription is interrupted, and will resume", err)
	}
}

func (sub *subscription) report(operation observe.Operation, text string, err error) {
	sub.config.Logger.Error(text, err, nil)
	sub.config.Hooks.Error(observe.Error{Operation: operation, Topic: sub.config.Topic, Queue: sub.config.Back.Key, Err: err})
}

func (sub *subscription) ready() error {
	if err := sub.interruption.Load(); err != nil && sub.ctx.Err() == nil {
		return fmt.Errorf("topic %s: %w: %w", plan.Quote(sub.config.Topic), ErrInterrupted, *err)
	}
	return nil
}

func (sub *subscription) inOvertime() bool { return sub.overtime.Load() > 0 }
