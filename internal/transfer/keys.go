package transfer

import (
	"context"
	"errors"
	"fmt"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
)

// A keyed message lies on the ladder in a carrier, and stays there when it is cancelled,
// replaced or moved. Only its dispatcher knows whether it still counts, and when it is
// due. So a transfer asks that dispatcher about each one that it takes out. It is the
// dispatcher itself of an inbox that has no other.

// storeCarried gives the sink those of a page's carried messages that still count, each once
// and with its true due time. It marks the carriers that must stay.
func (t *Transfer) storeCarried(ctx context.Context, carried []carriedMessage) error {
	t.resolving.Lock()
	defer t.resolving.Unlock()
	results, err := askEach(ctx, t.source, carried, func(m carriedMessage) question {
		if t.copies || m.item.TakesTurns() {
			return t.source.refOf(m.item).question(keyed.Identify)
		}
		return t.source.refOf(m.item).question(keyed.Lend)
	})
	if err != nil {
		return err
	}
	var going []message
	seen := map[uint64]bool{}
	for i, m := range carried {
		result := results[i]
		switch {
		case result.Refusal == keyed.KeyIsOut:
			m.carrier.staysForTurns = true
		case result.Found && m.item.TakesTurns():
			m.carrier.staysForTurns = true
			err = t.payloads.add(m.item.ID, m.item.Encode())
		case !seen[m.item.ID] && (result.Found || m.isOrphan):
			seen[m.item.ID] = true
			err = t.source.resolve(&m.message, result)
			going = append(going, m.message)
		}
		if err != nil {
			return err
		}
	}
	return t.sink.store(ctx, going)
}

// storeFromCopies takes from the dispatcher's copies the keys whose messages a pass has not found.
// A schedule that RabbitMQ delays by itself would otherwise stay for ever, since each tick waits there anew.
func (t *Transfer) storeFromCopies(ctx context.Context, keys []*line, missed *Missed) error {
	results, err := askEach(ctx, t.source, keys, func(l *line) question { return l.key.withID(l.entry.ID).question(keyed.Fetch) })
	if err != nil {
		return err
	}
	var copies []carriedMessage
	for i, result := range results {
		if !result.Found {
			missed.Keys.add(1, keys[i].entry.Due)
			continue
		}
		m := newKeyed(keyed.DecodeMessage(result.Payload))
		accepted, err := t.sink.accepts(ctx, &m)
		if err != nil {
			return err
		}
		if accepted {
			copies = append(copies, carriedMessage{m, &opened{}})
		}
	}
	if len(copies) == 0 {
		return nil
	}
	return t.storeCarried(context.WithoutCancel(ctx), copies)
}

// resolve makes a carried message what its dispatcher would deliver, which may have lost its key.
func (b *Broker) resolve(m *message, identified keyed.Result) (err error) {
	var entry ref
	hasKey := m.item.Rule != ""
	if identified.Found {
		entry = b.refOf(m.item)
		m.item.Due = identified.Entries[0].Due.UnixMilli()
		hasKey = identified.Entries[0].Key != ""
	}
	if !hasKey {
		*m, err = unpackKeyless(m.item)
	}
	m.entry = entry
	return err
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
			if topics := state.counts.Summary.Topics; len(topics) > 0 && topics[0].Topic == "" {
				t.hasKeyless = true
			}
		case state.counts.Keys > 0 || !errors.Is(state.unusable, errOldDispatcher):
			t.leaveKeys(inbox, state.counts.Keys, "the source", state.unusable)
		}
	}
	return t.sink.begin(ctx)
}

// leaveKeys names an inbox's keys among the left, once.
func (t *Transfer) leaveKeys(inbox plan.Inbox, count int, where string, why error) {
	if _, isNamed := t.leftInboxes.Swap(inbox, true); !isNamed {
		t.Leave(Left{What: fmt.Sprintf("the keyed messages of %s: on %s, %v", inbox.Name(), where, why), Count: count})
	}
}

func (t *Transfer) eachKey(ctx context.Context, visit func(ref, keyed.Entry) error) error {
	for _, inbox := range t.inboxes {
		if _, isLeft := t.leftInboxes.Load(inbox); isLeft {
			continue
		}
		for entry, err := range t.source.inboxes.AskInbox(inbox).All(ctx, "") {
			if err == nil {
				err = visit(ref{inbox: inbox.Label, topic: entry.Topic, key: entry.Key}, entry)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}
