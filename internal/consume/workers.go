// Package consume runs subscriptions: it takes deliveries from a queue, hands
// them out as Watermill messages, and settles them.
package consume

import (
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

const (
	// Work in hand may go on this long after the subscription's context has
	// ended, as the Router's default CloseTimeout allows, and after Close.
	cancelGrace, closeGrace = 30 * time.Second, 3 * time.Second
	// readAhead lets the feeder and the workers each run for a while without the other.
	readAhead = 32
	// maxCopies bounds the retries and dead letters that await their confirm.
	maxCopies = 256
)

// Source is where deliveries come from and go back to: a broker's channel, or
// the test kit's memory. When a subscription ends, the source takes back what
// is unsettled. A Release then would come straight back, and count twice.
type Source interface {
	Ack(tag uint64)
	// Reject counts towards a delivery limit.
	Reject(tag uint64, requeue bool)
	// Release puts a message back through no fault of its own.
	Release(tag uint64)
	// Lost is closed once the source has taken its deliveries back.
	Lost() <-chan struct{}
	// Limit says what too many returns do to a message.
	Limit() Limit

	// Reschedule stores a copy that comes back to the same queue after wait.
	Reschedule(ctx context.Context, d amqp091.Delivery, r wire.Record, wait time.Duration) error
	// Bury stores a copy in the queue's dead letters.
	Bury(ctx context.Context, d amqp091.Delivery, death wire.Death) error
}

// Limit holds counts of returns. Zero means that there is none.
type Limit struct {
	// Bury is when a message becomes a dead letter, because the broker is about to drop it.
	Bury int
	// Crashing is when the retry middleware gives a message up.
	Crashing int
}

// Delivery is a message from a Source.
type Delivery struct {
	amqp091.Delivery
	Source Source
}

// Config describes a subscription.
type Config struct {
	Topic, Queue string
	// Back is the mode in which retries return to the queue.
	Back            plan.Mode
	Concurrency     int
	NoRequeueOnNack bool
	Unmarshal       func(amqp091.Delivery) (*message.Message, error)
	// Hooks has no nil field.
	Hooks  observe.Hooks
	Logger watermill.LoggerAdapter
}

// Workers hand out the deliveries of one subscription.
type Workers struct {
	Config
	// Out yields the messages.
	Out chan *message.Message

	in         chan Delivery
	ctx        context.Context // ends the subscription
	subscriber context.Context // ends the wait for acks too
	overdue    context.Context // ends with the grace
	copying    chan struct{}
	copies     sync.WaitGroup
}

// NewWorkers prepares a subscription that lasts until ctx or subscriber ends.
// After ctx, messages in hand may still be acked for a short while.
func NewWorkers(ctx, subscriber context.Context, config Config) *Workers {
	config.Logger = config.Logger.With(watermill.LogFields{"topic": config.Topic, "queue": config.Queue})
	return &Workers{
		Config: config, in: make(chan Delivery, readAhead), Out: make(chan *message.Message),
		ctx: ctx, subscriber: subscriber, copying: make(chan struct{}, maxCopies),
	}
}

// Run hands out what feed sends until its context ends. It returns once every
// message in hand is done with. The caller closes Out.
func (w *Workers) Run(feed func(context.Context, chan<- Delivery)) {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	defer context.AfterFunc(w.subscriber, cancel)()
	overdue, expire := context.WithCancel(context.Background())
	defer expire()
	w.ctx, w.overdue = ctx, overdue

	var workers sync.WaitGroup
	for range w.Concurrency {
		workers.Go(w.work)
	}
	feed(ctx, w.in)
	cancel()
	patience := time.AfterFunc(cancelGrace, expire)
	defer patience.Stop()
	defer context.AfterFunc(w.subscriber, func() { patience.Reset(closeGrace) })()
	workers.Wait()
	w.copies.Wait()
}

func (w *Workers) work() {
	for {
		select {
		case d := <-w.in:
			if w.ctx.Err() == nil && !isClosed(d.Source.Lost()) {
				w.process(d)
			}
		case <-w.ctx.Done():
			return
		}
	}
}
