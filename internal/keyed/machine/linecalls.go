package machine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/schedule"
)

// This file has what the calls on keys do to a line, and what they tell of it.

// stuckAfter is how long a line with a member out may stand still before it is pointed out.
const stuckAfter = 10 * time.Minute

// lineAt returns a key's line, unless it has none or that has no members.
func (m *Machine) lineAt(key index.Position) *line {
	if l := m.lines.byKey[key]; l != nil && !l.isEmpty() {
		return l
	}
	return nil
}

// publicID is the ID by which callers name a line. A message that waits alone under an UntilDone
// rule goes by its own, as under any other rule, so that a caller can tell it from its replacement.
func (l *line) publicID() uint64 {
	if len(l.started) == 0 && len(l.waiting) == 1 && !rule.Queues(l.rule) {
		return l.waiting[0].id
	}
	return l.id
}

// startedInOrder lists the started members, oldest first.
func (l *line) startedInOrder() []*member {
	return slices.SortedFunc(maps.Keys(l.started), func(a, b *member) int { return cmp.Compare(a.number, b.number) })
}

// dropWaiting drops the members that wait their turn, and counts them.
func (m *Machine) dropWaiting(l *line, outcome observe.Outcome) int {
	dropped := len(l.waiting)
	for len(l.waiting) > 0 {
		m.reportMember(l.waiting[0], m.entry(l.waiting[0]), outcome)
		m.removeMember(l.waiting[0])
	}
	return dropped
}

// dropPending also drops the retries that wait. A member that has left goes on, and is not retried.
func (m *Machine) dropPending(l *line, outcome observe.Outcome) int {
	dropped := m.dropWaiting(l, outcome)
	for _, mb := range l.startedInOrder() {
		e := m.entry(mb)
		if m.hasLeft(e) {
			e.Flags |= index.NoRetry
			m.index.Put(e)
			continue
		}
		m.reportMember(mb, e, outcome)
		m.removeMember(mb)
		dropped++
	}
	return dropped
}

// cancelLine tells whether it has dropped any message.
func (m *Machine) cancelLine(l *line) bool {
	m.deferAnswers() // A successor could give a member its turn before it reads the cancel.
	l.pausedUntil = 0
	m.saveLine(l)
	return m.dropPending(l, observe.Cancelled) > 0
}

// nextToRun lists the members that a Move or a Fire concerns: the retries that wait, and the first that waits its turn.
func (m *Machine) nextToRun(l *line) []*member {
	members := slices.DeleteFunc(l.startedInOrder(), func(mb *member) bool { return m.hasLeft(m.entry(mb)) })
	return append(members, l.waiting[:min(len(l.waiting), 1)]...)
}

// moveLine lets nothing of a line start before a time, and makes what is to run next due then.
func (m *Machine) moveLine(l *line, due int64) int {
	m.deferAnswers() // A successor may have other copies.
	members := m.nextToRun(l)
	for _, mb := range members {
		if e := m.entry(mb); due < e.Due && !e.Is(index.Resting) && (l.lent || m.payloadOf(e) == nil) {
			return notKept
		}
	}
	l.pausedUntil = due
	m.saveLine(l)
	for _, mb := range members {
		e := m.entry(mb)
		msg := m.payloadOf(e)
		switch {
		case e.Is(index.Resting) && due <= m.now.UnixMilli():
		case msg == nil || l.lent: // A migration knows the member by its ID.
			e.Due = due
			e.Flags = e.Flags&index.Started | index.Moved
			m.index.Put(e)
		default:
			m.reissue(msg, due)
			m.setMessage(mb, msg, due <= m.now.UnixMilli())
		}
	}
	return done
}

// describeLine adds the state of a key's line to its entry. hasOwn is false if the key has only the line.
func (m *Machine) describeLine(l *line, entry keyed.Entry, hasOwn bool) keyed.Entry {
	entry.Behind = len(l.waiting)
	var e index.Entry // The oldest member's.
	switch {
	case len(l.started) > 0:
		e = m.entry(l.startedInOrder()[0])
		entry.State = schedule.Out
		if e.Is(index.Held) {
			entry.State = schedule.Held
		}
	case !hasOwn:
		e = m.entry(l.waiting[0])
		entry.Behind--
	}
	if !hasOwn {
		entry.Topic = l.key.Topic
		entry.Key = l.key.Key
		entry.UUID = e.UUID
		entry.Due = time.UnixMilli(e.Due)
		entry.ID = l.publicID()
	}
	return entry
}

// summariseLines fills in the longest lines and the stuck ones, and counts the keys that have nothing but a line.
func (m *Machine) summariseLines(summary *keyed.Summary) (keys int) {
	longer := func(a, b keyed.Line) int {
		return cmp.Or(b.Waiting-a.Waiting, a.Since.Compare(b.Since), cmp.Compare(a.Key, b.Key))
	}
	add := func(list []keyed.Line, l keyed.Line) []keyed.Line {
		at, _ := slices.BinarySearchFunc(list, l, longer)
		if at >= keyed.MaxLines {
			return list
		}
		list = slices.Insert(list, at, l)
		return list[:min(len(list), keyed.MaxLines)]
	}
	for _, l := range m.lines.byKey {
		if _, hasOwn := m.index.Get(l.key); !hasOwn && !l.isEmpty() {
			keys++
		}
		public := keyed.Line{Topic: l.key.Topic, Key: l.key.Key, Waiting: len(l.waiting), Out: len(l.started), Since: l.progressAt}
		if public.Waiting > 0 && public.Waiting+public.Out > 1 {
			summary.Lines = add(summary.Lines, public)
		}
		if m.now.Sub(l.progressAt) >= stuckAfter && m.isStuck(l) {
			summary.Stuck = add(summary.Stuck, public)
		}
	}
	return keys
}

// isStuck is true of a line that has long stood still, unless it is only waiting for a due time or its rate.
func (m *Machine) isStuck(l *line) bool {
	for mb := range l.started {
		if m.lines.out[mb] {
			return true
		}
	}
	overdue := m.now.Add(-stuckAfter)
	return len(l.started) == 0 && len(l.waiting) > 0 && l.nextStart.Before(overdue) && m.entry(l.waiting[0]).Due < overdue.UnixMilli()
}
