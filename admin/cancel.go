package admin

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// cancelsAtOnce is how many cancels are under way together, and so share messages to the inbox.
const cancelsAtOnce = 512

// CancelAll is millpond.Publisher.CancelAll for the scope's topic, under each of
// its exchanges. It returns how many it cancelled, also with an error, which is an
// [UnseenError] if the rest of the scope could not be seen.
func (c *Client) CancelAll(ctx context.Context, scope Scope, keyPrefix string) (int, error) {
	if scope.Topic == "" || keyPrefix == "" {
		return 0, fmt.Errorf("cancel keys: %w: name both the topic and the keys' common start", schedule.ErrInvalidRule)
	}
	total := 0
	err := c.inScope(ctx, scope, func(o *openScope) error {
		for _, in := range o.inboxes {
			n, err := o.cancelAll(ctx, in, keyPrefix)
			total += n
			if err != nil {
				return err
			}
		}
		return o.unseen()
	})
	if err != nil {
		return total, fmt.Errorf("cancel the keys of %s that start with %s: %w", plan.Quote(scope.Topic), plan.Quote(keyPrefix), err)
	}
	return total, nil
}

// cancelAll cancels in one inbox. It lists one key first, which shows whether there is
// anything to do, and whether the dispatcher is new enough to know the call.
func (o *openScope) cancelAll(ctx context.Context, in inbox, keyPrefix string) (int, error) {
	for first, err := range o.listKeys(ctx, keyPrefix, in) {
		if err := cmp.Or(err, first.outdated()); err != nil {
			return 0, err
		}
		return o.askerOf(in).CancelAll(ctx, o.topic, keyPrefix)
	}
	return 0, nil
}

// CancelEach cancels the very messages that a search found, and none that has
// taken a key since. It returns how many were still pending, also with an error.
func (c *Client) CancelEach(ctx context.Context, keys []Pending) (int, error) {
	byInbox := map[string][]Pending{}
	for _, key := range keys {
		if err := key.outdated(); err != nil {
			return 0, fmt.Errorf("cancel keys: %w", err)
		}
		byInbox[key.Inbox] = append(byInbox[key.Inbox], key)
	}
	var cancelled atomic.Int64
	for name, keys := range byInbox {
		err := c.inScope(ctx, Scope{Inbox: name}, func(o *openScope) error {
			if len(o.inboxes) == 0 {
				return o.unseen()
			}
			return cancelEach(ctx, o.askerOf(o.inboxes[0]), keys, &cancelled)
		})
		if err != nil {
			return int(cancelled.Load()), fmt.Errorf("cancel keys: %w", err)
		}
	}
	return int(cancelled.Load()), nil
}

func cancelEach(ctx context.Context, ask keyed.Asker, keys []Pending, cancelled *atomic.Int64) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cancelsAtOnce)
	for _, key := range keys {
		group.Go(func() error {
			found, err := ask.CancelIf(ctx, key.Topic, key.Key, key.id)
			if found {
				cancelled.Add(1)
			}
			return err
		})
	}
	return group.Wait()
}
