package admin

import (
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
	// Deleted names queues, exchanges and the shield policy.
	Deleted []string `json:"deleted"`
	Kept    []Kept   `json:"kept"`
	// Unseen says what could not be seen, and why.
	Unseen []string `json:"unseen"`
}

// Kept is a queue that was not deleted.
type Kept struct {
	Queue  string `json:"queue"`
	Reason string `json:"reason"`
}

// Remove deletes the ladder: its rungs, lanes, parked queue, exchanges and
// shield policy. It never touches a program's own queues or any dead letters.
// It returns what it did, also with an error.
//
// Unless forced it deletes no queue that holds a message, and fails with
// [ErrNotEmpty]. A waiting message needs the rest of the ladder, so one such
// queue keeps all of it; a prune judges each lane alone. Proving that queues
// are empty takes the management API and about 15 s.
func (c *Client) Remove(ctx context.Context, params RemoveParams) (Removed, error) {
	r := &removal{Client: c, RemoveParams: params, Removed: Removed{Deleted: []string{}, Kept: []Kept{}, Unseen: []string{}}}
	err := r.run(ctx)
	if err == nil && len(r.Kept) > 0 {
		err = ErrNotEmpty
	}
	if err != nil {
		err = fmt.Errorf("remove: %w", err)
	}
	return r.Removed, err
}

type removal struct {
	*Client
	RemoveParams
	Removed
	found *survey
}

func (r *removal) run(ctx context.Context) (err error) {
	if r.found, err = r.survey(ctx); err != nil {
		return err
	}
	switch _, onPlugin := r.found.exchanges[plugin.Exchange(r.prefix).Name]; {
	case r.found.blind != nil && r.Prune:
		return fmt.Errorf("AMQP cannot list lanes, and %w", r.found.blind)
	case r.found.blind != nil && !r.Force:
		return fmt.Errorf("AMQP cannot tell that a queue is empty, and %w", r.found.blind)
	case onPlugin && !r.Prune && !r.Force:
		return fmt.Errorf("%w: messages may wait unseen in the plugin's exchange %s, which only force deletes", ErrNotEmpty, plan.Quote(plugin.Exchange(r.prefix).Name))
	}
	r.Unseen = r.found.unseen("lanes and the shield policy, which stay")

	queues := r.found.queuesWhere(func(name string) bool { return r.found.owns(name) && !r.prefix.IsUpkeep(name) })
	if r.Prune {
		queues = nil
		for _, l := range r.found.lanes() {
			if r.found.gone(l) {
				queues = append(queues, l.queueInfo)
			}
		}
	}
	if !r.Force {
		queues = r.sift(queues, func(q *queueInfo) string {
			if q.MessagesReady == 0 && !r.DryRun {
				return "" // The other counts may be stale, and the proof reads them afresh.
			}
			return occupied(q)
		})
	}
	if r.Force || r.DryRun || len(queues) == 0 {
		err = r.deleteQueues(ctx, queues)
	} else if err = r.deleteProvenEmpty(ctx, queues); err == nil && len(r.Kept) > 0 {
		// What was parked while the kept queues were unbound goes on its way.
		if r.found, err = r.survey(ctx); err == nil {
			err = r.mend(ctx, r.found, &Repaired{})
		}
	}
	if err != nil || r.Prune || len(r.Kept) > 0 {
		return err
	}
	return r.deleteShared(ctx)
}

// occupied says why a queue must stay, or "".
func occupied(q *queueInfo) string {
	if n := max(q.Messages, q.MessagesReady+q.MessagesUnacknowledged+q.Held); n > 0 {
		return "it holds " + wording.Counted(n, "message")
	}
	return ""
}

// sift keeps the queues for which there is a reason, and returns those that may still go.
func (r *removal) sift(queues []*queueInfo, reason func(*queueInfo) string) []*queueInfo {
	var free []*queueInfo
	for _, q := range queues {
		if why := reason(q); why != "" {
			r.Kept = append(r.Kept, Kept{Queue: q.Name, Reason: why})
		} else {
			free = append(free, q)
		}
	}
	if len(r.Kept) > 0 && !r.Prune {
		return nil
	}
	return free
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
	if err := r.deleteQueues(ctx, r.found.queuesWhere(r.prefix.IsUpkeep)); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.found.exchanges)) {
		if r.found.owns(name) {
			if err := r.delete(ctx, r.found.exchanges[name]); err != nil {
				return err
			}
		}
	}
	shield := r.prefix.Shield(r.api.vhost).Name
	shielded := r.found.blind == nil && slices.ContainsFunc(r.api.policies(ctx).all, func(p policy) bool { return p.Name == shield })
	if !shielded {
		return nil
	}
	if !r.DryRun {
		if err := r.api.deletePolicy(ctx, shield); err != nil {
			return err
		}
	}
	r.Deleted = append(r.Deleted, "policy "+plan.Quote(shield))
	return nil
}

func (r *removal) delete(ctx context.Context, o plan.Object) error {
	if !r.DryRun {
		err := r.found.link.Do(ctx, func(ch *amqp091.Channel) (err error) {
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
	r.Deleted = append(r.Deleted, o.String())
	return nil
}
