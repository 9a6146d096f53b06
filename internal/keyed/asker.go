package keyed

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

// The first page is small, so that it comes quickly, and later ones grow.
const (
	firstPage   = 128
	largestPage = 4096
)

// ErrNoDispatcher marks a request that the broker has stored and no dispatcher has answered.
var ErrNoDispatcher = errors.New("no dispatcher answered")

var errNotKept = fmt.Errorf("%w: the message is above 16 KiB, the dispatcher's memory for copies is full, or the copy has not been made yet; "+
	"it still arrives when it is due, and can be cancelled, replaced or moved to a later time", schedule.ErrNotKept)

// Asker puts a call into an inbox, and returns the dispatcher's result for it.
// Its methods check their arguments, and turn results into what users get.
type Asker func(ctx context.Context, call Call) (Result, error)

// onKey makes a call on one key.
func (ask Asker) onKey(ctx context.Context, call Call) (Result, error) {
	if err := rule.CheckKey(call.Key); err != nil {
		return Result{}, err
	}
	return ask.do(ctx, call)
}

// do makes a call, and turns a refusal into an error.
func (ask Asker) do(ctx context.Context, call Call) (Result, error) {
	call.Topic = rule.Topic(ctx, call.Topic)
	result, err := ask(ctx, call)
	switch {
	case err != nil || result.Refusal == 0:
		return result, err
	case result.Refusal == NotKept:
		return Result{}, errNotKept
	}
	return Result{}, fmt.Errorf("%w: the elected dispatcher is of an older release: upgrade every program that uses the topic", errors.ErrUnsupported)
}

// Cancel frees a key, and tells whether something was pending under it.
func (ask Asker) Cancel(ctx context.Context, topic, key string) (bool, error) {
	result, err := ask.onKey(ctx, *NewCancel(topic, key, time.Now()))
	return result.Found, err
}

// CancelIf is Cancel for the one message that had this ID in its Entry.
func (ask Asker) CancelIf(ctx context.Context, topic, key string, id uint64) (bool, error) {
	result, err := ask.onKey(ctx, Call{Op: CancelIf, Topic: topic, Key: key, ID: id})
	return result.Found, err
}

// CancelAll cancels every key that has the prefix, and counts them.
func (ask Asker) CancelAll(ctx context.Context, topic, keyPrefix string) (int, error) {
	if keyPrefix == "" {
		return 0, fmt.Errorf("%w: the prefix is empty, which would cancel every key of the topic: name their common start", rule.ErrInvalid)
	}
	if len(keyPrefix) > rule.MaxKey {
		return 0, nil // No key is that long.
	}
	result, err := ask.do(ctx, Call{Op: CancelAll, Topic: topic, Key: keyPrefix})
	return result.Cancelled, err
}

// Move changes the due time of a key's message, and tells whether it had one.
// Unless id is 0, it must be the message that had this ID in its Entry.
func (ask Asker) Move(ctx context.Context, topic, key string, id uint64, due time.Time) (bool, error) {
	if due.IsZero() {
		return false, fmt.Errorf("%w: the new due time is the zero time: to release the message now, use Fire", rule.ErrInvalid)
	}
	if time.Until(due) > plan.MaxDelay {
		return false, fmt.Errorf("%w: %s is more than 3650 days from now", plan.ErrDelayTooLong, due.UTC().Format(time.DateOnly))
	}
	result, err := ask.onKey(ctx, Call{Op: Move, Topic: topic, Key: key, ID: id, Time: max(Millis(due), time.Now().UnixMilli())})
	return result.Found, err
}

// Fire releases a key's message now, and tells whether it had one. id is as for Move.
func (ask Asker) Fire(ctx context.Context, topic, key string, id uint64) (bool, error) {
	result, err := ask.onKey(ctx, Call{Op: Fire, Topic: topic, Key: key, ID: id, Time: time.Now().UnixMilli()})
	return result.Found, err
}

// Lookup returns a key's entry, or schedule.ErrNotFound.
func (ask Asker) Lookup(ctx context.Context, topic, key string) (Entry, error) {
	result, err := ask.find(ctx, Call{Op: Lookup, Topic: topic, Key: key})
	if err != nil {
		return Entry{}, err
	}
	return result.Entries[0], nil
}

// Peek returns a key's entry, and its message as a subscriber's Marshaler would get it.
func (ask Asker) Peek(ctx context.Context, topic, key string) (Entry, amqp091.Delivery, error) {
	result, err := ask.find(ctx, Call{Op: Peek, Topic: topic, Key: key})
	if err != nil {
		return Entry{}, amqp091.Delivery{}, err
	}
	p, err := Unpack(result.Payload)
	d, _ := wire.Open(wire.Deliver(p, "", ""), "")
	return result.Entries[0], d, err
}

// find returns a result that has an entry, or an error.
func (ask Asker) find(ctx context.Context, call Call) (Result, error) {
	result, err := ask.onKey(ctx, call)
	if err == nil && len(result.Entries) == 0 {
		err = schedule.ErrNotFound
	}
	return result, err
}

// Counts sums the inbox's keys up.
func (ask Asker) Counts(ctx context.Context) (Counts, error) {
	result, err := ask(ctx, Call{Op: Count})
	return result.Counts, err
}

// Pending yields a topic's entries whose keys have the prefix, in order of key.
func (ask Asker) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[Entry, error] {
	return ask.pages(ctx, Call{Op: Page, Topic: rule.Topic(ctx, topic), Key: keyPrefix, Limit: firstPage})
}

// All is Pending for every topic of the inbox, in order of topic.
func (ask Asker) All(ctx context.Context, keyPrefix string) iter.Seq2[Entry, error] {
	return ask.pages(ctx, Call{Op: PageAll, Key: keyPrefix, Limit: firstPage})
}

// pages asks for one page after another. Each but the last ends with the entry at which the next starts.
func (ask Asker) pages(ctx context.Context, first Call) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) {
		if len(first.Key) > rule.MaxKey {
			return // No key is that long.
		}
		for call, more := first, true; more; {
			page, err := ask(ctx, call)
			if err != nil {
				yield(Entry{}, err)
				return
			}
			entries := page.Entries
			more = page.Found && len(entries) > 0
			if more {
				next := entries[len(entries)-1]
				entries = entries[:len(entries)-1]
				call.Topic = next.Topic
				call.From = next.Key
				call.Limit = min(4*call.Limit, largestPage)
			}
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
		}
	}
}
