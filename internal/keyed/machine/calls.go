package machine

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/observe"
)

// The outcomes of a call that changes one key, as a receipt stores them. That of a CancelAll is a count.
const (
	notPending = iota
	done
	notKept
)

// longestBlock is how long a call waits to learn whether a destination takes
// the message that the call is about. The whole inbox waits with it.
const longestBlock = 2 * time.Second

// mustWaitUntil is in the future if the answer to an input depends on a round
// that is under way, or on copies that are still being read. It is also for a message that a
// Fire or Move has sent, until that call is committed: a successor with no copy would refuse the call.
func (m *Machine) mustWaitUntil(in keyed.Input) (until time.Time) {
	for _, item := range in.Items {
		if msg, isMessage := item.(*keyed.Message); isMessage && m.uncommittedIDs[msg.ID] {
			return m.now.Add(longestBlock)
		}
		call, isCall := item.(*keyed.Call)
		if !isCall {
			continue
		}
		if !m.copies.loaded && (call.Op == keyed.Peek || call.Op == keyed.Fetch || call.Op == keyed.Move || call.Op == keyed.Fire) {
			return m.now.Add(longestBlock)
		}
		for _, d := range m.offeredUnder(call) {
			// A message that has been refused before is pending until it is known to be taken.
			if call.Changes() || !d.refused {
				until = latest(until, d.round.began.Add(longestBlock))
			}
		}
	}
	return until
}

// offeredUnder lists the deliveries in open rounds that have the key of a call, or the prefix of a CancelAll.
func (m *Machine) offeredUnder(call *keyed.Call) (offered []*delivery) {
	if call.Op != keyed.CancelAll {
		if d := m.outlets.byPosition[keyOfCall(call)]; d != nil && d.round != nil {
			return []*delivery{d}
		}
		return nil
	}
	for round := range m.outlets.rounds {
		for _, d := range round.deliveries {
			if d.at.Topic == call.Topic && strings.HasPrefix(d.at.Key, call.Key) {
				offered = append(offered, d)
			}
		}
	}
	return offered
}

// reissue gives a message that a call sends off anew its due time, and a new ID, which retires its
// old carrier for good. The ID depends only on the call and the message, so a successor that applies the
// call again gets the same, and recognises the message if that is on its way already. It must not depend on
// what became of the input's other calls, which a successor with fewer copies may refuse.
func (m *Machine) reissue(msg *keyed.Message, due int64) {
	msg.ID = rand.NewPCG(m.next.cause+m.itemNumber, msg.ID).Uint64() | 1
	msg.Due = due
	msg.Grace = 0
	m.uncommittedIDs[msg.ID] = true
	m.next.reissued = append(m.next.reissued, msg.ID)
}

// change carries out a call that may change keys, and returns its outcome.
func (m *Machine) change(call *keyed.Call) int {
	if call.Op == keyed.CancelAll {
		return m.cancelAll(call)
	}
	if call.Op == keyed.Remove {
		return m.removeExactly(call)
	}
	e, found, l := m.subjectOf(call)
	switch {
	case call.Op == keyed.Move && found:
		return m.move(e, call.Time)
	case call.Op == keyed.Fire && found:
		return m.fire(e, call.Time)
	case call.Op == keyed.Move && l != nil:
		return m.moveLine(l, call.Time)
	case call.Op == keyed.Fire && l != nil && len(m.nextToRun(l)) > 0:
		return m.moveLine(l, min(call.Time, m.now.UnixMilli()))
	case call.Op == keyed.Move || call.Op == keyed.Fire:
		return notPending
	}
	if found {
		m.cancel(e)
	}
	droppedMembers := l != nil && m.cancelLine(l)
	if found || droppedMembers {
		return done
	}
	return notPending
}

// subjectOf returns the pending message that a call concerns, if found, and the line that it
// concerns, or nil. With no ID, those are all that its key has.
func (m *Machine) subjectOf(call *keyed.Call) (e index.Entry, found bool, l *line) {
	key := keyOfCall(call)
	l = m.lineAt(key)
	if l != nil && call.ID == l.publicID() {
		return index.Entry{}, false, l
	}
	if call.Op == keyed.CancelIf {
		e, found = m.findByID(call.Topic, call.Key, call.ID)
	} else {
		e, found = m.index.Get(key)
	}
	found = found && (call.ID == 0 || call.ID == e.ID) && !m.hasLeft(e)
	// A call that names a schedule concerns the line of its ticks too.
	if call.ID == 0 || found && e.Position == key {
		return e, found, l
	}
	return e, found, nil
}

