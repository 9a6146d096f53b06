package dispatch

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// inbox is a client's dealings with one inbox.
type inbox struct {
	plan.Inbox
	client *Client
	// sample is one of its destinations, or zero for an inbox known only by name.
	sample plan.Destination

	// providedOn is the connection on which its objects are known to exist.
	providedOn atomic.Pointer[transport.Link]
	providing  turn
	// standing is set once it has a candidate. The client's lock guards it.
	standing bool
	mailbox  mailbox
}

func (c *Client) inboxOf(to plan.Destination) *inbox {
	c.mu.Lock()
	in := c.inboxes[to.Owner()]
	c.mu.Unlock()
	if in != nil {
		return in
	}
	in = c.inboxNamed(c.config.Prefix.InboxOf(to), to)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inboxes[to.Owner()] = in
	return in
}

func (c *Client) inboxNamed(name plan.Inbox, sample plan.Destination) *inbox {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.named[name] == nil {
		c.named[name] = &inbox{Inbox: name, client: c, sample: sample, providing: newTurn()}
	}
	return c.named[name]
}

// provide makes sure of the inbox and its index, and stands for election.
func (in *inbox) provide(ctx context.Context, link *transport.Link) error {
	if in.providedOn.Load() == link {
		return nil
	}
	if err := in.providing.take(ctx, in.client.config.Conn.Timeout()); err != nil {
		return err
	}
	defer in.providing.give()
	if in.providedOn.Load() == link {
		return nil
	}
	if err := in.client.provide(ctx, link, in.Objects()...); err != nil {
		return err
	}
	if err := in.stand(); err != nil {
		return err
	}
	if err := in.client.config.Ladder.Keep(ctx, link, in.Name(), in.Index()); err != nil {
		return err
	}
	in.providedOn.Store(link)
	return nil
}

// forget makes the next use provide the inbox again.
func (in *inbox) forget() { in.providedOn.Store(nil) }

func (c *Client) provide(ctx context.Context, link *transport.Link, objects ...plan.Object) error {
	if !c.config.WithoutDeclare {
		return declare.Objects(ctx, link, c.config.Prefix, objects...)
	}
	for _, o := range objects {
		if err := declare.Verify(ctx, link, o); err != nil {
			return err
		}
	}
	return nil
}

// isDenied tells whether the broker lacks, or withholds, what only an operator can give.
func isDenied(err error) bool {
	return transport.Code(err) == amqp091.AccessRefused || errors.Is(err, transport.ErrMissing)
}

// addressed is a message that goes straight to the inbox.
func (in *inbox) addressed(p amqp091.Publishing) backend.Message {
	return backend.Message{Publishing: p, To: in.Destination(), Handling: backend.Mandatory}
}

// send returns once the broker has confirmed the bundles. If the inbox has been
// deleted it is made again.
func (in *inbox) send(ctx context.Context, bundles ...keyed.Bundle) error {
	link, err := in.client.config.Conn.Link(ctx)
	if err != nil {
		return err
	}
	if err := in.provide(ctx, link); err != nil {
		return err
	}
	batch := backend.Batch{Redeclare: func(ctx context.Context) error {
		in.forget()
		return in.provide(ctx, link)
	}}
	for _, b := range bundles {
		batch.Messages = append(batch.Messages, in.addressed(b.Publishing()))
	}
	err = in.client.config.Ladder.SendOn(ctx, link, batch)
	if errors.Is(err, transport.ErrUnroutable) {
		if err := batch.Redeclare(ctx); err != nil {
			return err
		}
		err = in.client.config.Ladder.SendOn(ctx, link, batch)
	}
	return err
}
