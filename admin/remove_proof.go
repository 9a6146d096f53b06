package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	samplePoll = 500 * time.Millisecond
	// sampleTimeout allows for a broker that collects statistics every minute.
	sampleTimeout = 3 * time.Minute
	// The first sample that arrives may have been taken before we began to wait.
	freshSamples = 2
)

// previewEmpty is a dry run. It waits only for queues that have no statistics at all.
func (r *removal) previewEmpty(ctx context.Context, queues []*queueInfo) error {
	now, err := r.resurvey(ctx, queues, 0)
	if err != nil {
		return err
	}
	return r.deleteQueues(ctx, r.keepOccupied(queues, now, false))
}

// deleteEmpty deletes the queues that hold nothing, and leaves the others working.
func (r *removal) deleteEmpty(ctx context.Context, queues []*queueInfo) error {
	// Only ready messages are counted live. They spare the wait for the other counts.
	hasReady := func(q *queueInfo) bool { return q.MessagesReady > 0 && !r.found.isBookkeeping(q.Name) }
	for _, q := range queues {
		if hasReady(q) {
			r.keep(q.Name, q.allMessages())
		}
	}
	queues = slices.DeleteFunc(queues, hasReady)
	if len(queues) == 0 || r.keepsLadder() {
		return nil
	}
	err := r.deleteProvenEmpty(ctx, queues)
	err = errors.Join(err, r.rebind(context.WithoutCancel(ctx)))
	if err != nil || len(r.result.Kept) == 0 {
		return err
	}
	// What was parked while the kept queues were unbound goes on its way.
	now, err := r.client.survey(ctx)
	if err != nil {
		return err
	}
	return r.client.mend(ctx, now, &Repaired{})
}

// deleteProvenEmpty deletes the queues that are certain to be empty. Only the
// statistics show held messages, and they lag. So it unbinds the queues, and waits
// for statistics taken since. A message that comes meanwhile is parked, where it is safe.
func (r *removal) deleteProvenEmpty(ctx context.Context, queues []*queueInfo) error {
	hops := slices.DeleteFunc(slices.Clone(queues), func(q *queueInfo) bool { return !plan.IsHop(q.Name) })
	for i, q := range hops {
		progress.Report(ctx, "unbinding", i, len(hops))
		if err := r.unbind(ctx, q.Name); err != nil {
			return err
		}
	}
	now, err := r.resurvey(ctx, queues, freshSamples)
	if err != nil {
		return err
	}
	queues = r.keepOccupied(queues, now, true)

	// The rest go last, once no rung or lane can lead to them.
	hops = slices.DeleteFunc(slices.Clone(queues), func(q *queueInfo) bool { return !plan.IsHop(q.Name) })
	rest := slices.DeleteFunc(queues, func(q *queueInfo) bool { return plan.IsHop(q.Name) || r.found.isBookkeeping(q.Name) })
	for i, q := range slices.Concat(hops, rest) {
		progress.Report(ctx, "deleting", i, len(hops)+len(rest))
		if err := r.deleteIfStillEmpty(ctx, q.Name); err != nil {
			return err
		}
	}
	if r.params.Prune || len(r.result.Kept) > 0 {
		return nil
	}
	return r.deleteQueues(ctx, slices.DeleteFunc(r.candidates(), func(q *queueInfo) bool { return !r.found.isBookkeeping(q.Name) }))
}

// deleteIfStillEmpty checks a queue once more, since the deletions before this one took time.
func (r *removal) deleteIfStillEmpty(ctx context.Context, queue string) error {
	if !plan.IsHop(queue) {
		if len(r.result.Kept) > 0 {
			return nil
		}
		if err := r.unbind(ctx, queue); err != nil {
			return err
		}
	}
	if plan.IsNativeLane(queue) {
		// It always looks empty, but only a publisher that has bound it again can have added to it.
		if bound, err := r.isBound(ctx, queue); bound || err != nil {
			r.keep(queue, 0)
			return err
		}
	}
	switch n, err := r.found.link.Depth(ctx, queue); {
	case errors.Is(err, transport.ErrMissing):
		return nil
	case err != nil:
		return err
	case n > 0:
		r.keep(queue, n)
		return nil
	}
	return r.delete(ctx, plan.Object{Kind: plan.Queue, Name: queue})
}

