package upkeep

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// ownQueue is a queue that this program uses. It renews the queue itself until
// the registry has it. Dead letters it renews always: a vhost with no delays has
// no registry, and the registry's consumer may not be allowed to read them.
type ownQueue struct {
	listed bool
	due    time.Time // of the next renewal
}

// KeepDeadLetters keeps an `expires` policy from deleting the dead letters of a
// durable queue, for as long as they exist and this user may read them.
func (k *Keeper) KeepDeadLetters(queue string) {
	name := plan.DeadName(queue)
	k.mu.Lock()
	if k.own[name] == nil {
		k.own[name] = &ownQueue{}
	}
	k.mu.Unlock()
	k.startRenewing()
}

// ListDeadLetters is KeepDeadLetters that has other programs keep them too, if the vhost has a ladder.
func (k *Keeper) ListDeadLetters(ctx context.Context, link *transport.Link, queue string) error {
	k.KeepDeadLetters(queue)
	k.mu.Lock()
	own := k.own[plan.DeadName(queue)]
	listed := own != nil && own.listed
	k.mu.Unlock()
	if listed || !k.started.Load() {
		return nil
	}
	return k.Register(ctx, link, plan.DeadName(queue))
}

func (k *Keeper) startRenewing() { k.renewing.Do(func() { k.tasks.Go(k.renewOwnForever) }) }

func (k *Keeper) renewOwnForever() {
	ctx := k.tasks.Context()
	for transport.Sleep(ctx, time.Second) {
		due := k.takeDue()
		if len(due) == 0 {
			continue
		}
		link, err := k.awaitLink(ctx)
		if err != nil {
			return
		}
		gone := k.RenewAll(ctx, link, due)
		k.mu.Lock()
		for _, queue := range gone {
			delete(k.own, queue)
		}
		unlisted := slices.DeleteFunc(due, func(queue string) bool { return k.own[queue] == nil || k.own[queue].listed })
		k.mu.Unlock()
		if len(unlisted) > 0 && k.started.Load() && k.conn.Ready() == nil {
			_ = k.Register(ctx, link, unlisted...) // It has reported a failure.
		}
	}
}

// awaitLink is Conn.Await for a connection that may not have dialled yet, as in a subscriber.
func (k *Keeper) awaitLink(ctx context.Context) (*transport.Link, error) {
	if !k.started.Load() {
		_, _ = k.conn.Link(ctx) // The connection reports its own failures.
	}
	return k.conn.Await(ctx)
}

// takeDue returns the queues that this program must renew now, and sets their next time.
func (k *Keeper) takeDue() (queues []string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := time.Now()
	for name, q := range k.own {
		if (!q.listed || plan.IsDead(name)) && !q.due.After(now) {
			queues = append(queues, name)
			q.due = now.Add(k.sweepPause(len(k.own)))
		}
	}
	return queues
}

// RenewAll keeps queues from expiring, reports a failure, and returns those that no longer exist.
func (k *Keeper) RenewAll(ctx context.Context, link *transport.Link, queues []string) (gone []string) {
	var first error
	for _, queue := range queues {
		if k.isForbidden(queue) {
			continue
		}
		switch err := k.renew(ctx, link, queue); {
		case transport.Code(err) == amqp091.NotFound:
			gone = append(gone, queue)
		case transport.Code(err) == amqp091.AccessRefused && plan.IsDead(queue):
			k.forbid(queue)
		default:
			first = cmp.Or(first, err)
		}
	}
	k.config.Report(ctx, "keep queues from expiring", "", first)
	return gone
}

func (k *Keeper) forbid(queue string) { k.forbidden.Store(queue, true) }

func (k *Keeper) isForbidden(queue string) bool {
	_, found := k.forbidden.Load(queue)
	return found
}
