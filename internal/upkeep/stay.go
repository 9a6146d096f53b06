package upkeep

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// A queue is renewed by a consumer that has no credit. Each that comes and goes adds to a
// quorum queue's log, which before RabbitMQ 4.3 is not cut while an older message waits. So on
// a queue with messages the consumer stays. This file keeps it out of the way of real consumers.

// longestInboxStay bounds the wait of a candidate on RabbitMQ 3 whose probes do not show,
// because a policy's length limit makes the inbox refuse them.
const longestInboxStay = time.Hour

// unserved is an inbox or an index that had messages and no dispatcher at its last renewal.
type unserved struct {
	messages int
	// stayingSince is when this program's consumer began to stay, or zero.
	stayingSince time.Time
}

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
		return k.renewUnserved(ctx, link, state)
	}
	// Another program's consumer is not relied on. If its node is lost it is still counted, but renews nothing.
	renewal := visitTo(link, queue)
	renewal.Stay = state.Messages > 0 && (plan.IsHop(queue) || strings.HasPrefix(queue, inboxes.Copies()))
	return link.Renew(ctx, renewal)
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
	k.mu.Lock()
	delete(k.unserved, queue)
	k.mu.Unlock()
	return link.Leave(ctx, k.config.Prefix.Renewers(queue).Name, queue)
}

// renewDeadLetters stays where it may declare the queue's renewers, and otherwise comes and goes.
func (k *Keeper) renewDeadLetters(ctx context.Context, link *transport.Link, state amqp091.Queue) error {
	queue := state.Name
	renewers := k.config.Prefix.Renewers(queue)
	switch {
	case state.Messages == 0 && state.Consumers == 0:
		return renewEmpty(ctx, link, queue)
	case state.Messages == 0:
		return k.leave(ctx, link, queue)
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
	if link.AtLeast(4, 0) {
		// Every subscriber does this, and each new connection is a line in the broker's log.
		renewal.KeepOpen = 2 * longestSweep
	}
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

// renewEmpty spares the side connection: a basic.get counts as a use, and takes nothing from an empty queue.
func renewEmpty(ctx context.Context, link *transport.Link, queue string) error {
	return link.Request(ctx, func(ch *amqp091.Channel) error {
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

// renewUnserved renews an inbox or an index, unless a dispatcher does. It stays once the queue has
// not changed from one renewal to the next, and until it does. A lost consumer is not counted here.
func (k *Keeper) renewUnserved(ctx context.Context, link *transport.Link, state amqp091.Queue) error {
	queue := state.Name
	k.mu.Lock()
	last := k.unserved[queue]
	k.mu.Unlock()
	unchanged := state.Messages > 0 && state.Messages == last.messages
	var err error
	switch {
	case last.stayingSince.IsZero() && state.Consumers > 0, !last.stayingSince.IsZero() && !unchanged:
		return k.leave(ctx, link, queue)
	case unchanged && !link.AtLeast(4, 3):
		err = stayOn(ctx, link, queue)
		last.stayingSince = cmp.Or(last.stayingSince, time.Now())
	default:
		err = link.Renew(ctx, visitTo(link, queue))
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unserved[queue] = unserved{messages: state.Messages, stayingSince: last.stayingSince}
	return err
}

// yieldToDispatchers leaves each inbox or index that has changed. On RabbitMQ 3 the consumer that
// stays is their single active one whatever its priority, and those that wait are not counted.
// But a candidate sends the inbox a probe, and a new dispatcher sends the index a marker.
func (k *Keeper) yieldToDispatchers(ctx context.Context) {
	link := k.conn.Current()
	if link == nil || link.AtLeast(4, 0) {
		return
	}
	k.mu.Lock()
	queues := maps.Clone(k.unserved)
	k.mu.Unlock()
	for queue, last := range queues {
		if last.stayingSince.IsZero() {
			continue
		}
		_, isInbox := k.config.Prefix.ParseInbox(queue)
		state, _ := link.Inspect(ctx, queue) // A failure looks like a change.
		if state.Messages != last.messages || isInbox && time.Since(last.stayingSince) > longestInboxStay {
			_ = k.leave(ctx, link, queue) // It fails only if the link or the keeper ends, and the consumer with it.
		}
	}
}
