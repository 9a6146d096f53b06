package rabbit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Store is a letters.Store. It owns no connection for longer than a call.
type Store struct {
	Conn   *transport.Conn
	Prefix plan.Prefix
	// WithoutDeclare keeps the store from declaring anything.
	WithoutDeclare bool
}

var _ letters.Store = Store{}

// Count is how many dead letters a queue has. It waits until nobody holds a letter.
func (s Store) Count(ctx context.Context, queue string) (int, error) {
	link, err := s.Conn.Link(ctx)
	if err != nil {
		return 0, err
	}
	n, err := s.awaitIdle(ctx, s.deadQueue(link, queue), func() (bool, error) { return true, nil })
	if errors.Is(err, transport.ErrMissing) {
		// A queue that has never had a dead letter may have no queue for them.
		_, err = link.Depth(ctx, queue)
		if isExclusive(err) {
			return 0, nil
		}
	}
	return n, err
}

// Read implements letters.Store. It reads on a connection of its own, which
// owns the lock, and whose loss at a consumer timeout harms nobody else.
func (s Store) Read(ctx context.Context, queue string, use func(letters.Reader)) error {
	n, err := s.Count(ctx, queue)
	if err != nil {
		return err
	}
	if n == 0 {
		use(&reader{})
		return nil
	}
	dead := plan.DeadName(queue)
	return s.Conn.Spare(ctx, func(link *transport.Link) error {
		q := s.deadQueue(link, queue)
		n, err := s.awaitIdle(ctx, q, func() (bool, error) { return s.lock(ctx, link, dead) })
		if err != nil {
			return err
		}
		if err := s.setMarker(ctx, link, dead, s.lockName(dead)); err != nil {
			return err
		}
		r := newReader(q, n)
		use(r)
		err = r.putBack()
		if errors.Is(err, errHidden) {
			err = errors.Join(err, s.setMarker(context.WithoutCancel(ctx), link, dead, dead))
		}
		if !s.WithoutDeclare {
			s.unlock(link, dead)
		}
		return err
	})
}

// awaitIdle returns the length of a queue at a moment when it had no consumer
// and lock had returned true. A quorum queue counts as a consumer whoever holds
// one of its messages, so that length leaves nothing out.
func (s Store) awaitIdle(ctx context.Context, q *deadQueue, lock func() (bool, error)) (int, error) {
	pauses := &backoff.ExponentialBackOff{
		InitialInterval: 10 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 1.5, MaxInterval: 200 * time.Millisecond,
	}
	var (
		locked    bool
		consumers int
		giveUp    = time.Now().Add(s.Conn.Timeout())
	)
	for {
		state, marked, err := s.inspectMarked(ctx, q)
		switch {
		case err != nil:
			return 0, err
		case marked:
		case state.Consumers == 0 && locked:
			return state.Messages, nil
		case state.Consumers == 0:
			locked, err = lock()
			if err != nil {
				return 0, err
			}
			if locked {
				continue
			}
		}
		// A reader at work adds a consumer for each page, and later takes each away.
		if state.Consumers != consumers {
			consumers = state.Consumers
			giveUp = time.Now().Add(s.Conn.Timeout())
		}
		if time.Now().After(giveUp) {
			if !marked {
				return 0, errOtherConsumer(q.queue)
			}
			if kept, err := s.removeUnboundMarker(ctx, q.link, q.queue); kept || err != nil {
				return 0, cmp.Or(err, errHiddenIn(q.queue))
			}
			// A reader was killed while it made the marker.
			giveUp = time.Now().Add(s.Conn.Timeout())
		}
		if !transport.Sleep(ctx, pauses.NextBackOff()) {
			return 0, fmt.Errorf("waiting for another reader: %w", context.Cause(ctx))
		}
	}
}

func errOtherConsumer(queue string) error {
	return fmt.Errorf("%w: another reader or a subscriber is consuming %s; try again once it has stopped, "+
		"and check that the prefix is that of your programs", letters.ErrBusy, plan.Quote(queue))
}

// lock keeps two readers from starting at the same instant, which would fail
// both. It is an exclusive queue, so it goes with its connection. A user who
// may not declare one reads without it.
func (s Store) lock(ctx context.Context, link *transport.Link, queue string) (bool, error) {
	if s.WithoutDeclare {
		return true, nil
	}
	err := link.Do(ctx, func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(s.lockName(queue), false, false, true, false, amqp091.Table{plan.ArgQueueType: "classic"})
		return err
	})
	switch transport.Code(err) {
	case amqp091.ResourceLocked:
		return false, nil
	case amqp091.AccessRefused, amqp091.PreconditionFailed: // No permission, or the vhost's limit on queues.
		return true, nil
	}
	return err == nil, err
}

// unlock spares the next reader the wait for the broker to notice the closed connection.
func (s Store) unlock(link *transport.Link, queue string) {
	_ = link.Do(context.Background(), func(ch *amqp091.Channel) error {
		_, err := ch.QueueDelete(s.lockName(queue), false, false, false)
		return err
	})
}

func (s Store) lockName(queue string) string {
	sum := sha256.Sum256([]byte(queue))
	return fmt.Sprintf("%sreader.%x", s.Prefix.Root(), sum[:8])
}

// WayBack implements letters.Store.
func (s Store) WayBack(ctx context.Context, queue string) (plan.Destination, error) {
	link, err := s.Conn.Link(ctx)
	if err != nil {
		return plan.Destination{}, err
	}
	_, err = link.Depth(ctx, queue)
	if isExclusive(err) {
		// No one else may bind an exclusive queue, so only the default exchange reaches it.
		return plan.Destination{Mode: plan.Hold, Key: queue}, nil
	}
	if err != nil {
		return plan.Destination{}, err
	}
	back := plan.Back(queue, false)
	withKey := plan.Destination{Mode: plan.ToQueueWithKey, Key: queue}
	if exchange, _ := s.Prefix.WayBack(withKey); declare.Verify(ctx, link, exchange) == nil {
		back = withKey // As the queue's own retries go.
	}
	if s.WithoutDeclare {
		return back, nil
	}
	exchange, binding := s.Prefix.WayBack(back)
	return back, declare.Unsaved(ctx, link, exchange, binding)
}

func isExclusive(err error) bool { return transport.Code(err) == amqp091.ResourceLocked }
