package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
)

// A keyed message lies on the ladder in a carrier, and stays there when it is cancelled,
// replaced or moved. Only its dispatcher knows whether it still counts, and when it is
// due. So a transfer asks that dispatcher about each one that it takes out. It is the
// dispatcher itself of an inbox that has no other.
//
// A dispatcher of format 2 cannot tell a key's messages apart, and a cancel there
// could hit a newer one. Its keys stay where they are, and are named as left.

var errOldDispatcher = errors.New("its dispatcher is of an older release: upgrade or stop the programs that use it")

// dispatcherState is what one inbox's dispatcher said when it was first asked.
type dispatcherState struct {
	counts keyed.Counts
	// unusable is why the dispatcher cannot take part, or nil.
	unusable error
}

// dispatcher asks an inbox's dispatcher once. When it has answered, the messages
// of all earlier requests are on the ladder.
func (b *Broker) dispatcher(ctx context.Context, inbox plan.Inbox) (dispatcherState, error) {
	ask, _ := b.dispatchers.LoadOrStore(inbox, sync.OnceValues(func() (dispatcherState, error) {
		results, err := b.inboxes.AskAll(ctx, inbox, []keyed.Call{{Op: keyed.Count}})
		switch {
		case errors.Is(err, keyed.ErrNoDispatcher):
			return dispatcherState{unusable: err}, nil
		case err != nil:
			return dispatcherState{}, err
		case results[0].Counts.Summary == nil:
			return dispatcherState{counts: results[0].Counts, unusable: errOldDispatcher}, nil
		}
		return dispatcherState{counts: results[0].Counts}, nil
	}))
	return ask.(func() (dispatcherState, error))()
}

// askAbout makes calls on each item, and returns the results in their order.
func (b *Broker) askAbout(ctx context.Context, items []*keyed.Message, call func(*keyed.Message) []keyed.Call) ([][]keyed.Result, error) {
	calls := map[plan.Inbox][]keyed.Call{}
	inboxOf := make([]plan.Inbox, len(items))
	spans := make([][2]int, len(items)) // of each item's calls, among those to its inbox
	for i, item := range items {
		inbox := b.prefix.InboxOf(item.To)
		inboxOf[i] = inbox
		spans[i][0] = len(calls[inbox])
		calls[inbox] = append(calls[inbox], call(item)...)
		spans[i][1] = len(calls[inbox])
	}
	answers := map[plan.Inbox][]keyed.Result{}
	for inbox := range calls {
		var err error
		answers[inbox], err = b.inboxes.AskAll(ctx, inbox, calls[inbox])
		if err != nil {
			return nil, err
		}
		for _, result := range answers[inbox] {
			if result.Refusal == keyed.Unsupported {
				return nil, fmt.Errorf("queue %s: %w", plan.Quote(inbox.Name()), errOldDispatcher)
			}
		}
	}
	results := make([][]keyed.Result, len(items))
	for i, span := range spans {
		results[i] = answers[inboxOf[i]][span[0]:span[1]]
	}
	return results, nil
}

// calls returns what askAbout needs to make these calls on a message, by its ID.
func calls(ops ...keyed.Op) func(*keyed.Message) []keyed.Call {
	return func(item *keyed.Message) []keyed.Call {
		list := make([]keyed.Call, len(ops))
		for i, op := range ops {
			list[i] = keyed.Call{Op: op, Topic: item.Topic, Key: item.Key, ID: item.ID}
		}
		return list
	}
}

func itemsOf(messages []message) []*keyed.Message {
	items := make([]*keyed.Message, len(messages))
	for i := range messages {
		items[i] = messages[i].item
	}
	return items
}

// resolve returns those of the carried messages that still count, each once, with
// their true due times. One that its dispatcher would deliver with no key has lost it.
func (b *Broker) resolve(ctx context.Context, carried []message) ([]message, error) {
	results, err := b.askAbout(ctx, itemsOf(carried), calls(keyed.Identify))
	if err != nil {
		return nil, err
	}
	var current []message
	seen := map[uint64]bool{}
	for i, m := range carried {
		state, err := b.dispatcher(ctx, b.prefix.InboxOf(m.item.To))
		if err != nil {
			return nil, err
		}
		result := results[i][0]
		// The dispatcher delivers a message whose index is lost, since it cannot tell if that was cancelled.
		orphaned := !result.Found && m.index != state.counts.Summary.Index
		if seen[m.item.ID] || !result.Found && !orphaned {
			continue
		}
		seen[m.item.ID] = true
		hasKey := orphaned && m.item.Rule != ""
		if result.Found {
			m.item.Due = result.Entries[0].Due.UnixMilli()
			m.entry = m.item
			hasKey = result.Entries[0].Key != ""
		}
		if !hasKey {
			entry := m.entry
			m, err = unpackKeyless(m.item)
			if err != nil {
				return nil, err
			}
			m.entry = entry
		}
		current = append(current, m)
	}
	return current, nil
}

// OpenInboxes has the dispatchers of the source's inboxes carry out the requests
// that wait there, and notes the keys that cannot be taken. Call it before Waiting.
func (t *Transfer) OpenInboxes(ctx context.Context, names []plan.Inbox) error {
	for _, inbox := range names {
		state, err := t.source.dispatcher(ctx, inbox)
		switch {
		case err != nil:
			return err
		case state.unusable == nil:
			t.inboxes = append(t.inboxes, inbox)
		case state.counts.Keys > 0 || !errors.Is(state.unusable, errOldDispatcher):
			t.leaveKeys(inbox, state.counts.Keys, "the source", state.unusable)
		}
	}
	if !t.copies {
		return nil
	}
	return t.eachKey(ctx, t.sink.expect)
}

func (t *tally) leaveKeys(inbox plan.Inbox, count int, where string, why error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.left[fmt.Sprintf("the keyed messages of %s: on %s, %v", inbox.Name(), where, why)] = Left{Count: count}
	t.leftInboxes[inbox] = true
}

// MissedKeys counts the keys whose messages are still to be taken, and says when the last is due.
// Such a message was on its way between two queues, or came after its queue was read.
func (t *Transfer) MissedKeys(ctx context.Context) (missed Left, err error) {
	err = t.eachKey(ctx, func(inbox plan.Inbox, e keyed.Entry) {
		if t.sink.awaits(inbox, e) && !t.isTakingTurns(inbox, e) {
			missed.add(e.Due)
		}
	})
	return missed, err
}

func (t *Transfer) eachKey(ctx context.Context, visit func(plan.Inbox, keyed.Entry)) error {
	for _, inbox := range t.inboxes {
		if t.isLeft(inbox) {
			continue
		}
		for entry, err := range t.source.inboxes.AskInbox(inbox).All(ctx, "") {
			if err != nil {
				return err
			}
			visit(inbox, entry)
		}
	}
	return nil
}

func (t *tally) isLeft(inbox plan.Inbox) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.leftInboxes[inbox]
}

func (l *Left) add(due time.Time) {
	l.Count++
	if due.After(l.Until) {
		l.Until = due
	}
}
