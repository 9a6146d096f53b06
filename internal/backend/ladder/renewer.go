package ladder

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// serve stands for election, and renews what is listed while it is the active consumer.
func (r *registry) serve(ctx context.Context, link *transport.Link) error {
	if err := r.listOlderRungs(ctx, link); err != nil {
		return err
	}
	if err := r.provide(ctx, link); err != nil {
		return err
	}
	feed, err := consume(ctx, link, r.config.Prefix.Registry())
	if err != nil {
		r.objects.forgetAll()
		return err
	}
	defer feed.close()
	listed := list{}
	r.renewListed(ctx, link, feed, listed)
	if ctx.Err() == nil {
		// The registry may have been deleted, so the next sweep lists all that we know again.
		r.objects.forgetAll()
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, queue := range slices.Concat(listed.queues(), slices.Collect(maps.Keys(r.own))) {
			r.own[queue] = false
		}
	}
	return nil
}

// list is the queues in the registry, and whether each has been seen to exist.
type list map[string]bool

func (l list) queues() []string { return slices.Sorted(maps.Keys(l)) }

// renewListed keeps the registry's messages unacked, so that a successor gets them.
// Each round replaces them with one, long before the consumer timeout.
func (r *registry) renewListed(ctx context.Context, link *transport.Link, feed *feed, listed list) {
	var (
		held  []amqp091.Delivery
		round <-chan time.Time // nil until this consumer is the active one
	)
	for {
		batch, open := feed.gather(ctx, round)
		if !open {
			return
		}
		held = append(held, batch...)
		for _, d := range batch {
			r.read(d, listed)
		}
		due := round == nil || len(batch) == 0
		if due {
			r.renewAll(ctx, link, listed)
			round = time.After(r.config.sweepPause(len(listed)))
		}
		if len(held) == 0 || !due && len(held) < prefetch/2 {
			continue
		}
		if err := r.write(ctx, link, listed.queues()); err != nil {
			r.config.report(ctx, "rewrite the registry", r.config.Prefix.Registry(), err)
			continue
		}
		if err := held[len(held)-1].Ack(true); err != nil {
			return // The feed has ended.
		}
		held = nil
	}
}

// read takes only the names of our own queues.
func (r *registry) read(d amqp091.Delivery, listed list) {
	for line := range strings.Lines(string(d.Body)) {
		queue := strings.TrimRight(line, "\r\n")
		ours := strings.HasPrefix(queue, r.config.Prefix.Root()) || plan.IsDead(queue)
		if ours && !listed[queue] && wire.CheckName("queue", queue) == nil {
			listed[queue] = false
		}
	}
}

func (r *registry) renewAll(ctx context.Context, link *transport.Link, listed list) {
	for queue, seen := range listed {
		if seen {
			continue
		}
		// A failed look-up costs a channel, where a failed renewal costs a connection.
		_, err := link.Depth(ctx, queue)
		if errors.Is(err, transport.ErrMissing) {
			delete(listed, queue)
			continue
		}
		if err != nil && !isRefusal(err) {
			break
		}
		listed[queue] = true
	}
	for _, queue := range r.renew(ctx, link, listed.queues()) {
		delete(listed, queue)
	}
}
