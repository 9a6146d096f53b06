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
// So a reader keeps a mark on the broker until it has seen them again, and while
// the mark stands nobody takes what is in sight for all.

// errHidden is letters that were put back, and have not come into sight again.
var errHidden = errors.New("letters that were read have not come back")

func hiddenIn(queue string) error {
	return fmt.Errorf("%w: %w to %s; if a policy sets delayed-retry-type there, keep its pattern off names that end in .dead, "+
		"and run `millpond repair` once its delay is over", letters.ErrBusy, errHidden, plan.Quote(queue))
}

func (s Store) usesMarks(link *transport.Link) bool { return !s.WithoutDeclare && link.AtLeast(4, 3) }

// mark marks a queue of dead letters for as long as the queue holder exists.
func (s Store) mark(ctx context.Context, link *transport.Link, queue, holder string) error {
	if !s.usesMarks(link) {
		return nil
	}
	err := declare.Unsaved(ctx, link, s.Prefix.HiddenObjects(queue, holder)...)
	if code := transport.Code(err); code == amqp091.NotFound || code == amqp091.AccessRefused {
		_, err = s.keepsMark(ctx, link, queue) // With no holder, or no permission, it could not be bound.
	}
	return err
}

// look inspects a queue, and tells whether it is marked though it has no consumer.
func (s Store) look(ctx context.Context, link *transport.Link, queue string) (state amqp091.Queue, marked bool, err error) {
	state, err = inspect(ctx, link, queue)
	if err != nil || state.Consumers > 0 || !s.usesMarks(link) {
		return state, false, err
	}
	err = declare.Verify(ctx, link, plan.Object{Kind: plan.Exchange, Name: s.Prefix.Hidden(queue), Type: "direct"})
	if err == nil {
		return state, true, nil
	}
	if err := unlessDenied(err); err != nil {
		return state, false, err
	}
	// The mark may have gone just now, so only a count from after it is whole.
	state, err = inspect(ctx, link, queue)
	return state, false, err
}

// keepsMark deletes a mark that was never bound, and tells whether one is left. It
// deletes on a spare connection, since RabbitMQ 4.3 closes that of a client which
// deletes an exchange at the same moment as another.
func (s Store) keepsMark(ctx context.Context, link *transport.Link, queue string) (bool, error) {
	mark := plan.Object{Kind: plan.Exchange, Name: s.Prefix.Hidden(queue), Type: "direct"}
	_ = s.Conn.Spare(ctx, func(spare *transport.Link) error { // The look-up gives the outcome.
		return spare.Request(ctx, func(ch *amqp091.Channel) error { return ch.ExchangeDelete(mark.Name, true, false) })
	})
	err := declare.Verify(ctx, link, mark)
	return err == nil, unlessDenied(err)
}

// unlessDenied lets a user who may not declare read without marks, as without the lock.
func unlessDenied(err error) error {
	if transport.Code(err) == amqp091.AccessRefused || errors.Is(err, transport.ErrMissing) {
		return nil
	}
	return err
}
