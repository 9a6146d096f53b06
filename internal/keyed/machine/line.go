package machine

import (
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// line is the messages of one key that take turns. It exists for as long as it has any.
//
// A member waits until it is due, is first in line, and fits the limits. It is then
// started: it takes one of the key's places, and is released. It keeps that place
// until a subscriber says that it is done. A retry replaces its payload, and keeps the place.
//
// A line is stored as an index entry, whose fields it reuses: see saveLine.
type line struct {
	agendaState
	key index.Position
	id  uint64
	// queue is the user's, to which its messages go.
	queue string
	// rule is that of its newest message, and gives the limits.
	rule   string
	limits rule.Limits

	// waiting is in the order of publishing.
	waiting []*member
	started map[*member]bool
	// ready has the started members that are due, and are yet to be offered.
	ready []*member
	// joined counts all its members so far, and so numbers them.
	joined uint64
	// unclaimed counts the members that are offered, and that no subscriber has begun. It is kept only
	// under a rate limit.
	unclaimed int

	// pausedUntil is what Move has set. nextStart is the earliest time at which the next member may be
	// offered, by the rate limit and by the grants that a duplicate may still hold.
	pausedUntil int64
	nextStart   time.Time
	// grantsEnd is the latest earlierGrantsEnd of its members. A successor knows nothing of those, and
	// takes this for nextStart.
	grantsEnd time.Time
	// stoppedUntil keeps members from starting while a migration looks at the line. It is not stored.
	stoppedUntil time.Time
	// lent does so once another broker may have some of them, until the line is empty.
	lent bool
	// progressAt is when a member last started or ended, or when this term began.
	progressAt time.Time
	// starvedAt is when a member last could not start because its payload was only on the ladder.
	starvedAt time.Time
}

// member is one message of a line. Its entry has its due time and state.
type member struct {
	line *line
	at   index.Position
	id   uint64
	// number is its place in the order of publishing.
	number uint64
	// payload is set if the message is kept here, since it has no copy. memory is what that has taken
	// of the budget for resting.
	payload *keyed.Message
	memory  int

	// The rest is about its time in the user's queue, and is not stored.

	// unclaimed is set while it counts in its line's unclaimed.
	unclaimed bool
	// hasPriority is set if it may leave the queue in another order than it came.
	hasPriority bool
	// grantedAt is when a subscriber was last allowed to start it: see Machine.grant. All grants
	// before that one have expired by earlierGrantsEnd.
	grantedAt, earlierGrantsEnd time.Time
	watch                       vanishWatch
}

// lines is all lines, and their members by ID.
type lines struct {
	// agenda has those in which a member may be able to start, now or at a time.
	agenda[*line]
	byKey map[index.Position]*line
	byID  map[uint64]*member
	// out has the members that a destination has, or may have.
	out map[*member]bool
	// lastEndedOffer is the latest time at which a member was offered that has since been settled, by queue.
	lastEndedOffer map[string]time.Time
}

// loadLines makes the lines that the index describes.
func (m *Machine) loadLines() {
	m.lines = lines{
		byKey: map[index.Position]*line{}, byID: map[uint64]*member{}, out: map[*member]bool{}, lastEndedOffer: map[string]time.Time{},
		agenda: newAgenda[*line](),
	}
	byID := map[uint64]*line{}
	for e := range m.index.Under(lineTopics, index.Position{}, "") {
		l := m.addLine(e.Position, e.ID, e.Rule)
		l.queue = e.UUID
		l.pausedUntil = e.Due
		l.lent = e.Is(index.Lent)
		l.nextStart = time.UnixMilli(e.BackBy)
		byID[l.id] = l
	}
	// A member's key is its line's ID and its own number, so each line's members come in order.
	for e := range m.index.Under(memberTopics, index.Position{}, "") {
		r := codec.Reader{Rest: e.Key}
		l := byID[r.Fixed()]
		if l == nil {
			continue
		}
		l.joined = r.Fixed()
		mb := m.addMember(l, e.ID)
		if !e.Is(index.Started) {
			l.waiting = append(l.waiting, mb)
			continue
		}
		l.started[mb] = true
		if e.Is(index.Out | index.MaybeDelivered) {
			// An earlier dispatcher's grant may not have expired.
			m.grant(mb)
			m.markOut(mb)
		}
	}
}

func isMember(at index.Position) bool { return strings.HasPrefix(at.Topic, memberTopics) }

func (m *Machine) addLine(key index.Position, id uint64, text string) *line {
	key = index.Position{Topic: strings.Clone(key.Topic), Key: strings.Clone(key.Key)}
	l := &line{key: key, id: id, started: map[*member]bool{}, progressAt: m.now}
	l.setRule(text)
	m.lines.byKey[key] = l
	m.lines.markChanged(l)
	return l
}

func (l *line) setRule(text string) {
	l.rule = strings.Clone(text)
	l.limits, _ = rule.LimitsOf(text) // Its publisher has checked it. An unknown rule is taken for InOrder.
}

// addMember gives a member the line's next number.
func (m *Machine) addMember(l *line, id uint64) *member {
	mb := &member{line: l, id: id, number: l.joined}
	mb.at = index.Position{Topic: memberTopics + l.key.Topic, Key: string(codec.AppendFixed(codec.AppendFixed(nil, l.id), mb.number))}
	l.joined++
	m.lines.byID[id] = mb
	return mb
}

func (l *line) position() index.Position {
	return index.Position{Topic: lineTopics + l.key.Topic, Key: l.key.Key}
}

func (m *Machine) saveLine(l *line) {
	nextStart := max(keyed.Millis(latest(l.nextStart, l.grantsEnd)), 0)
	e := index.Entry{Position: l.position(), ID: l.id, UUID: l.queue, Due: l.pausedUntil, BackBy: nextStart, Rule: l.rule}
	if l.lent {
		e.Flags = index.Lent
	}
	m.index.Put(e)
}

func (l *line) isEmpty() bool { return len(l.waiting)+len(l.started) == 0 }

// rank is about how many members are to start before this one.
func (mb *member) rank() int {
	if mb.line.started[mb] {
		return 0
	}
	return int(mb.number - mb.line.waiting[0].number)
}

// entry returns a member's entry in the index.
func (m *Machine) entry(mb *member) index.Entry {
	e, _ := m.index.Get(mb.at)
	return e
}

// removeMember ends a member, whatever its state.
func (m *Machine) removeMember(mb *member) {
	l := mb.line
	m.index.Remove(mb.at)
	m.forgetMessage(mb)
	switch {
	case l.started[mb]:
		delete(l.started, mb)
		l.progressAt = m.now
	case l.waiting[0] == mb:
		l.waiting = l.waiting[1:]
	default:
		l.waiting = slices.DeleteFunc(l.waiting, func(other *member) bool { return other == mb })
	}
	if l.lent && l.isEmpty() {
		l.lent = false
		l.stoppedUntil = time.Time{}
		m.saveLine(l)
	}
	m.lines.markChanged(l)
}

// forgetMessage drops all that is known of a member's present message. The member keeps its place.
func (m *Machine) forgetMessage(mb *member) {
	m.forgetPayload(index.Entry{Position: mb.at, ID: mb.id})
	m.freePayload(mb)
	m.clearUnclaimed(mb)
	delete(m.lines.byID, mb.id)
	delete(m.lines.out, mb)
	if mb.earlierGrantsEnd.After(mb.line.nextStart) {
		mb.line.nextStart = mb.earlierGrantsEnd
	}
	*mb = member{line: mb.line, at: mb.at, number: mb.number}
}

func (m *Machine) freePayload(mb *member) {
	m.restingMemory.give(mb.memory)
	mb.memory = 0
	mb.payload = nil
}

// NextTurnAt is when a key's rate next lets a message start, or zero. WakeAt is never later.
func (m *Machine) NextTurnAt() time.Time { return m.clock.toLocal(m.lines.nextWakeAt()) }
