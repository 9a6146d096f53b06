package transport

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// sideIdle is how long the side connection outlasts a renewal, for those that follow closely.
	sideIdle = 2 * time.Second
	// sideRetry is how long a failure to make the side connection is remembered.
	sideRetry = 10 * time.Second
)

// Renewal is one request of Renew.
type Renewal struct {
	Queue string
	// Patience is how long the queue may be silent.
	Patience time.Duration
	// KeepOpen keeps the side connection open this long, for a caller that will be back.
	KeepOpen time.Duration
	// Stay leaves the consumer attached, until Leave, the end of the link, or the failure of another
	// renewal. While it is attached, a further such request sends nothing.
	Stay bool
}

// Renew counts as a use of a queue, so that an `expires` policy leaves it alone.
// Declaring a quorum queue again does not, and basic.get would take a message out
// of its order. A consumer with no credit does, and gets nothing.
//
// Only a leader can accept a consumer, so a queue that is silent fails
// with ErrNoLeader. The broker may answer such a request much later by closing the
// connection, which is why it goes over a side connection.
func (l *Link) Renew(ctx context.Context, renewal Renewal) error {
	r := l.renewer
	if err := r.lock.Acquire(ctx, l); err != nil {
		return err
	}
	defer r.lock.Release()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.workers.Context(), cancel)()

	if staying, found := r.staying[renewal.Queue]; found && renewal.Stay {
		if staying.alive.Err() == nil {
			return nil
		}
		r.disconnect() // Others may share its fate.
	}
	reused := r.side != nil
	err := r.renew(ctx, l, renewal)
	if reused && err != nil && ctx.Err() == nil && !errors.Is(err, ErrNoLeader) && Code(err) == 0 {
		err = r.renew(ctx, l, renewal) // The connection may have died while idle.
	}
	if err != nil {
		return fmt.Errorf("renew queue %q: %w", renewal.Queue, err)
	}
	return nil
}

// RenewEmpty is Renew for a queue that was just found empty, and needs no side connection.
func (l *Link) RenewEmpty(ctx context.Context, queue string) error {
	return l.Request(ctx, func(ch *amqp091.Channel) error {
		if !l.AtLeast(4, 0) { // There each basic.get that finds nothing stays in the queue's log for good.
			const tag = "millpond-renew"
			if _, err := ch.Consume(queue, tag, false, false, false, false, noCredit); err != nil {
				return err
			}
			return ch.Cancel(tag, false)
		}
		d, found, err := ch.Get(queue, false)
		if err != nil || !found {
			return err
		}
		if err := d.Nack(false, true); err != nil {
			return err
		}
		_, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil) // A request must end with an answer.
		return err
	})
}

// Leave detaches the consumers that stay on these queues, if there are any.
func (l *Link) Leave(ctx context.Context, queues ...string) error {
	r := l.renewer
	if err := r.lock.Acquire(ctx, l); err != nil {
		return err
	}
	defer r.lock.Release()
	ctx, cancel := context.WithTimeout(ctx, sideIdle)
	defer cancel()
	for _, queue := range queues {
		staying, found := r.staying[queue]
		if !found {
			continue
		}
		delete(r.staying, queue)
		if staying.alive.Err() != nil || staying.detach(ctx) != nil {
			r.disconnect()
		}
		r.keepOpen(0)
	}
	return nil
}

// side is a second connection to a link's node. Its consumers have no credit.
type side interface {
	attach(ctx context.Context, queue string) (idleConsumer, error)
	close()
}

// idleConsumer is a consumer with no credit.
type idleConsumer struct {
	// alive ends when the consumer is lost, as when its queue is deleted.
	alive  context.Context
	detach func(context.Context) error
}

// renewer owns a link's side connection, which it makes on first use.
type renewer struct {
	lock *Lock // guards the fields below

	side     side
	idle     *time.Timer // closes side
	idleAt   time.Time
	staying  map[string]idleConsumer // by queue; while there is one, side is not idle
	failure  error                   // of the last dial
	failedAt time.Time
}

func (r *renewer) renew(ctx context.Context, link *Link, renewal Renewal) error {
	if err := r.connect(ctx, link); err != nil {
		return err
	}
	attempt, cancel := context.WithTimeout(ctx, renewal.Patience)
	defer cancel()
	consumer, err := r.side.attach(attempt, renewal.Queue)
	if err == nil && !renewal.Stay {
		err = consumer.detach(attempt)
	}
	if err == nil {
		if renewal.Stay {
			r.staying[renewal.Queue] = consumer
		}
		r.keepOpen(renewal.KeepOpen)
		return nil
	}
	silent := attempt.Err() != nil || errors.Is(err, ErrTimeout)
	r.disconnect()
	if silent && ctx.Err() == nil {
		return fmt.Errorf("%w (%s): %w", ErrTimeout, renewal.Patience, ErrNoLeader)
	}
	return err
}

// keepOpen puts off the close of the side connection.
func (r *renewer) keepOpen(wanted time.Duration) {
	if r.side != nil {
		wait := max(wanted, sideIdle, time.Until(r.idleAt))
		r.idleAt = time.Now().Add(wait)
		r.idle.Reset(wait)
	}
}

func (r *renewer) connect(ctx context.Context, link *Link) error {
	switch {
	case link.workers.Context().Err() != nil:
		return ErrNotConnected
	case r.side != nil:
		return nil
	case time.Since(r.failedAt) < sideRetry:
		return r.failure
	}
	connection, err := link.dialSide(ctx)
	if err != nil {
		if ctx.Err() == nil {
			r.failure = fmt.Errorf("open a second connection: %w", err)
			r.failedAt = time.Now()
			return r.failure
		}
		return err
	}
	r.side = connection
	r.staying = map[string]idleConsumer{}
	r.idle = time.AfterFunc(sideIdle, func() { r.disconnectIfIdle(link) })
	return nil
}

func (r *renewer) disconnect() {
	if r.side != nil {
		r.idle.Stop()
		r.side.close()
		r.side = nil
		r.staying = nil
	}
}

// disconnectIfIdle keeps the side connection only for consumers that stay, and only while the link lasts.
func (r *renewer) disconnectIfIdle(link *Link) {
	_ = r.lock.places.Acquire(context.Background(), 1) // Its holder is bounded by its own patience.
	defer r.lock.Release()
	if len(r.staying) == 0 || link.workers.Context().Err() != nil {
		r.disconnect()
	}
}
