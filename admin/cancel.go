package admin

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// cancelsAtOnce is how many cancels are under way together, and so share messages to the inbox.
const cancelsAtOnce = 512

// CancelAll is millpond.Publisher.CancelAll for the scope's topic, under each of
// its exchanges. It returns how many it cancelled, also with an error, which is an
// [UnseenError] if the rest of the scope could not be seen.
func (c *Client) CancelAll(ctx context.Context, scope Scope, keyPrefix string) (int, error) {
	fail := func(err error) error {
		return fmt.Errorf("cancel the keys of %s that start with %s: %w", plan.Quote(scope.Topic), plan.Quote(keyPrefix), err)
	}
	if scope.Topic == "" || keyPrefix == "" {
		return 0, fail(fmt.Errorf("%w: name both the topic and the keys' common start", schedule.ErrInvalidRule))
	}
	open, err := c.open(ctx, scope)
	if err != nil {
		return 0, fail(err)
	}
	defer open.close()
	total := 0
	for _, in := range open.inboxes {
		n, err := open.cancelAll(ctx, in, keyPrefix)
		total += n
		if err != nil {
			return total, fail(err)
		}
	}
	if err := open.unseen(); err != nil {
		return total, fail(err)
	}
	return total, nil
}

// cancelAll looks at the first key, to spare an inbox that has none and to know an older dispatcher.
func (o *openScope) cancelAll(ctx context.Context, in inbox, keyPrefix string) (int, error) {
	for first, err := range o.entries(ctx, in, keyPrefix) {
		switch {
		case err != nil:
			return 0, err
		case first.ID == 0:
			return 0, errOutdated
		default:
			return o.of(in).CancelAll(ctx, o.topic, keyPrefix)
		}
	}
	return 0, nil
}

// CancelEach cancels the very messages that a search found, and none that has
// taken a key since. It returns how many were still pending, also with an error.
func (c *Client) CancelEach(ctx context.Context, keys []Pending) (int, error) {
	byInbox := map[string][]Pending{}
	for _, key := range keys {
		byInbox[key.Inbox] = append(byInbox[key.Inbox], key)
	}
	var cancelled atomic.Int64
	for name, keys := range byInbox {
		if err := c.cancelIn(ctx, name, keys, &cancelled); err != nil {
			return int(cancelled.Load()), fmt.Errorf("cancel keys: %w", err)
		}
	}
	return int(cancelled.Load()), nil
}

func (c *Client) cancelIn(ctx context.Context, inbox string, keys []Pending, cancelled *atomic.Int64) error {
	open, err := c.open(ctx, Scope{Inbox: inbox})
	if err != nil {
		return err
	}
	defer open.close()
	if len(open.inboxes) == 0 {
		return open.unseen()
	}
	ask := open.of(open.inboxes[0])
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(cancelsAtOnce)
	for _, key := range keys {
		group.Go(func() error {
			if key.id == 0 { // An older dispatcher cannot check this in the same step.
				now, err := ask.Lookup(ctx, key.Topic, key.Key)
				if errors.Is(err, schedule.ErrNotFound) || err == nil && (Pending{Entry: now.Entry}).Version() != key.Version() {
					return nil
				}
			}
			found, err := cancelOne(ctx, ask, key.Topic, key.Key, key.id)
			if found {
				cancelled.Add(1)
			}
			return err
		})
	}
	return group.Wait()
}
