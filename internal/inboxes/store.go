package inboxes

import (
	"context"
	"math/rand/v2"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Provide makes sure of a destination's inbox, and stands for election as its dispatcher.
func (c *Client) Provide(ctx context.Context, link *transport.Link, to plan.Destination) error {
	return c.inboxOf(to).prepare(ctx, link)
}

// Forget makes the next Provide declare the inbox again, after a sign that it may have been deleted.
func (c *Client) Forget(to plan.Destination) { c.inboxOf(to).Forget() }

// Store returns once the broker has confirmed the requests, which keep their order.
func (c *Client) Store(ctx context.Context, to plan.Destination, requests []keyed.Item) error {
	in := c.inboxOf(to)
	if len(keyed.Split(requests, keyed.BundleSize)) > 1 || requests[0].Size() > keyed.BundleSize {
		// These gain nothing by sharing, and the broker's refusal of one would fail others.
		return in.send(ctx, c.Bundles(to, requests))
	}
	b, _ := in.post(requests, "")
	return b.awaitStored(ctx)
}

// Bundles returns the messages that Store would send, for a caller that sends them in a transaction.
func (c *Client) Bundles(to plan.Destination, requests []keyed.Item) (bundles []backend.Message) {
	in := c.inboxOf(to)
	for _, run := range keyed.Split(requests, keyed.BundleSize) {
		bundles = append(bundles, in.addressed(keyed.Bundle{ID: rand.Uint64(), Items: run}))
	}
	return bundles
}
