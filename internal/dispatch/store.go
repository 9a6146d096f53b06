package dispatch

import (
	"context"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Provide makes sure of a destination's inbox, and stands for election as its dispatcher.
func (c *Client) Provide(ctx context.Context, link *transport.Link, to plan.Destination) error {
	return c.inboxOf(to).provide(ctx, link)
}

// Forget makes the next Provide declare the inbox again, after a sign that it may have been deleted.
func (c *Client) Forget(to plan.Destination) { c.inboxOf(to).forget() }

// Store returns once the broker has confirmed the requests, which keep their order.
func (c *Client) Store(ctx context.Context, to plan.Destination, requests []*keyed.Item) error {
	return c.inboxOf(to).store(ctx, requests)
}

// Bundles returns the messages that Store would send, for a caller that sends them in a transaction.
func (c *Client) Bundles(to plan.Destination, requests []*keyed.Item) []backend.Message {
	var messages []backend.Message
	for _, b := range bundles(keyed.Split(requests, keyed.BundleSize)) {
		messages = append(messages, c.inboxOf(to).addressed(b.Publishing()))
	}
	return messages
}
