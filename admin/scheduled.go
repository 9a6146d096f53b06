package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// Match these with errors.Is.
var (
	// ErrAmbiguous is a topic and a key that are pending under several exchanges.
	ErrAmbiguous = errors.New("the key is pending under more than one exchange")
	// ErrReplaced is a key that no longer names the message of Scope.Version. Nothing was done.
	ErrReplaced = errors.New("the key's message has been replaced or moved")
)

// Pending is a pending key, and where it was found.
type Pending struct {
	schedule.Entry
	// Exchange is the one to which its message goes. It is empty for a work queue's.
	Exchange string
	// Inbox is the queue of its dispatcher. A [Scope] with it leads straight back to the key.
	Inbox string

	// id is the dispatcher's for the message. One of an older release gives 0.
	id uint64
}

// Version tells this message from any that later takes its key. A schedule's stays the same as it ticks.
func (p Pending) Version() string {
	if p.id == 0 {
		return cmp.Or(p.Repeats, p.UUID+" "+strconv.FormatInt(p.Due.UnixMilli(), 10))
	}
	return strconv.FormatUint(p.id, 16)
}

// outdated is errOutdated if the key's dispatcher is of an older release, and otherwise nil.
func (p Pending) outdated() error {
	if p.id == 0 {
		return errOutdated
	}
	return nil
}

func (in inbox) pending(entry keyed.Entry) Pending {
	return Pending{Entry: entry.Entry, Exchange: in.owner.Exchange, Inbox: in.queue.Name, id: entry.ID}
}

// Lookup returns what is pending under a key of the scope's topic. It fails with
// schedule.ErrNotFound only if it saw the whole scope, and otherwise with an [UnseenError].
//
// The calls on keys work when no program runs. Each is then the dispatcher for as
// long as it lasts, and releases what is due.
func (c *Client) Lookup(ctx context.Context, scope Scope, key string) (entry schedule.Entry, err error) {
	err = c.withKey(ctx, "look up", scope, key, func(_ keyed.Asker, found Pending) error {
		entry = found.Entry
		return nil
	})
	return entry, err
}

// Peeked is a pending key with its message.
type Peeked struct {
	Pending
	// Delivery is the message as a Marshaler would get it. While the key is out,
	// it is the one that runs next, which need not be the one that UUID names.
	Delivery amqp091.Delivery
	// NotKept says why there is no Delivery, or is nil.
	NotKept error
}

// Peek is [Client.Lookup] that also says where the key is, and returns its message if that can be had.
func (c *Client) Peek(ctx context.Context, scope Scope, key string) (peeked Peeked, err error) {
	err = c.withKey(ctx, "read", scope, key, func(ask keyed.Asker, found Pending) error {
		peeked = Peeked{Pending: found, NotKept: found.outdated()}
		if peeked.NotKept != nil {
			return nil //nolint:nilerr // The key was found all the same.
		}
		entry, delivery, err := ask.Peek(ctx, scope.Topic, key)
		switch {
		case err == nil: // It may have been replaced since it was found.
			peeked.Entry = entry.Entry
			peeked.id = entry.ID
			peeked.Delivery = delivery
		case !errors.Is(err, schedule.ErrNotKept):
			return err
		case found.State == schedule.Out:
			peeked.NotKept = fmt.Errorf("%w: it has been released, and is in its queue or with its handler", schedule.ErrNotKept)
		default:
			peeked.NotKept = err
		}
		return nil
	})
	return peeked, err
}

// Cancel cancels what is pending under a key of the scope's topic, and tells
// whether anything was. True means that it will never be delivered.
func (c *Client) Cancel(ctx context.Context, scope Scope, key string) (bool, error) {
	return c.change(ctx, "cancel", scope, key, func(ask keyed.Asker, id uint64) (bool, error) {
		if id == 0 {
			return ask.Cancel(ctx, scope.Topic, key)
		}
		return ask.CancelIf(ctx, scope.Topic, key, id)
	})
}

// Move is millpond.Publisher.Move for a key of the scope's topic.
func (c *Client) Move(ctx context.Context, scope Scope, key string, due time.Time) (bool, error) {
	return c.change(ctx, "move", scope, key, func(ask keyed.Asker, id uint64) (bool, error) {
		return ask.Move(ctx, scope.Topic, key, id, due)
	})
}

// Fire is millpond.Publisher.Fire for a key of the scope's topic.
func (c *Client) Fire(ctx context.Context, scope Scope, key string) (bool, error) {
	return c.change(ctx, "run", scope, key, func(ask keyed.Asker, id uint64) (bool, error) {
		return ask.Fire(ctx, scope.Topic, key, id)
	})
}

// change is withKey for a call that tells whether the key was pending. do gets the
// id of the scope's Version, or 0, so that the dispatcher checks it in the same step.
func (c *Client) change(ctx context.Context, verb string, scope Scope, key string, do func(keyed.Asker, uint64) (bool, error)) (done bool, err error) {
	err = c.withKey(ctx, verb, scope, key, func(ask keyed.Asker, found Pending) (err error) {
		if found.id == 0 && verb != "cancel" {
			return errOutdated
		}
		if scope.Version == "" {
			done, err = do(ask, 0)
			return err
		}
		if found.Version() != scope.Version {
			return ErrReplaced
		}
		done, err = do(ask, found.id)
		if done || err != nil {
			return err
		}
		// It is out, or it has gone this very moment and another may have taken its place.
		if now, err := ask.Lookup(ctx, scope.Topic, key); err != nil || now.ID == found.id {
			return err
		}
		return ErrReplaced
	})
	if errors.Is(err, schedule.ErrNotFound) {
		return false, nil
	}
	return done, err
}

// withKey finds the one inbox in which a key is pending, and calls do with its dispatcher. verb starts the error.
func (c *Client) withKey(ctx context.Context, verb string, scope Scope, key string, do func(keyed.Asker, Pending) error) error {
	err := c.inScope(ctx, scope, func(o *openScope) error {
		var (
			ask     keyed.Asker
			pending Pending
			owners  []string
		)
		for _, in := range o.inboxes {
			entry, err := o.askerOf(in).Lookup(ctx, scope.Topic, key)
			if errors.Is(err, schedule.ErrNotFound) {
				continue
			}
			if err != nil {
				return err
			}
			ask = o.askerOf(in)
			pending = in.pending(entry)
			owners = append(owners, describeInbox(in.Inbox, in.owner))
		}
		switch len(owners) {
		case 0:
			return cmp.Or(o.unseen(), schedule.ErrNotFound)
		case 1:
			return do(ask, pending)
		}
		return fmt.Errorf("%w, so name one: %s", ErrAmbiguous, wording.Some(owners))
	})
	if err != nil {
		return fmt.Errorf("%s key %s of %s: %w", verb, plan.Quote(key), plan.Quote(scope.Topic), err)
	}
	return nil
}
