package machine

import (
	"errors"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/observe"
)

// unknownItemPause is how long an item of a later release waits before a dispatcher sees it again.
const unknownItemPause = 4 * time.Second

var errUnknownItem = errors.New("a request is of a later release, and waits for a dispatcher that knows it: upgrade this program")

// applyRequests applies a caller's bundle, and answers it. To apply one twice could undo what came
// after it. So a bundle that has a receipt is only answered again, from the outcomes in that.
func (m *Machine) applyRequests(in keyed.Input) {
	if in.Made != 0 {
		m.outbox.see(m.now, in.Made)
	}
	outcomes, applied := m.index.Receipt(in.ID)
	receipt := codec.Reader{Rest: outcomes}
	var (
		results     []keyed.Result
		newOutcomes []byte
		changed     bool
	)
	for i, item := range in.Items {
		m.itemNumber = uint64(i)
		m.recordUse(item, in.Made)
		switch item := item.(type) {
		case *keyed.Message:
			if !applied {
				m.applyMessage(item)
				changed = changed || item.Op != keyed.Pass
			}
		case *keyed.Call:
			switch {
			case !item.Changes():
				results = append(results, m.query(item))
			case applied:
				results = append(results, resultOf(item, receipt.Count()))
			default:
				outcome := m.change(item)
				results = append(results, resultOf(item, outcome))
				newOutcomes = codec.AppendCount(newOutcomes, outcome)
				changed = true
			}
		case *keyed.Unknown:
			if item.HasResult() {
				results = append(results, keyed.Result{Refusal: keyed.Unsupported})
				m.askForSuccessor(m.now)
			} else if !applied {
				m.passOnUnknown(item, 0)
				changed = true
			}
		}
	}
	if in.ReplyTo == "" {
		newOutcomes = nil
	} else {
		m.answer(keyed.Answer{To: in.ReplyTo, Bundle: in.ID, Old: in.OldCaller, Results: results})
	}
	if changed {
		m.index.AddReceipt(in.ID, string(newOutcomes))
	}
}

// answer gives an answer at once, unless it or an earlier one must wait for a chunk.
func (m *Machine) answer(a keyed.Answer) {
	if m.next.defersAnswers || m.deferringBatches > 0 {
		m.next.Answers = append(m.next.Answers, a)
		m.flushWithin(0)
	} else {
		m.answers = append(m.answers, a)
	}
}

// deferAnswers is called when a successor could decide otherwise. Answers then wait for the next chunk.
func (m *Machine) deferAnswers() {
	m.next.defersAnswers = true
	m.flushWithin(0)
}

// applyMessage applies the request that brings a message.
func (m *Machine) applyMessage(msg *keyed.Message) {
	switch {
	case msg.Op == keyed.Pass:
		m.countKeyless(msg)
		m.sendOn(msg)
	case msg.Migrated:
		m.applyMigrated(msg)
	case msg.TakesTurns():
		m.applyTurnTaker(msg)
	case msg.Op == keyed.First:
		m.takeKeyIfFree(msg)
	default:
		m.takeKey(msg)
	}
}

// takeKeyIfFree drops the message if its key is taken.
func (m *Machine) takeKeyIfFree(msg *keyed.Message) {
	if m.isKeyTaken(msg) {
		m.report(newEntry(msg), observe.Dropped)
	} else {
		m.takeKey(msg)
	}
}

// isKeyTaken tells whether a request's key has a schedule, or a message that was not due when the request was made.
func (m *Machine) isKeyTaken(msg *keyed.Message) bool {
	e, found := m.index.Get(keyOf(msg))
	return found && (e.Rule != "" || !m.isDue(e, msg.Made))
}

// takeKey puts a message or a schedule in the place of whatever its key has.
func (m *Machine) takeKey(msg *keyed.Message) {
	old, taken := m.index.Get(keyOf(msg))
	if msg.Op == keyed.Repeat && old.Rule != "" {
		if msg.Rule == old.Rule {
			m.renew(old, msg)
			return
		}
		m.countFromLastTick(old, msg)
	}
	if taken {
		m.vacate(old, msg.Made)
	}
	if msg.Op != keyed.Repeat || !m.hasEnded(msg) {
		m.enter(msg)
	} else if taken {
		m.index.Remove(old.Position)
	}
}

// vacate makes way for a request that was made at this time. A message that was due by then goes on
// without its key, and any other ends. The caller replaces or removes the key's entry.
func (m *Machine) vacate(old index.Entry, made int64) {
	// A schedule holds one tick, and must not leave one more each time it is replaced.
	heldTick := old.Rule != "" && old.Is(index.Held)
	if m.isDue(old, made) && !heldTick {
		m.detach(old)
		return
	}
	m.forgetPayload(old)
	m.report(old, observe.Replaced)
}

// passOnUnknown keeps an item for a dispatcher that can read it. It loses its place in the inbox's order.
func (m *Machine) passOnUnknown(item *keyed.Unknown, indexID uint64) {
	bundle := keyed.Bundle{ID: m.config.Random(), Index: indexID, Items: []keyed.Item{item}}
	m.next.Carriers = append(m.next.Carriers, Carrier{Bundle: bundle, Wait: unknownItemPause, Tag: m.inputTag})
	m.faultRarely(errUnknownItem)
	m.askForSuccessor(m.now)
}