func (r *removal) isBound(ctx context.Context, queue string) (bool, error) {
	var bindings []rabbithole.BindingInfo
	api := r.client.api
	err := api.request(ctx, http.MethodGet, "queues/"+url.PathEscape(api.vhost)+"/"+url.PathEscape(queue)+"/bindings", nil, &bindings)
	return slices.ContainsFunc(bindings, func(b rabbithole.BindingInfo) bool {
		return b.Source != "" && r.found.bringsMessages(plan.Object{Source: b.Source})
	}), err
}

// unbind cuts the bindings by which messages reach a queue.
func (r *removal) unbind(ctx context.Context, queue string) error {
	for _, b := range r.found.bindings {
		if b.Name != queue || !r.found.bringsMessages(b) {
			continue
		}
		r.cut = append(r.cut, b)
		// Were this abandoned, it could reach the broker after the binding is restored.
		err := r.found.link.Request(context.WithoutCancel(ctx), func(ch *amqp091.Channel) error {
			return ch.QueueUnbind(b.Name, b.Key, b.Source, b.Arguments)
		})
		if err != nil {
			return fmt.Errorf("remove %s: %w", b, err)
		}
	}
	return context.Cause(ctx)
}

// rebind restores the bindings that were cut from the queues that stay.
func (r *removal) rebind(ctx context.Context) error {
	for _, b := range r.cut {
		if slices.Contains(r.result.Deleted, Object{Kind: string(plan.Queue), Name: b.Name}) {
			continue
		}
		link, err := r.client.link(ctx)
		if err == nil {
			err = declare.Unsaved(ctx, link, b)
		}
		if err != nil && transport.Code(err) != amqp091.NotFound {
			return fmt.Errorf("restore bindings, which `millpond repair` can finish: %w", err)
		}
	}
	return nil
}

// resurvey reads the vhost again, once each queue has statistics and has had that many new samples.
func (r *removal) resurvey(ctx context.Context, queues []*queueInfo, samples int) (*survey, error) {
	awaited := map[string]bool{}
	for _, q := range queues {
		awaited[q.Name] = !r.found.isBookkeeping(q.Name)
	}
	if err := r.client.awaitSamples(ctx, awaited, samples); err != nil {
		return nil, err
	}
	now, err := r.client.survey(ctx)
	if err != nil {
		return nil, err
	}
	return now, now.apiErr
}

// awaitSamples returns once each awaited queue has statistics and has had that many new samples.
func (c *Client) awaitSamples(ctx context.Context, awaited map[string]bool, samples int) error {
	last := map[string]int64{}
	sampled := map[string]int{}
	for deadline := time.Now().Add(sampleTimeout); time.Now().Before(deadline); {
		listed, err := c.api.queues(ctx)
		if err != nil {
			return err
		}
		pending := 0
		for _, q := range listed {
			if before, seen := last[q.Name]; seen && q.Reductions != before && q.hasStatistics() {
				sampled[q.Name]++
			}
			last[q.Name] = q.Reductions
			if awaited[q.Name] && (sampled[q.Name] < samples || !q.hasStatistics()) {
				pending++
			}
		}
		if pending == 0 {
			return nil
		}
		progress.Report(ctx, "waiting for fresh statistics", len(awaited)-pending, len(awaited))
		if !transport.Sleep(ctx, samplePoll) {
			return context.Cause(ctx)
		}
	}
	return fmt.Errorf("cannot tell that the queues are empty: the management API gave no fresh statistics in %s", sampleTimeout)
}