// resultOf turns an outcome into what the caller gets.
func resultOf(call *keyed.Call, outcome int) keyed.Result {
	switch {
	case call.Op == keyed.CancelAll:
		return keyed.Result{Cancelled: outcome}
	case outcome == notKept:
		return keyed.Result{Refusal: keyed.NotKept}
	}
	return keyed.Result{Found: outcome == done}
}

// hasLeft is true of a single message that its destination may have already.
// Nobody can be promised that it will not come, so it counts as released.
func (m *Machine) hasLeft(e index.Entry) bool {
	d := m.outlets.byPosition[e.Position]
	return e.Rule == "" && (e.Is(index.MaybeDelivered|index.Out) || d != nil && (d.round != nil || d.maybeDelivered))
}

// cancel ends a message that has not left.
func (m *Machine) cancel(e index.Entry) {
	// A successor could release a message that is due, or a last tick, before it reads the cancel.
	if e.Rule != "" || m.hasFallenDue(e) {
		m.deferAnswers()
	}
	m.remove(e)
	if !isDetached(e.Position) && !isMember(e.Position) {
		m.report(e, observe.Cancelled)
	}
}

// cancelAll cancels each key that has the call's prefix.
func (m *Machine) cancelAll(call *keyed.Call) (cancelled int) {
	var keys []string
	for e := range m.keysFrom(index.Position{Topic: call.Topic}, call.Key) {
		if e.Topic != call.Topic {
			break
		}
		keys = append(keys, e.Key)
	}
	for _, key := range keys {
		if m.change(&keyed.Call{Op: keyed.Cancel, Topic: call.Topic, Key: key}) == done {
			cancelled++
		}
	}
	return cancelled
}

// move changes a message's due time, by sending its copy to the ladder. With no copy it can only
// make it later: its carrier then comes back at the old time, and is sent on.
func (m *Machine) move(e index.Entry, due int64) int {
	m.deferAnswers() // A successor may have other copies.
	if e.Rule != "" {
		tick, err := m.tickFrom(e, due)
		if err != nil {
			return notKept
		}
		if tick.IsZero() {
			m.cancel(e)
			return done
		}
		due = tick.UnixMilli()
	}
	msg := m.payloadOf(e)
	switch {
	case due == e.Due:
	case due > e.Due && msg == nil:
		e.Due = due
		e.Flags = index.Moved
		m.index.Put(e)
	case msg == nil:
		return notKept
	default:
		m.forgetPayload(e)
		m.reissue(msg, due)
		m.enter(msg)
	}
	return done
}

// fire releases a key's message now, from its copy. That is detached from the key, so a later
// cancel does not stop it.
func (m *Machine) fire(e index.Entry, at int64) int {
	m.deferAnswers() // A successor may have other copies.
	msg := m.payloadOf(e)
	if msg == nil {
		return notKept
	}
	m.reissue(msg, at)
	if e.Rule == "" {
		m.remove(e)
	} else {
		// The extra run's UUID comes from its time, so that must be no other run's.
		msg.Due = max(msg.Due, m.lastFired+1)
		if msg.Due == e.Due {
			msg.Due++
		}
		m.lastFired = msg.Due
	}
	fired := newEntry(msg)
	m.report(fired, outcomeOf(fired))
	fired.Position = detachedAt(msg.Topic, msg.ID)
	m.index.Put(fired)
	m.sendOn(msg)
	return done
}

// payloadOf returns a copy of an entry's message that the caller may change, or nil if memory has none.
func (m *Machine) payloadOf(e index.Entry) *keyed.Message {
	msg := m.copies.get(e.ID)
	if d := m.outlets.byPosition[e.Position]; d != nil {
		msg = d.message.Clone()
	} else if mb := m.lines.byID[e.ID]; mb != nil && mb.payload != nil {
		msg = mb.payload.Clone()
	}
	if msg != nil {
		msg.Due = e.Due
	}
	return msg
}
