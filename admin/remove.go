package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/wording"
)

// ErrNotEmpty is a removal that left queues in place to keep their messages.
var ErrNotEmpty = errors.New("queues hold messages or are in use")

// RemoveParams says what to remove.
type RemoveParams struct {
	// Prune removes only the lanes whose queue or exchange no longer exists.
	Prune bool
	// Force deletes queues with the messages in them.
	Force bool
	// DryRun changes nothing. It judges by counts that may be 10 s old.
	DryRun bool
}

// Removed is what [Client.Remove] did.
type Removed struct {
	// Deleted has queues, exchanges and the shield policy.
	Deleted []Object `json:"deleted"`
	Kept    []Kept   `json:"kept"`
	// Unseen says what could not be seen, and why.
	Unseen []string `json:"unseen"`
}

// Kept is a queue that was not deleted.
type Kept struct {
	Queue string `json:"queue"`
	// Messages is how many it holds. With none, it was kept because a running program uses it.
	Messages int `json:"messages"`
	// Reason says the same for people.
	Reason string `json:"reason"`
}

// Remove deletes the ladder: its rungs, lanes, inboxes and other queues, its
// exchanges and its shield policy. It never touches a program's own queues or
// any dead letters. It returns what it did, also with an error.
//
// Unless forced it deletes no queue that holds a message, and fails with
// [ErrNotEmpty]. A waiting message needs the rest of the ladder, so one such
// queue keeps all of it; a prune judges each lane alone. Proving that queues
// are empty takes the management API with its metrics, and about 15 s.
func (c *Client) Remove(ctx context.Context, params RemoveParams) (Removed, error) {
	result := Removed{Deleted: []Object{}, Kept: []Kept{}, Unseen: []string{}}
	found, err := c.survey(ctx)
	if err == nil {
		err = (&removal{client: c, params: params, found: found, result: &result}).run(ctx)
	}
	if err == nil && len(result.Kept) > 0 {
		err = ErrNotEmpty
	}
	if err != nil {
		return result, fmt.Errorf("remove: %w", err)
	}
	return result, nil
}

// removal is one call of Remove. It owns the bindings that it cuts, and restores them before it ends.
type removal struct {
	client *Client
	params RemoveParams
	// found is the vhost as it was at the start.
	found  *survey
	result *Removed
	// cut is the bindings that were taken away, and must come back to the queues that stay.
	cut []plan.Object
}

func (r *removal) run(ctx context.Context) error {
	if err := r.checkPossible(); err != nil {
		return err
	}
	r.result.Unseen = r.found.unseen("lanes, inboxes and the shield policy, which stay")
	var err error
	switch queues := r.candidates(); {
	case r.params.Force:
		err = r.deleteQueues(ctx, queues)
	case r.params.DryRun:
		err = r.previewEmpty(ctx, queues)
	default:
		err = r.deleteEmpty(ctx, queues)
	}
	if err != nil || r.params.Prune || len(r.result.Kept) > 0 {
		return err
	}
	return r.deleteShared(ctx)
}

func (r *removal) checkPossible() error {
	delayed := plugin.Exchange(r.found.prefix).Name
	switch _, hasPlugin := r.found.exchanges[delayed]; {
	case r.found.apiErr != nil && r.params.Prune:
		return fmt.Errorf("AMQP cannot list lanes, and %w", r.found.apiErr)
	case r.params.Force:
		return nil
	case r.found.apiErr != nil:
		return fmt.Errorf("AMQP cannot tell that a queue is empty, and %w", r.found.apiErr)
	case r.found.noStatistics && len(r.candidates()) > 0:
		return fmt.Errorf("AMQP cannot tell that a queue is empty, and %w", ErrNoStatistics)
	case hasPlugin && !r.params.Prune:
		return fmt.Errorf("%w: messages may wait unseen in the plugin's exchange %s, which only force deletes", ErrNotEmpty, plan.Quote(delayed))
	}
	return nil
}

// candidates lists the queues to delete. It leaves out exclusive ones, which go with their connections.
func (r *removal) candidates() []*queueInfo {
	if !r.params.Prune {
		return slices.DeleteFunc(r.found.queuesWhere(r.found.owns), func(q *queueInfo) bool { return q.Exclusive })
	}
	var queues []*queueInfo
	for _, l := range r.found.lanes() {
		// Keyed messages that are still on the ladder will bring their inbox back.
		if r.found.gone(l) && !l.toInbox {
			queues = append(queues, l.queueInfo)
		}
	}
	return queues
}

// keepOccupied records the queues that must stay, by the counts of now, and returns
// those that may still go. With unbound set, a binding that has come back shows a program at work.
func (r *removal) keepOccupied(queues []*queueInfo, now *survey, unbound bool) []*queueInfo {
	var free []*queueInfo
	for _, old := range queues {
		q := cmp.Or(now.queues[old.Name], &queueInfo{})
		messages := q.allMessages()
		if r.found.isBookkeeping(q.Name) {
			messages = 0
		}
		if messages > 0 || q.hasReaders() || unbound && plan.IsHop(q.Name) && now.reachable[q.Name] {
			r.keep(q.Name, messages)
		} else {
			free = append(free, old)
		}
	}
	if r.keepsLadder() {
		return nil
	}
	return free
}

// keepsLadder is true once a queue stays whose messages may need any other.
func (r *removal) keepsLadder() bool { return len(r.result.Kept) > 0 && !r.params.Prune }

func (r *removal) keep(queue string, messages int) {
	reason := "a running program uses it"
	if messages > 0 {
		reason = "it holds " + wording.Counted(messages, "message")
	}
	r.result.Kept = append(r.result.Kept, Kept{Queue: queue, Messages: messages, Reason: reason})
}

func (r *removal) deleteQueues(ctx context.Context, queues []*queueInfo) error {
	for i, q := range queues {
		progress.Report(ctx, "deleting", i, len(queues))
		if err := r.delete(ctx, plan.Object{Kind: plan.Queue, Name: q.Name}); err != nil {
			return err
		}
	}
	return nil
}

func (r *removal) deleteShared(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(r.found.exchanges)) {
		if r.found.owns(name) {
			if err := r.delete(ctx, r.found.exchanges[name]); err != nil {
				return err
			}
		}
	}
	api := r.client.api
	shield := r.found.prefix.Shield(api.vhost).Name
	shielded := r.found.apiErr == nil && slices.ContainsFunc(api.policies(ctx).all, func(p policy) bool { return p.Name == shield })
	if !shielded {
		return nil
	}
	if !r.params.DryRun {
		if err := api.deletePolicy(ctx, shield); err != nil {
			return err
		}
	}
	r.result.Deleted = append(r.result.Deleted, Object{Kind: "policy", Name: shield})
	return nil
}

func (r *removal) delete(ctx context.Context, o plan.Object) error {
	if !r.params.DryRun {
		err := r.found.link.Request(ctx, func(ch *amqp091.Channel) (err error) {
			if o.Kind == plan.Exchange {
				return ch.ExchangeDelete(o.Name, false, false)
			}
			// On a quorum queue, if-empty would close the connection.
			_, err = ch.QueueDelete(o.Name, false, false, false)
			return err
		})
		if err != nil {
			return fmt.Errorf("delete %s: %w", o, err)
		}
	}
	r.result.Deleted = append(r.result.Deleted, objectOf(o))
	return nil
}
