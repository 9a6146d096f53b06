package inboxes

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// watchEvery has a subscriber standing well within 10 s of an inbox's creation.
const watchEvery = 2 * time.Second

// watcher has the inboxes that the client will stand for as soon as they exist.
type watcher struct {
	started sync.Once
	added   chan struct{}

	mu      sync.Mutex
	watched map[plan.Inbox]plan.Destination
}

// Watch stands for the inboxes of these destinations, each as soon as it exists.
func (c *Client) Watch(destinations ...plan.Destination) {
	if c.config.WithoutDispatching {
		return
	}
	w := &c.watcher
	w.mu.Lock()
	for _, to := range destinations {
		w.watched[c.prefix.InboxOf(to)] = to
	}
	w.mu.Unlock()
	w.started.Do(func() { c.workers.Go(c.watch) })
	select {
	case w.added <- struct{}{}:
	default:
	}
}

// watch probes for the watched inboxes until the client closes.
func (c *Client) watch() {
	ctx := c.workers.Context()
	w := &c.watcher
	// Each refusal is a line in the broker's log, so one for each connection is enough.
	var refusedOn *transport.Link
	_, _ = c.conn.Link(ctx) // This makes it dial. It reports its own failures.
	for {
		select {
		case <-ctx.Done():
			return
		case <-w.added:
		case <-time.After(watchEvery):
		}
		w.mu.Lock()
		names := slices.Collect(maps.Keys(w.watched))
		w.mu.Unlock()
		if len(names) == 0 {
			continue
		}
		link, err := c.conn.Await(ctx)
		if err != nil {
			return
		}
		// During an alarm, probes would only pile up.
		if link == refusedOn || c.conn.Ready() != nil {
			continue
		}
		found, err := c.probe(ctx, link, names)
		if declare.IsRefusal(err) {
			refusedOn = link
			c.config.Logger.Info("This client will not dispatch keyed messages", watermill.LogFields{"reason": err.Error()})
		}
		for _, name := range found {
			w.mu.Lock()
			to := w.watched[name]
			delete(w.watched, name)
			w.mu.Unlock()
			c.inboxOf(to).standOrReport()
		}
	}
}

// probe returns those of the inboxes that exist. A look-up would write a line
// in the broker's log for each that does not. A returned message writes none.
func (c *Client) probe(ctx context.Context, link *transport.Link, names []plan.Inbox) (found []plan.Inbox, err error) {
	if c.probedOn.Load() != link {
		if err := c.config.Provide(ctx, link, c.prefix.KeyedExchange()); err != nil {
			return nil, err
		}
		c.probedOn.Store(link)
	}
	probes := make([]transport.Message, len(names))
	for i, name := range names {
		probes[i] = transport.Message{Publishing: keyed.Probe(), Exchange: c.prefix.Keyed(), Key: name.Name(), IfUnroutable: transport.Fail}
	}
	fates, err := link.Offer(ctx, probes)
	if err != nil {
		c.probedOn.Store(nil)
		return nil, err
	}
	for i, fate := range fates {
		if fate != transport.Returned {
			found = append(found, names[i])
		}
	}
	return found, nil
}
