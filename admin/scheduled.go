package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// ErrAmbiguous is a topic and a key that are pending under several exchanges.
var ErrAmbiguous = errors.New("the key is pending under more than one exchange")

// Pending is a pending key, and where it was found.
type Pending struct {
	schedule.Entry
	// Exchange is the one to which its message goes. It is empty for a work queue's.
	Exchange string
	// Inbox is the queue of its dispatcher. A [Scope] with it leads straight back to the key.
	Inbox string
}

func (in inbox) pending(entry schedule.Entry) Pending {
	return Pending{Entry: entry, Exchange: in.owner.Exchange, Inbox: in.queue.Name}
}

// Lookup returns what is pending under a key of the scope's topic. It fails with
// schedule.ErrNotFound only if it saw the whole scope, and otherwise with an [UnseenError].
//
// The calls on keys work when no program runs. Each is then the dispatcher for as
// long as it lasts, and releases what is due.
func (c *Client) Lookup(ctx context.Context, scope Scope, key string) (schedule.Entry, error) {
	pending, err := c.Find(ctx, scope, key)
	return pending.Entry, err
}

// Find is [Client.Lookup] that also says where the key is.
func (c *Client) Find(ctx context.Context, scope Scope, key string) (pending Pending, err error) {
	err = c.withKey(ctx, "look up", scope, key, func(_ keyed.Asker, found Pending) error {
		pending = found
		return nil
	})
	return pending, err
}

// Cancel cancels what is pending under a key of the scope's topic, and tells
// whether anything was. True means that it will never be delivered.
func (c *Client) Cancel(ctx context.Context, scope Scope, key string) (cancelled bool, err error) {
	err = c.withKey(ctx, "cancel", scope, key, func(ask keyed.Asker, _ Pending) (err error) {
		cancelled, err = ask.Cancel(ctx, scope.Topic, key)
		return err
	})
	if errors.Is(err, schedule.ErrNotFound) {
		return false, nil
	}
	return cancelled, err
}

// withKey finds a key, and calls do with its dispatcher. verb starts the error.
func (c *Client) withKey(ctx context.Context, verb string, scope Scope, key string, do func(keyed.Asker, Pending) error) error {
	fail := func(err error) error {
		return fmt.Errorf("%s key %s of %s: %w", verb, plan.Quote(key), plan.Quote(scope.Topic), err)
	}
	open, err := c.open(ctx, scope)
	if err != nil {
		return fail(err)
	}
	defer open.close()
	in, entry, err := open.find(ctx, key)
	if err != nil {
		return fail(err)
	}
	if err := do(open.of(in), in.pending(entry)); err != nil {
		return fail(err)
	}
	return nil
}

// find returns the one inbox in which a key is seen to be pending.
func (o *openScope) find(ctx context.Context, key string) (holder inbox, entry schedule.Entry, err error) {
	var owners []string
	for _, in := range o.inboxes {
		found, err := o.of(in).Lookup(ctx, o.topic, key)
		if errors.Is(err, schedule.ErrNotFound) {
			continue
		}
		if err != nil {
			return holder, entry, err
		}
		holder = in
		entry = found.Entry
		owners = append(owners, describeInbox(in.Inbox, in.owner))
	}
	switch {
	case len(owners) > 1:
		err = fmt.Errorf("%w, so name one: %s", ErrAmbiguous, wording.Some(owners))
	case len(owners) == 0 && o.unseen() != nil:
		err = o.unseen()
	case len(owners) == 0:
		err = schedule.ErrNotFound
	}
	return holder, entry, err
}
