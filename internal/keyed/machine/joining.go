package machine

import (
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/observe"
)

// This file has the ways in which a message joins a line, and where its payload waits meanwhile.

const (
	// nearFront is the rank below which a member's payload is kept in memory whenever there is room.
	nearFront = 64
	// starvedBytes is how much of a line's front is kept in memory, besides copies, while it is
	// starved: see isStarved.
	starvedBytes = 16 << 20
	// Members behind nearFront must leave 1/deepShare of the memory for copies free.
	deepShare = 4
	// lineRate is in bytes a second, and spaces out the returns of one line's payloads from the ladder.
	lineRate = 250 << 10
	// copiedRest is how long a payload that has a copy rests, once it has been due for long.
	copiedRest = 15 * time.Minute
)

// applyTurnTaker applies the request of a single message that takes turns.
func (m *Machine) applyTurnTaker(msg *keyed.Message) {
	key := keyOf(msg)
	switch msg.Op {
	case keyed.Return:
		m.applyReturn(msg)
		return
	case keyed.First:
		if m.lineAt(key) != nil || m.isKeyTaken(msg) {
			m.report(newEntry(msg), observe.Dropped)
			return
		}
	case keyed.Latest:
		if own, hasOwn := m.index.Get(key); hasOwn {
			m.vacate(own, msg.Made)
			m.index.Remove(key)
		}
		if l := m.lines.byKey[key]; l != nil {
			m.dropPending(l, observe.Replaced)
			l.pausedUntil = 0
		}
	default:
	}
	m.join(msg, msg.Due <= msg.Made)
}

// applyReturn takes a message that a subscriber hands back. A retry keeps its place in the line.
// One that has no place, such as a requeued dead letter, joins the end.
func (m *Machine) applyReturn(msg *keyed.Message) {
	mb := m.lines.byID[msg.Turn.ID]
	switch {
	case mb == nil && m.mustRejoin(msg.Turn):
		m.join(msg, msg.Due <= msg.Made)
	case mb == nil: // It is a duplicate of one that has been settled.
	case m.entry(mb).Is(index.NoRetry):
		m.endTurn(mb)
	default:
		m.recordSettled(mb)
		m.setMessage(mb, msg, msg.Due <= msg.Made)
	}
}

// joinAsTick puts a schedule's tick in its line, in the place of one that has not had its turn.
func (m *Machine) joinAsTick(e index.Entry, msg *keyed.Message) {
	tick := *msg
	m.standForMissedTicks(&tick)
	sealed, err := tick.WithoutKey()
	switch {
	case err != nil:
		m.addDeadLetter(msg, err)
	case m.mustSkipTick(msg):
	default:
		if l := m.lines.byKey[keyOf(msg)]; l != nil {
			m.dropWaiting(l, observe.Replaced)
			m.changeRule(l, msg.Rule)
		}
		sealed.Op = keyed.Return
		sealed.Key = msg.Key
		sealed.Rule = msg.Rule
		sealed.ID = m.config.Random() | 1
		sealed.UUID = keyed.TickUUID(msg.Topic, msg.Key, msg.Due)
		m.join(sealed, true)
	}
	m.deferAnswers() // A successor could run this tick ahead of a cancel.
	if isDetached(e.Position) {
		m.remove(e)
	} else {
		m.advance(e, msg, m.now, false)
	}
}

// mustSkipTick is true where a tick would take the place of messages that it may not replace: those of
// InOrder or Limit, or a newer one that has replaced the tick's schedule.
func (m *Machine) mustSkipTick(tick *keyed.Message) bool {
	l := m.lineAt(keyOf(tick))
	if l == nil || l.rule == tick.Rule {
		return false
	}
	own, _ := m.index.Get(keyOf(tick))
	return rule.Queues(l.rule) || own.Rule == ""
}

// join adds a message to the end of its key's line.
func (m *Machine) join(msg *keyed.Message, isDue bool) {
	if m.lines.byID[msg.ID] != nil {
		return // A client in another language has sent one request twice.
	}
	l := m.lineFor(msg)
	if msg.Op != keyed.Return {
		m.changeRule(l, msg.Rule)
	}
	mb := m.addMember(l, msg.ID)
	l.waiting = append(l.waiting, mb)
	m.setMessage(mb, msg, isDue)
}

// lineFor returns the line of a message's key, which it makes if there is none.
func (m *Machine) lineFor(msg *keyed.Message) *line {
	key := keyOf(msg)
	l := m.lines.byKey[key]
	if l == nil {
		l = m.addLine(key, m.config.Random(), msg.Rule)
		l.queue = strings.Clone(msg.To.Key)
		m.saveLine(l)
	}
	return l
}

