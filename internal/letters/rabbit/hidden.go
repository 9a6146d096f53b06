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
	for {
		err := declare.Unsaved(ctx, link, s.Prefix.HiddenObjects(queue, holder)...)
		if transport.Code(err) != amqp091.NotFound {
			return unlessDenied(err)
		}
		// Either another reader's look deleted the mark before it was bound, or there is no holder.
		if _, err := link.Depth(ctx, holder); err != nil {
			return unlessDenied(err)
		}
	}
}

func (s Store) isMarked(ctx context.Context, link *transport.Link, queue string) (bool, error) {
	if !s.usesMarks(link) {
		return false, nil
	}
	marked, err := declare.InUse(ctx, link, s.Prefix.Hidden(queue))
	return marked, unlessDenied(err)
}

// unlessDenied lets a user who may not declare read without marks, as without the lock.
func unlessDenied(err error) error {
	if transport.Code(err) == amqp091.AccessRefused || errors.Is(err, transport.ErrMissing) {
		return nil
	}
	return err
}
