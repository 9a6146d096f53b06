package inboxes

import (
	"context"
	"fmt"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Ask returns the calls on the keys of a destination's inbox.
func (c *Client) Ask(to plan.Destination) keyed.Asker { return c.inboxOf(to).ask }

// AskInbox returns the calls on an inbox that is known only by name. Unless the
// client is WithoutDispatching, they work when no program runs.
func (c *Client) AskInbox(name plan.Inbox) keyed.Asker {
	return c.inboxNamed(name, plan.Destination{}).ask
}

// AskAll makes many calls on an inbox in one round trip, and returns their results. They may take effect in any order.
func (c *Client) AskAll(ctx context.Context, name plan.Inbox, calls []keyed.Call) ([]keyed.Result, error) {
	items := make([]keyed.Item, len(calls))
	for i := range calls {
		items[i] = &calls[i]
	}
	return c.inboxNamed(name, plan.Destination{}).askAll(ctx, items)
}

// Stand makes the client a candidate for an inbox, until Close.
func (c *Client) Stand(name plan.Inbox) { c.inboxNamed(name, plan.Destination{}).standOrReport() }

// ask is a keyed.Asker.
func (in *inbox) ask(ctx context.Context, call keyed.Call) (keyed.Result, error) {
	if ctx.Err() != nil {
		return keyed.Result{}, context.Cause(ctx)
	}
	link, err := in.client.conn.Link(ctx)
	if err != nil {
		return keyed.Result{}, err
	}
	if call.Op != keyed.Cancel && in.providedOn.Load() != link {
		// Looking must not make queues.
		if exists, err := in.mayExist(ctx, link); !exists {
			return keyed.Result{}, err
		}
	}
	results, err := in.askAll(ctx, []keyed.Item{&call})
	if err != nil {
		return keyed.Result{}, err
	}
	return results[0], nil
}

// askAll takes items that are all a *keyed.Call.
func (in *inbox) askAll(ctx context.Context, calls []keyed.Item) ([]keyed.Result, error) {
	c := in.client
	link, err := c.conn.Link(ctx)
	if err != nil {
		return nil, err
	}
	if err := in.Provide(ctx, link); err != nil {
		return nil, err
	}
	listener, err := c.listen(ctx, link)
	if err != nil {
		return nil, err
	}

	runs := keyed.Split(calls, keyed.BundleSize)
	bundles := make([]*pendingBundle, len(runs))
	places := make([]int, len(runs))
	for i, run := range runs {
		bundles[i], places[i] = in.post(run, listener.address)
		defer c.answers.forget(bundles[i])
	}
	var results []keyed.Result
	for i, b := range bundles {
		if err := b.awaitStored(ctx); err != nil {
			return nil, err
		}
		if err := in.awaitAnswer(ctx, b, listener); err != nil {
			if runs[i][0].(*keyed.Call).Changes() {
				err = fmt.Errorf("the request is stored, and counts if it was in time, but its outcome is unknown: %w", err)
			}
			return nil, err
		}
		results = append(results, b.results[places[i]:][:len(runs[i])]...)
	}
	return results, nil
}

func (in *inbox) awaitAnswer(ctx context.Context, b *pendingBundle, l *listener) error {
	timeout := in.client.conn.Timeout()
	select {
	case <-b.answered:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-l.ctx.Done():
		if in.client.workers.Context().Err() != nil {
			return transport.ErrClosed
		}
		return transport.ErrNotConnected
	case <-time.After(timeout):
	}
	l.missedAnswer.Store(true)
	advice := "unless it has a backlog, run a publisher or subscriber of the topic that is not WithoutDispatching"
	if b.Items[0].IsNew() {
		advice += ", and upgrade those that are too old for this call"
	}
	return fmt.Errorf("%w on queue %s: %s: %w (%s)", keyed.ErrNoDispatcher, plan.Quote(in.Name()), advice, transport.ErrTimeout, timeout)
}