// changeRule gives a line the limits of its newest message.
func (m *Machine) changeRule(l *line, text string) {
	if l.rule == text {
		return
	}
	l.setRule(text)
	// The wait that an earlier, slower rate has set is cut short, but not to less than a duplicate's
	// grant may last.
	if limit := m.now.Add(max(l.interval(), keyed.GrantLasts+clockMargin)); l.nextStart.After(limit) {
		l.nextStart = limit
		m.lines.markChanged(l)
	}
	m.saveLine(l)
}

// setMessage makes msg the member's current message, and sends it to the ladder. If it is not known to
// be due, it becomes so when it comes back, behind every cancel that was in time.
func (m *Machine) setMessage(mb *member, msg *keyed.Message, isDue bool) {
	l := mb.line
	if mb.id != msg.ID {
		m.forgetMessage(mb)
		mb.id = msg.ID
		m.lines.byID[mb.id] = mb
	}
	if mb.rank() == 0 && l.pausedUntil > max(msg.Due, m.now.UnixMilli()) {
		msg.Due = l.pausedUntil
		isDue = false
	}
	e := index.Entry{Position: mb.at, ID: msg.ID, Due: msg.Due, UUID: msg.UUID}
	if l.started[mb] {
		e.Flags = index.Started
	}
	if isDue {
		m.markDue(mb, e, msg)
		return
	}
	m.index.Put(e)
	m.keepPayload(mb, msg)
	m.sendOn(msg)
}

// markDue marks a member as due, which its entry shows as index.Resting, and starts it if it is its
// turn. msg has come from a request or from the ladder.
func (m *Machine) markDue(mb *member, e index.Entry, msg *keyed.Message) {
	l := mb.line
	if !e.Is(index.Resting) {
		e.Flags |= index.Resting
		m.index.Put(e)
	}
	switch {
	case !l.started[mb] || m.outlets.byPosition[mb.at] != nil:
	case mb.unclaimed && !l.lent:
		// It was refused, and memory had no room for it. The rate has counted it, and holds the others back until it is claimed.
		m.offerMember(mb, e, msg)
	case !slices.Contains(l.ready, mb):
		l.ready = append(l.ready, mb)
	}
	m.next.resting = append(m.next.resting, outgoing{Message: msg, tag: m.inputTag})
	// The payload is at hand now, so the member can start even if memory has no room to keep it.
	m.startTurns(l, msg)
	if m.outlets.byPosition[mb.at] == nil {
		m.keepPayload(mb, msg)
	}
}

// keepPayload keeps a member's message in memory, so that it can start as soon as it is its turn.
func (m *Machine) keepPayload(mb *member, msg *keyed.Message) {
	near := mb.rank() < nearFront
	spare := m.copies.memory.limit / deepShare
	if near || m.copies.memory.used.Load()+spare < m.copies.memory.limit {
		m.keepCopy(msg)
	}
	size := msg.Size() + deliveryOverhead
	if m.copies.has(msg.ID) || mb.payload != nil {
		return
	}
	wantedSoon := m.isStarved(mb.line) && mb.rank()*size < starvedBytes
	if near && m.restingMemory.take(size, 0) || wantedSoon && m.restingMemory.take(size, restingBytes/2) {
		mb.payload = msg.Clone()
		mb.memory = size
	}
}

// isStarved is true of a line that has lately had to wait for a payload to come back from the
// ladder.
func (m *Machine) isStarved(l *line) bool { return m.now.Sub(l.starvedAt) < longestUsualRest }

// memberRestWait is how long the payload of a member that has been due for age is to rest. One
// with no copy should be back by the time of its turn. One with a copy should come back seldom,
// but a successor that lacks the copy must wait for it. So near the front its rests grow only with its age.
func (m *Machine) memberRestWait(mb *member, age time.Duration, size int) time.Duration {
	timeToFront := func(bytesPerSecond float64) time.Duration {
		return time.Duration(float64(mb.rank()*(size+messageCost)) / bytesPerSecond * float64(time.Second))
	}
	switch {
	case m.copies.has(mb.id) && (age < longestUsualRest || mb.rank() < nearFront):
		return max(timeToFront(lineRate), longestUsualRest, min(age/2, copiedRest))
	case m.copies.has(mb.id):
		return max(timeToFront(lineRate), copiedRest)
	case m.isStarved(mb.line) && mb.payload == nil:
		return timeToFront(burstRate)
	default:
		return max(timeToFront(lineRate), min(age, longestUsualRest))
	}
}
