package transfer

import (
	"context"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// Messages that take turns wait for others of their key, in an order that only their
// dispatcher knows, and one of them may be running. On another broker they could start
// out of turn. So they stay, except one that is alone under an UntilDone rule.

const leftForTurns = "keyed messages that take turns with others of their key: let the source's subscribers finish them"

// keyName is a key within a vhost.
type keyName struct {
	inbox      plan.Inbox
	topic, key string
}

// keepTurns returns the messages that may go to the sink, and the IDs of those that
// stay for their turns. It needs t.resolving.
func (t *Transfer) keepTurns(ctx context.Context, current []message) (going []message, staying map[uint64]bool, err error) {
	var withKeys []message
	for _, m := range current {
		if m.item == nil {
			going = append(going, m)
		} else {
			withKeys = append(withKeys, m)
		}
	}
	results, err := t.source.askAbout(ctx, itemsOf(withKeys), calls(keyed.Lookup))
	if err != nil {
		return nil, nil, err
	}
	staying = map[uint64]bool{}
	for i, m := range withKeys {
		var entry keyed.Entry
		if results[i][0].Found {
			entry = results[i][0].Entries[0]
		}
		if !t.mustKeepTurn(m, entry) {
			going = append(going, m)
			continue
		}
		staying[m.item.ID] = true
		t.takingTurns[keyName{t.source.prefix.InboxOf(m.item.To), m.item.Topic, m.item.Key}] = true
		t.leave(leftForTurns, time.Time{})
	}
	return going, staying, nil
}

// mustKeepTurn is given the entry of the message's key, or zero.
func (t *Transfer) mustKeepTurn(m message, entry keyed.Entry) bool {
	takesTurns := rule.TakesTurns(m.item.Rule)
	hasCompany := entry.Behind > 0 || entry.State == schedule.Out || takesTurns && entry.State == schedule.Held
	if m.kind == Schedule || !takesTurns {
		// To cancel it on the source would also drop what waits its turn under the key, such as a tick's retry.
		return hasCompany && !t.copies
	}
	return hasCompany || m.entry == nil || m.item.Op != keyed.First && m.item.Op != keyed.Latest
}

// isTakingTurns is true of a key whose messages have been left for their turns, or
// whose one message is in the user's queue already.
func (t *Transfer) isTakingTurns(inbox plan.Inbox, e keyed.Entry) bool {
	return t.takingTurns[keyName{inbox, e.Topic, e.Key}] || e.State == schedule.Out && e.Behind == 0 && e.Repeats == ""
}
