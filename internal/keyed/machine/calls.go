package machine

import (
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/observe"
)

// The outcomes of a call that changes one key, as a receipt stores them.
const (
	notPending = iota
	done
	notKept
)

// longestBlock is how long a call waits to learn whether a destination takes
// the message that the call is about. The whole inbox waits with it.
const longestBlock = 2 * time.Second

// mustWaitUntil is in the future if the answer to an input depends on a round
// that is under way, or on copies that are still being read.
func (m *Machine) mustWaitUntil(in keyed.Input) (until time.Time) {
	for _, item := range in.Items {
		call, isCall := item.(*keyed.Call)
		if !isCall {
			continue
		}
		if !m.copies.loaded && (call.Op == keyed.Peek || call.Op == keyed.Move || call.Op == keyed.Fire) {
			return m.now.Add(longestBlock)
		}
		d := m.outlets.byPosition[index.Position{Topic: call.Topic, Key: call.Key}]
		// A message that has been refused before is pending until it is known to be taken.
		if d != nil && d.round != nil && (call.Changes() || !d.refused) {
			if end := d.round.began.Add(longestBlock); end.After(until) {
				until = end
			}
		}
	}
	return until
}

// change carries out a call that may change keys, and returns its outcome.
func (m *Machine) change(call *keyed.Call) int {
	if call.Op == keyed.CancelAll {
		return m.cancelAll(call)
	}
	e, found := m.index.Get(index.Position{Topic: call.Topic, Key: call.Key})
	if call.Op == keyed.CancelIf {
		e, found = m.findByID(call.Topic, call.Key, call.ID)
	}
	if !found || call.ID != 0 && call.ID != e.ID || m.hasLeft(e) {
		return notPending
	}
	switch call.Op {
	case keyed.Move:
		return m.move(e, call.Time)
	case keyed.Fire:
		return m.fire(e)
	default:
		m.cancel(e)
		return done
	}
}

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
	return e.Rule == "" && (e.Is(index.MaybeDelivered) || d != nil && (d.round != nil || d.maybeDelivered))
}

func (m *Machine) cancel(e index.Entry) {
	// A successor could release a message that is due, or a last tick, before it reads the cancel.
	if e.Rule != "" || m.isDue(e, 0) {
		m.deferAnswers()
	}
	m.remove(e)
	if !isDetached(e.Position) {
		m.report(e, observe.Cancelled)
	}
}

func (m *Machine) cancelAll(call *keyed.Call) int {
	var entries []index.Entry
	for e := range m.index.From(index.Position{Topic: call.Topic}, call.Key) {
		if e.Topic != call.Topic {
			break
		}
		if !m.hasLeft(e) {
			entries = append(entries, e)
		}
	}
	for _, e := range entries {
		m.cancel(e)
	}
	return len(entries)
}

// move needs the payload only to bring a message forward. Otherwise the carrier
// comes back at the old time, and its entry sends it on.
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
	case due > e.Due && m.outlets.byPosition[e.Position] == nil:
		e.Due = due
		e.Flags = index.Moved
		m.index.Put(e)
	case msg == nil:
		return notKept
	default:
		// The new ID retires the old carrier for good, however often the message moves.
		m.forgetPayload(e)
		msg.ID = m.config.Random() | 1
		msg.Due = due
		msg.Grace = max(m.now.UnixMilli()-due, 0)
		m.enter(msg)
	}
	return done
}

// fire releases a detached copy. So a cancel that comes later is too late for it.
func (m *Machine) fire(e index.Entry) int {
	m.deferAnswers() // A successor may have other copies.
	msg := m.payloadOf(e)
	if msg == nil {
		return notKept
	}
	msg.ID = m.config.Random() | 1
	msg.Due = m.now.UnixMilli()
	msg.Grace = 0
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
	}
	if msg != nil {
		msg.Due = e.Due
	}
	return msg
}
