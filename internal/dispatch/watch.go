package dispatch

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// watchEvery has a subscriber standing well within 10 s of an inbox's creation.
const watchEvery = 2 * time.Second

// Watch stands for the inboxes of these destinations, each as soon as it exists.
func (c *Client) Watch(destinations ...plan.Destination) {
	if c.config.WithoutDispatching {
		return
	}
	c.mu.Lock()
	for _, to := range destinations {
		c.watched[c.config.Prefix.InboxOf(to)] = to
	}
	started := c.watching
	c.watching = true
	c.mu.Unlock()
	if !started {
		c.spawn(c.watch)
	}
	select {
	case c.newWatch <- struct{}{}:
	default:
	}
}

func (c *Client) watch() {
	// Each refusal is a line in the broker's log, so one for each connection is enough.
	var deniedOn *transport.Link
	_, _ = c.config.Conn.Link(c.open) // This makes it dial. It reports its own failures.
	for {
		select {
		case <-c.open.Done():
			return
		case <-c.newWatch:
		case <-time.After(watchEvery):
		}
		c.mu.Lock()
		names := slices.Collect(maps.Keys(c.watched))
		c.mu.Unlock()
		if len(names) == 0 {
			continue
		}
		link, err := c.config.Conn.Await(c.open)
		if err != nil {
			return
		}
		// During an alarm, probes would only pile up.
		if link == deniedOn || c.config.Conn.Ready() != nil {
			continue
		}
		found, err := c.probe(c.open, link, names)
		if isDenied(err) {
			deniedOn = link
			c.config.Logger.Info("This client will not dispatch keyed messages", watermill.LogFields{"reason": err.Error()})
		}
		for _, name := range found {
			c.mu.Lock()
			to := c.watched[name]
			delete(c.watched, name)
			c.mu.Unlock()
			c.inboxOf(to).standOrReport()
		}
	}
}

// probe returns those of the inboxes that exist. A look-up would write a line
// in the broker's log for each that does not. A returned message writes none.
func (c *Client) probe(ctx context.Context, link *transport.Link, names []plan.Inbox) (found []plan.Inbox, err error) {
	if c.probedOn.Load() != link {
		if err := c.provide(ctx, link, c.config.Prefix.KeyedExchange()); err != nil {
			return nil, err
		}
		c.probedOn.Store(link)
	}
	probes := make([]keyed.Release, len(names))
	for i, name := range names {
		probes[i] = keyed.Release{Publishing: keyed.Probe(), To: name.Destination()}
	}
	verdicts, err := c.offer(ctx, link, probes)
	if err != nil {
		c.probedOn.Store(nil)
		return nil, err
	}
	for i, verdict := range verdicts {
		if verdict != keyed.NoQueue {
			found = append(found, names[i])
		}
	}
	return found, nil
}
