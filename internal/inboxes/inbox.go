package inboxes

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// inbox is a client's dealings with one inbox. It implements election.Inbox.
type inbox struct {
	plan.Inbox
	client *Client
	// sample is one of its destinations, or zero for an inbox known only by name.
	sample plan.Destination

	// providedOn is the connection on which its objects are known to exist.
	providedOn atomic.Pointer[transport.Link]
	providing  *transport.Lock
	outgoing   outgoing
}

// Provide makes sure of the inbox and its index, and stands for election.
func (in *inbox) Provide(ctx context.Context, link *transport.Link) error {
	if in.providedOn.Load() == link {
		return nil
	}
	if err := in.providing.Acquire(ctx, link); err != nil {
		return err
	}
	defer in.providing.Release()
	if in.providedOn.Load() == link {
		return nil
	}
	if err := in.client.config.Provide(ctx, link, in.Objects()...); err != nil {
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

// prepare is Provide for a caller that is about to write to the inbox.
func (in *inbox) prepare(ctx context.Context, link *transport.Link) error {
	if err := in.Provide(ctx, link); err != nil || in.client.config.WithoutDispatching {
		return err
	}
	return in.client.candidates.AwaitChannel(ctx, in.Inbox)
}

// Forget makes the next use provide the inbox again.
func (in *inbox) Forget() { in.providedOn.Store(nil) }

// Probe tells whether a message can reach the inbox.
func (in *inbox) Probe(ctx context.Context, link *transport.Link) (bool, error) {
	found, err := in.client.probe(ctx, link, []plan.Inbox{in.Inbox})
	return len(found) > 0, err
}

// mayExist is true of an inbox that cannot be looked for, so that using it gives the reason.
func (in *inbox) mayExist(ctx context.Context, link *transport.Link) (bool, error) {
	found, err := in.Probe(ctx, link)
	if declare.IsRefusal(err) {
		return true, nil
	}
	return found, err
}

func (in *inbox) stand() error {
	if in.client.config.WithoutDispatching {
		return nil
	}
	return in.client.candidates.Stand(in.Inbox, in.sample, in)
}

// standOrReport is stand for a caller that cannot fail.
func (in *inbox) standOrReport() {
	if err := in.stand(); err != nil {
		in.client.config.Report(in.Name(), err)
	}
}

// addressed is the message that takes a bundle straight to the inbox.
func (in *inbox) addressed(b keyed.Bundle) backend.Message {
	return backend.Message{Publishing: b.Publishing(wire.Record{}), To: in.Destination(), Handling: backend.Mandatory}
}

// send returns once the broker has confirmed the bundles. If the inbox has been
// deleted it is made again.
func (in *inbox) send(ctx context.Context, bundles []backend.Message) error {
	link, err := in.client.conn.Link(ctx)
	if err != nil {
		return err
	}
	if err := in.prepare(ctx, link); err != nil {
		return err
	}
	batch := ladder.Batch{Messages: bundles, Redeclare: func(ctx context.Context) error {
		in.Forget()
		return in.Provide(ctx, link)
	}}
	err = in.client.config.Ladder.SendOn(ctx, link, batch)
	if errors.Is(err, transport.ErrUnroutable) {
		if err := batch.Redeclare(ctx); err != nil {
			return err
		}
		err = in.client.config.Ladder.SendOn(ctx, link, batch)
	}
	return err
}
