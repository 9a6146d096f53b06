package upkeep

import (
	"context"
	"errors"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// A queue is renewed by a consumer that has no credit. Each that comes and goes adds to a
// quorum queue's log, which before RabbitMQ 4.3 is not cut while an older message waits. So on
// a queue with messages the consumer stays. This file keeps it out of the way of real consumers.

// renew counts as a use of a queue.
func (k *Keeper) renew(ctx context.Context, link *transport.Link, queue string) error {
	inboxes := plan.Inbox{Prefix: k.config.Prefix} // With no label, its names start those of every inbox.
	if queue == k.config.Prefix.Probe() {
		return nil // It always has messages, and is made again if it expires.
	}
	if k.conn.Ready() != nil {
		return link.Renew(ctx, visitTo(link, queue)) // During an alarm only the side connection is heard.
	}
	state, err := link.Inspect(ctx, queue)
	switch {
	case transport.Code(err) == amqp091.NotFound:
		return errors.Join(err, k.leave(ctx, link, queue))
	case err != nil:
		return link.Renew(ctx, visitTo(link, queue))
	case plan.IsDead(queue):
		return k.renewDeadLetters(ctx, link, state)
	case strings.HasPrefix(queue, inboxes.Name()), strings.HasPrefix(queue, inboxes.Index()):
		return renewUnserved(ctx, link, state)
	case state.Messages > 0 && (plan.IsHop(queue) || strings.HasPrefix(queue, inboxes.Copies())):
		// Another program's consumer is not relied on. If its node is lost it is still counted, but renews nothing.
		return stayOn(ctx, link, queue)
	}
	return errors.Join(link.Leave(ctx, queue), link.Renew(ctx, visitTo(link, queue)))
}

func visitTo(link *transport.Link, queue string) transport.Renewal {
	return transport.Renewal{Queue: queue, Patience: min(link.Timeout(), declare.LeaderPatience)}
}

func stayOn(ctx context.Context, link *transport.Link, queue string) error {
	renewal := visitTo(link, queue)
	renewal.Stay = true
	return link.Renew(ctx, renewal)
}

// leave ends this program's stay on a queue of any kind.
func (k *Keeper) leave(ctx context.Context, link *transport.Link, queue string) error {
	return link.Leave(ctx, k.config.Prefix.Renewers(queue).Name, queue)
}

// renewDeadLetters stays where it may declare the queue's renewers, and otherwise comes and goes.
func (k *Keeper) renewDeadLetters(ctx context.Context, link *transport.Link, state amqp091.Queue) error {
	queue := state.Name
	renewers := k.config.Prefix.Renewers(queue)
	switch {
	case state.Messages == 0:
		// Even with no consumer: if the queue was deleted and made again, ours is still among its renewers.
		if err := k.leave(ctx, link, queue); err != nil || state.Consumers > 0 {
			return err
		}
		return link.RenewEmpty(ctx, queue)
	case !link.AtLeast(4, 3) && !k.config.WithoutDeclare && !k.isForbidden(renewers.Name):
		err := k.joinRenewers(ctx, link, state, renewers)
		if err == nil {
			return nil
		}
		if code := transport.Code(err); code == amqp091.AccessRefused || code == amqp091.PreconditionFailed {
			k.forbid(renewers.Name) // No permission, or the vhost's limit on queues.
		}
		if err := k.leave(ctx, link, queue); err != nil {
			return err
		}
	case state.Consumers > 0:
		return nil
	}
	renewal := visitTo(link, queue)
	renewal.KeepOpen = 2 * longestSweep // Every subscriber does this, and each new connection is a line in the broker's log.
	return link.Renew(ctx, renewal)
}

// joinRenewers stays on dead letters and on their renewers, by which readers tell this consumer
// from one that may hold letters. It joins those last and leaves them first, so that they never excuse too many.
func (k *Keeper) joinRenewers(ctx context.Context, link *transport.Link, dead amqp091.Queue, renewers plan.Object) error {
	if err := declare.Unsaved(ctx, link, renewers); err != nil {
		return err
	}
	renewing, err := link.Inspect(ctx, renewers.Name)
	switch {
	case err != nil:
	case dead.Consumers > 0 && renewing.Consumers == 0:
		// That is a reader, or else our own consumer, whose renewers were deleted.
		return k.leave(ctx, link, dead.Name)
	case dead.Consumers > renewing.Consumers:
		return nil // A reader is at work, which renews the queue.
	case renewing.Consumers == 0:
		err = declare.Save(ctx, link, k.config.Prefix)
	}
	if err != nil {
		return err
	}
	if err := stayOn(ctx, link, dead.Name); err != nil {
		return err
	}
	return stayOn(ctx, link, renewers.Name)
}

// renewUnserved renews an inbox or an index, unless a dispatcher does. Its consumer may stay only
// where it yields to a dispatcher: RabbitMQ 3 would keep it active, whatever its priority.
func renewUnserved(ctx context.Context, link *transport.Link, state amqp091.Queue) error {
	if state.Messages > 0 && link.AtLeast(4, 0) && !link.AtLeast(4, 3) {
		return stayOn(ctx, link, state.Name)
	}
	if err := link.Leave(ctx, state.Name); err != nil || state.Consumers > 0 {
		return err
	}
	return link.Renew(ctx, visitTo(link, state.Name))
}
