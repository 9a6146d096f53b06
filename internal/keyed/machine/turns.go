package machine

import (
	"cmp"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// This file has a member's turn: how it starts, and what subscribers say of it until it ends.

const (
	// maxStarted bounds the members of a line with no limit on those in flight. So a flood
	// under such a key stays out of the user's queue too.
	maxStarted = 1024
	// rateSlack is how much of a pause a line with a rate may make up for. It covers the
	// time that a message takes to reach a subscriber.
	rateSlack = 20 * time.Millisecond
	// clockMargin is how far a subscriber's clock may be behind, when it judges whether its grant has
	// expired.
	clockMargin = time.Second
)

// startDueTurns looks at every line that has changed, or whose time has come.
func (m *Machine) startDueTurns() {
	all := &m.lines
	for l := range all.drain(m.now) {
		m.startTurns(l, nil)
		switch {
		case !l.isEmpty():
		case l.heldBackUntil().After(m.now):
			all.sleep(l, l.heldBackUntil()) // The next message must still wait until then.
		default:
			all.sleep(l, time.Time{})
			delete(all.byKey, l.key)
			m.index.Remove(l.position())
			m.flushWithin(longestGathering)
		}
	}
}

// startTurns offers all members of a line that may be offered now. inHand is a message that the caller has, or nil.
func (m *Machine) startTurns(l *line, inHand *keyed.Message) {
	// More would pile up in the user's queue, and then start faster than the rate allows.
	maxUnclaimed := int(l.limits.PerSecond * rateSlack.Seconds())
	for {
		mb, e := m.nextInLine(l)
		if mb == nil || l.lent || l.unclaimed > maxUnclaimed {
			return
		}
		if until := latest(l.nextStart, l.stoppedUntil); until.After(m.now) {
			m.lines.sleep(l, until)
			return
		}
		msg := inHand
		if msg == nil || msg.ID != mb.id {
			msg = m.payloadOf(e)
		}
		switch {
		case l.started[mb]:
			l.ready = l.ready[1:]
		case msg == nil:
			l.starvedAt = m.now
			return // It starts when it comes back from the ladder.
		default:
			l.waiting = l.waiting[1:]
			l.started[mb] = true
		}
		if msg != nil {
			m.offerMember(mb, e, msg)
		}
	}
}

// nextInLine returns the member that is to be offered next, with its entry. It returns nil if that is
// not due, or if the limit on those in flight allows none.
func (m *Machine) nextInLine(l *line) (*member, index.Entry) {
	for ; len(l.ready) > 0; l.ready = l.ready[1:] {
		mb := l.ready[0]
		if e := m.entry(mb); l.started[mb] && e.Is(index.Resting) && m.outlets.byPosition[mb.at] == nil {
			return mb, e
		}
	}
	if len(l.waiting) > 0 && len(l.started) < l.places() {
		if e := m.entry(l.waiting[0]); e.Is(index.Resting) {
			return l.waiting[0], e
		}
	}
	return nil, index.Entry{}
}

// places is how many members may be started at once.
func (l *line) places() int { return cmp.Or(l.limits.InFlight, maxStarted) }

// offerMember makes a delivery of a member that has its turn, and counts it against the line's rate.
func (m *Machine) offerMember(mb *member, e index.Entry, msg *keyed.Message) {
	l := mb.line
	l.progressAt = m.now
	e.Flags |= index.Started
	m.index.Put(e)
	m.freePayload(mb)
	d := m.startDelivery(msg, e, nil)
	m.keepInMemory(d)

	if l.limits.PerSecond > 0 && !mb.unclaimed {
		mb.unclaimed = true
		l.unclaimed++
		l.nextStart = latest(l.nextStart, m.now.Add(-rateSlack)).Add(l.interval())
		m.saveLine(l)
	}
}

// heldBackUntil is when neither the rate nor a pause holds back the line's next message.
func (l *line) heldBackUntil() time.Time { return latest(l.nextStart, time.UnixMilli(l.pausedUntil)) }

// interval is the least time between two starts.
func (l *line) interval() time.Duration {
	if l.limits.PerSecond == 0 {
		return 0
	}
	return time.Duration(float64(time.Second) / l.limits.PerSecond)
}

// turnOf is what a member's message carries into the user's queue.
func (m *Machine) turnOf(mb *member, priority uint8) wire.Turn {
	m.markOut(mb)
	mb.hasPriority = priority != 0
	turn := wire.Turn{ID: mb.id, Index: m.index.ID()}
	// The first offer carries a grant, so the subscriber need not ask before it starts. After a later
	// offer it must ask, since the first may be done meanwhile. Under a rate limit it must too, so
	// that the next start counts from this one's.
	if mb.line.limits.PerSecond == 0 && mb.grantedAt.IsZero() {
		m.grant(mb)
		turn.Granted = m.now.UnixMilli()
	}
	return turn
}

// grant records that a subscriber may start a member for the next keyed.GrantLasts. An earlier
// grant may be a duplicate's, which must not start after the next member has.
func (m *Machine) grant(mb *member) {
	if !mb.grantedAt.IsZero() {
		mb.earlierGrantsEnd = mb.grantedAt.Add(keyed.GrantLasts + clockMargin)
	}
	mb.grantedAt = m.now
	if l := mb.line; mb.earlierGrantsEnd.After(latest(l.grantsEnd, m.now)) {
		l.grantsEnd = mb.earlierGrantsEnd
		m.saveLine(l)
	}
}

// markQueued records that the user's queue has a member. Its payload is then needed no more.
func (m *Machine) markQueued(mb *member) {
	e := m.entry(mb)
	if e.Is(index.Out) {
		return
	}
	m.forgetPayload(e)
	e.Flags = e.Flags&index.NoRetry | index.Started | index.Out
	m.index.Put(e)
	m.flushWithin(longestGathering)
	m.reportMember(mb, e, observe.Released)
}

// applySubscriberCall applies a subscriber's Claim, Touch or Done. Found says that the member has its
// turn.
func (m *Machine) applySubscriberCall(call *keyed.Call) keyed.Result {
	mb := m.lines.byID[call.ID]
	switch {
	case mb == nil && m.mustRejoin(wire.Turn{ID: call.ID, Index: uint64(call.Time)}):
		return keyed.Result{Refusal: keyed.NoTurn}
	case mb == nil || !mb.line.started[mb]:
		return keyed.Result{}
	case call.Op == keyed.Done:
		m.endTurn(mb)
		return keyed.Result{Found: true}
	}
	m.markQueued(mb)
	m.lines.out[mb] = true
	mb.watch = vanishWatch{heardAt: m.now, offeredAt: mb.watch.offeredAt}
	if call.Op != keyed.Claim {
		return keyed.Result{Found: true}
	}
	if l := mb.line; mb.unclaimed {
		// Its start may be long after its release.
		l.nextStart = latest(l.nextStart, m.now.Add(time.Duration(l.unclaimed)*l.interval()-rateSlack))
		m.clearUnclaimed(mb)
		m.saveLine(l)
	}
	m.grant(mb)
	return keyed.Result{Found: true}
}

// clearUnclaimed lets a line with a rate offer its next member.
func (m *Machine) clearUnclaimed(mb *member) {
	if mb.unclaimed {
		mb.unclaimed = false
		mb.line.unclaimed--
		m.lines.markChanged(mb.line)
	}
}

// endTurn ends a member that was out.
func (m *Machine) endTurn(mb *member) {
	m.markQueued(mb)
	m.recordSettled(mb)
	m.removeMember(mb)
	m.flushWithin(longestGathering)
}

// mustRejoin is true of a message that has no place in a line, and has not had its run. Any
// other message that has no place is a duplicate of one that has been settled.
func (m *Machine) mustRejoin(turn wire.Turn) bool {
	return turn.ID == 0 || turn.Index != m.index.ID() || m.index.Note(noteName(vanishedNote, turn.ID)) != ""
}

func (m *Machine) reportMember(mb *member, e index.Entry, outcome observe.Outcome) {
	m.report(index.Entry{Position: mb.line.key, UUID: e.UUID}, outcome)
}
