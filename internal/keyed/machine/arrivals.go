package machine

import (
	"errors"
	"fmt"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
)

var errRescued = errors.New("a policy pushed requests out of the inbox: their messages are delivered, and their cancels ignored; run `millpond repair --shield`")

// applyCarrier takes messages that have come back from the ladder. A request that
// a policy has put out of order comes here too, since it could undo a later one.
func (m *Machine) applyCarrier(in keyed.Input, source *input) {
	if _, applied := m.index.Receipt(in.ID); applied {
		return
	}
	arrived := m.now
	if in.Stamp != 0 {
		arrived = Earliest(arrived, m.clock.arrivedBy(in.Stamp))
	}
	// An orphan is a message whose entry may be lost: another index knew it, or this one lacks its
	// chunk.
	orphaned := in.Index != m.index.ID() || m.index.Lacks(in.Origin)
	if orphaned {
		m.reportLoss(in)
	}

	// A successor may apply most carriers again with no harm. Two kinds need a receipt, so that it does
	// not. One has orphans, which it would adopt twice. The other has come back early, and it would find
	// a message due that is sent on here, and release that ahead of a cancel that was in time.
	needsReceipt := orphaned
	var due []*keyed.Message
	for _, item := range in.Items {
		msg, isMessage := item.(*keyed.Message)
		if !isMessage {
			if !item.HasResult() {
				m.passOnUnknown(item.(*keyed.Unknown), in.Index)
			}
			continue
		}
		sentFor := msg.Due
		e, counts := m.entryOf(msg)
		// A message that has been moved since it was sent has come only part of the way too.
		partOfTheWay := in.Interim || msg.Due != sentFor
		switch {
		case !counts && orphaned:
			m.adoptOrphan(msg)
		case !counts:
		case e.Is(index.Resting) || !partOfTheWay && msg.Due <= arrived.UnixMilli():
			due = append(due, msg)
		default:
			m.sendOn(msg)
			needsReceipt = needsReceipt || !partOfTheWay && msg.Op != keyed.Pass
			if isMember(e.Position) {
				m.keepPayload(m.lines.byID[e.ID], msg)
			} else if msg.Op != keyed.Pass && !isDetached(e.Position) {
				m.keepCopy(msg)
			}
		}
	}
	if needsReceipt {
		m.index.AddReceipt(in.ID, "")
		m.deferAnswers()
	}
	for _, msg := range due {
		d := m.fallDue(msg, in, source)
		// A successor skips an input that has a receipt, so the message needs a new carrier. So does one
		// whose destination is refusing, which would only keep the input unacked.
		if d != nil && (needsReceipt || !d.outlet.wouldTry(m.now)) {
			m.rest(d)
		}
	}
}

// reportLoss reports each kind of orphan once.
func (m *Machine) reportLoss(in keyed.Input) {
	if m.lostIndexes[in.Index] {
		return
	}
	m.lostIndexes[in.Index] = true
	switch in.Index {
	case 0:
		m.fault(errRescued)
	case m.index.ID():
		m.fault(fmt.Errorf("%w in part: its newest chunk is missing, so the messages that it named are delivered, cancelled or not", index.ErrLost))
	default:
		m.fault(fmt.Errorf("%w: messages came back that index %016x knew, and they are delivered, cancelled or not", index.ErrLost, in.Index))
	}
}

// adoptOrphan delivers a message whose entry is lost. It does so with no key, since
// that may have been used since. A schedule goes on, unless its key has been.
func (m *Machine) adoptOrphan(msg *keyed.Message) {
	if msg.Op == keyed.Repeat {
		e, taken := m.index.Get(keyOf(msg))
		// The lost chunk may have had only the schedule's latest ticks.
		if !taken || e.Rule == msg.Rule && e.Due < msg.Due && !m.hasFallenDue(e) {
			m.forgetPayload(e)
			msg.Grace = 0
			m.enter(msg)
		}
		return
	}
	if msg.TakesTurns() {
		m.join(msg, false)
		return
	}
	pass, err := msg.WithoutKey()
	if err != nil {
		m.addDeadLetter(msg, err)
		return
	}
	pass.ID = 0
	m.countKeyless(pass)
	m.sendOn(pass)
}
