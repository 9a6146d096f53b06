package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// ErrNoDispatcher marks a request that the broker has stored and no dispatcher has answered.
var ErrNoDispatcher = errors.New("no dispatcher answered")

// Ask returns the calls on the keys of a destination's inbox.
func (c *Client) Ask(to plan.Destination) keyed.Asker { return c.inboxOf(to).ask }

// AskInbox returns the calls on an inbox that is known only by name. Unless the
// client is WithoutDispatching, they work when no program runs.
func (c *Client) AskInbox(name plan.Inbox) keyed.Asker {
	return c.inboxNamed(name, plan.Destination{}).ask
}

// Stand makes the client a candidate for an inbox, until Close.
func (c *Client) Stand(name plan.Inbox) { c.inboxNamed(name, plan.Destination{}).standOrReport() }

func (in *inbox) ask(ctx context.Context, item keyed.Item) (keyed.Result, error) {
	if ctx.Err() != nil {
		return keyed.Result{}, context.Cause(ctx)
	}
	c := in.client
	link, err := c.config.Conn.Link(ctx)
	if err != nil {
		return keyed.Result{}, err
	}
	if item.Op != keyed.Cancel && in.providedOn.Load() != link {
		// Looking must not make queues.
		if exists, err := in.exists(ctx, link); !exists {
			return keyed.Result{}, err
		}
	}
	if err := in.provide(ctx, link); err != nil {
		return keyed.Result{}, err
	}
	listener, err := c.listen(ctx, link)
	if err != nil {
		return keyed.Result{}, err
	}

	p, place := in.post([]*keyed.Item{&item}, listener.address)
	defer c.answers.forget(p)
	if err := p.awaitStored(ctx); err != nil {
		return keyed.Result{}, err
	}
	if err := in.awaitAnswer(ctx, p, listener); err != nil {
		if item.Op == keyed.Cancel {
			err = fmt.Errorf("the cancel is stored, and wins if it was in time, but its outcome is unknown: %w", err)
		}
		return keyed.Result{}, err
	}
	return p.results[place], nil
}

func (in *inbox) awaitAnswer(ctx context.Context, p *parcel, l *listener) error {
	timeout := in.client.config.Conn.Timeout()
	patience := time.NewTimer(timeout)
	defer patience.Stop()
	select {
	case <-p.answered:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-l.lost:
		if in.client.open.Err() != nil {
			return transport.ErrClosed
		}
		return transport.ErrNotConnected
	case <-patience.C:
		l.doubted.Store(true)
		return fmt.Errorf("%w on queue %s: unless it has a backlog, run a publisher or subscriber of the topic that is not WithoutDispatching: %w (%s)",
			ErrNoDispatcher, plan.Quote(in.Name()), transport.ErrTimeout, timeout)
	}
}

// exists is true of an inbox that cannot be looked for, so that using it gives the reason.
func (in *inbox) exists(ctx context.Context, link *transport.Link) (bool, error) {
	found, err := in.client.probe(ctx, link, []plan.Inbox{in.Inbox})
	if isDenied(err) {
		return true, nil
	}
	return len(found) > 0, err
}
