package rabbit

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// From RabbitMQ 4.3 a delayed-retry policy hides the letters that a reader puts
// back, unless their queue was declared against that. AMQP does not count those.
// So a reader keeps a marker, which is an exchange, on the broker until it has seen
// them again. While the marker is there, nobody mistakes the visible letters for all of them.

// errHidden is letters that were put back, and have not come into sight again.
var errHidden = errors.New("letters that were read have not come back")

func errHiddenIn(queue string) error {
	return fmt.Errorf("%w: %w to %s; if a policy sets delayed-retry-type there, keep its pattern off names that end in .dead, "+
		"and run `millpond repair` once its delay is over", letters.ErrBusy, errHidden, plan.Quote(queue))
}

func (s Store) usesMarkers(link *transport.Link) bool { return !s.WithoutDeclare && link.AtLeast(4, 3) }

func (s Store) marker(queue string) plan.Object { return s.Prefix.HiddenObjects(queue, queue)[0] }

// setMarker marks a queue of dead letters for as long as the queue holder exists.
func (s Store) setMarker(ctx context.Context, link *transport.Link, queue, holder string) error {
	if !s.usesMarkers(link) {
		return nil
	}
	err := declare.Unsaved(ctx, link, s.Prefix.HiddenObjects(queue, holder)...)
	if code := transport.Code(err); code == amqp091.NotFound || code == amqp091.AccessRefused {
		_, err = s.removeUnboundMarker(ctx, link, queue) // With no holder, or no permission, it could not be bound.
	}
	return err
}

// inspectMarked inspects a queue, and tells whether it is marked though it has no consumer.
func (s Store) inspectMarked(ctx context.Context, q *deadQueue) (state amqp091.Queue, marked bool, err error) {
	state, err = q.count(ctx)
	if err != nil || state.Consumers > 0 || !s.usesMarkers(q.link) {
		return state, false, err
	}
	err = declare.Verify(ctx, q.link, s.marker(q.queue))
	if err == nil {
		return state, true, nil
	}
	if err := unlessDenied(err); err != nil {
		return state, false, err
	}
	// The marker may have gone just now, so only a count from after it is whole.
	state, err = q.count(ctx)
	return state, false, err
}

// removeUnboundMarker deletes a marker that was never bound, and tells whether one is left. It
// deletes on a spare connection, since RabbitMQ 4.3 closes that of a client which
// deletes an exchange at the same moment as another.
func (s Store) removeUnboundMarker(ctx context.Context, link *transport.Link, queue string) (bool, error) {
	marker := s.marker(queue)
	_ = s.Conn.Spare(ctx, func(spare *transport.Link) error { // The look-up gives the outcome.
		return spare.Request(ctx, func(ch *amqp091.Channel) error { return ch.ExchangeDelete(marker.Name, true, false) })
	})
	err := declare.Verify(ctx, link, marker)
	return err == nil, unlessDenied(err)
}

// unlessDenied lets a user who may not declare read without markers, as without the lock.
func unlessDenied(err error) error {
	if transport.Code(err) == amqp091.AccessRefused || errors.Is(err, transport.ErrMissing) {
		return nil
	}
	return err
}
