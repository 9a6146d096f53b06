package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
)

const (
	samplePoll = 500 * time.Millisecond
	// samplePatience allows for a broker that collects statistics every minute.
	samplePatience = 3 * time.Minute
	// The first sample that arrives may have been taken before we began to wait.
	samplesNeeded = 2
)

// deleteProvenEmpty deletes the queues that are certain to be empty. Only the
// statistics show held messages, and they lag. So it unbinds the queues, waits
// for statistics taken since, and binds again whichever queues stay. A message
// that comes meanwhile is parked, where it is safe.
func (r *removal) deleteProvenEmpty(ctx context.Context, queues []*queueInfo) (err error) {
	parked := r.prefix.Parked()
	var cut []plan.Object
	defer func() { err = errors.Join(err, r.rebind(context.WithoutCancel(ctx), cut)) }()
	for i, b := range r.found.bindings {
		if b.ToExchange || b.Name == parked || !slices.Contains(queues, r.found.queues[b.Name]) {
			continue
		}
		progress.Report(ctx, "unbinding", i, len(r.found.bindings))
		cut = append(cut, b)
		if err := r.unbind(ctx, b); err != nil {
			return err
		}
	}
	if err := r.awaitSamples(ctx, queues); err != nil {
		return err
	}
	now, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if now.blind != nil {
		return now.blind
	}
	queues = r.sift(queues, func(old *queueInfo) string {
		switch q := now.queues[old.Name]; {
		case q == nil:
			return ""
		case occupied(q) != "":
			return occupied(q)
		case q.Name != parked && now.fed[q.Name] || q.Consumers > 0:
			return "a running program uses it"
		}
		return ""
	})

	// The parked queue goes last, once no exchange can lead to it.
	if i := slices.Index(queues, r.found.queues[parked]); i >= 0 {
		queues = append(slices.Delete(queues, i, i+1), r.found.queues[parked])
	}
	for i, q := range queues {
		progress.Report(ctx, "deleting", i, len(queues))
		if err := r.deleteIfStillEmpty(ctx, q.Name, &cut); err != nil {
			return err
		}
	}
	return nil
}

// deleteIfStillEmpty covers the time that the deletions before this one took.
func (r *removal) deleteIfStillEmpty(ctx context.Context, queue string, cut *[]plan.Object) error {
	if queue == r.prefix.Parked() {
		if len(r.Kept) > 0 {
			return nil
		}
		for _, b := range r.found.bindings {
			if b.Name == queue && !b.ToExchange {
				*cut = append(*cut, b)
				if err := r.unbind(ctx, b); err != nil {
					return err
				}
			}
		}
	}
	switch n, err := r.found.link.Depth(ctx, queue); {
	case errors.Is(err, transport.ErrMissing):
		return nil
	case err != nil:
		return err
	case n > 0:
		r.Kept = append(r.Kept, Kept{Queue: queue, Reason: wording.Counted(n, "message") + " arrived just now"})
		return nil
	}
	return r.delete(ctx, plan.Object{Kind: plan.Queue, Name: queue})
}

func (r *removal) unbind(ctx context.Context, b plan.Object) error {
	// Were this abandoned, it could reach the broker after the binding is restored.
	err := r.found.link.Do(context.WithoutCancel(ctx), func(ch *amqp091.Channel) error {
		return ch.QueueUnbind(b.Name, b.Key, b.Source, b.Arguments)
	})
	if err != nil {
		return fmt.Errorf("remove %s: %w", b, err)
	}
	return context.Cause(ctx)
}

func (r *removal) rebind(ctx context.Context, cut []plan.Object) error {
	for _, b := range cut {
		if slices.Contains(r.Deleted, plan.Object{Kind: plan.Queue, Name: b.Name}.String()) {
			continue
		}
		link, err := r.link(ctx)
		if err == nil {
			err = declare.Unsaved(ctx, link, b)
		}
		if err != nil && transport.Code(err) != amqp091.NotFound {
			return fmt.Errorf("restore bindings, which `millpond repair` can finish: %w", err)
		}
	}
	return nil
}

// awaitSamples returns once each queue's statistics are younger than this call.
func (r *removal) awaitSamples(ctx context.Context, queues []*queueInfo) error {
	last, samples := map[string]int64{}, map[string]int{}
	for deadline := time.Now().Add(samplePatience); time.Now().Before(deadline); {
		listed, err := r.api.queues(ctx)
		if err != nil {
			return err
		}
		pending := 0
		for _, q := range listed {
			if before, seen := last[q.Name]; seen && q.Reductions != before && q.Reductions != 0 {
				samples[q.Name]++
			}
			last[q.Name] = q.Reductions
			if samples[q.Name] < samplesNeeded && slices.Contains(queues, r.found.queues[q.Name]) {
				pending++
			}
		}
		if pending == 0 {
			return nil
		}
		progress.Report(ctx, "waiting for fresh statistics", len(queues)-pending, len(queues))
		if !transport.Sleep(ctx, samplePoll) {
			return context.Cause(ctx)
		}
	}
	return fmt.Errorf("cannot tell that the queues are empty: the management API gave no fresh statistics in %s; is its collector off?", samplePatience)
}
