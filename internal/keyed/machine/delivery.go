package machine

import (
	"container/list"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// A delivery rests once it has kept its input unacked for restAfter.
	restAfter = 500 * time.Millisecond
	// While such deliveries come to more than maxUnackedBytes, no input is read. Resting would write
	// each three more times, so the oldest still waits, unless its destination starts no round for slowRound.
	maxUnackedBytes = 8 << 20
	slowRound       = 40 * time.Millisecond
	// deliveryOverhead is about what a delivery takes in memory, besides its message's texts.
	deliveryOverhead = 512
	// shortBacklog is the longest backlog that may use all of the memory for resting: see
	// keepInMemory.
	shortBacklog = 64
)

// delivery is a message that is due, and that its destination has not taken yet.
// It is either in the backlog of its outlet or in a round.
type delivery struct {
	message *keyed.Message
	// at is where its entry is. It is zero for a message with no key that has never rested.
	at     index.Position
	outlet *outlet
	// backlog and element are nil while it is in a round.
	backlog *list.List
	element *list.Element
	round   *Round

	// source is the input that brought it, at since. It is nil once the delivery rests.
	source *input
	since  time.Time
	// rested is set once its entry says that it rests. The entry then also says whether it has been offered.
	rested bool
	// carrier is the ID of the carrier in which it rests, or 0 until that is made.
	carrier uint64
	// memory is what it has taken of the budget for resting.
	memory int

	// refused is set once its destination has refused it, or has been refusing others.
	refused bool
	// maybeDelivered is set if an earlier offer had no clear answer.
	maybeDelivered bool
	// ended is read by whoever offers its round.
	ended atomic.Bool
}

// tag is that of its source, or 0.
func (d *delivery) tag() uint64 {
	if d.source == nil {
		return 0
	}
	return d.source.tag
}

// fallDue takes a message that has come back from the ladder and is due. It returns the message's
// new delivery, if it has made one.
func (m *Machine) fallDue(msg *keyed.Message, in keyed.Input, source *input) *delivery {
	e, counts := m.entryOf(msg)
	if !counts {
		return nil
	}
	if isMember(e.Position) {
		m.markDue(m.lines.byID[e.ID], e, msg)
		return nil
	}
	if e.Rule != "" && wasRefused(e) && !isDetached(e.Position) && m.skipHeldTick(e, msg) {
		return nil
	}
	if d := m.outlets.byPosition[e.Position]; d != nil {
		// Any other carrier of this message is a duplicate, and ends here.
		if d.carrier == in.ID {
			m.restAgain(d, source.tag)
		}
		return nil
	}
	d := m.startDelivery(msg, e, source)
	if d != nil && !d.rested {
		d.maybeDelivered = in.Redelivered
	}
	return d
}

// wasRefused tells whether the destination has refused this very message. A tick that has just
// replaced a held one is Held too, but not yet Resting.
func wasRefused(e index.Entry) bool { return e.Is(index.Held) && e.Is(index.Resting) }

// startDelivery puts a message in its destination's backlog. With no source, the caller must make it rest.
// It returns nil for a tick that takes turns, or that only another dispatcher can deal with.
func (m *Machine) startDelivery(msg *keyed.Message, e index.Entry, source *input) *delivery {
	if e.Rule != "" && !isDetached(e.Position) {
		if _, err := m.seriesOf(e.Rule); err != nil {
			m.leaveToSuccessor(e, msg, err)
			return nil
		}
	}
	if rule.TakesTurns(e.Rule) {
		m.joinAsTick(e, msg)
		return nil
	}
	d := &delivery{
		message: msg, at: e.Position, source: source, since: m.now, rested: e.Is(index.Resting),
		refused: wasRefused(e), maybeDelivered: e.Is(index.MaybeDelivered),
	}
	m.outlets.add(d)
	return d
}

// leaveToSuccessor holds a tick whose rule this dispatcher cannot read, so that it could not work
// out the next tick.
func (m *Machine) leaveToSuccessor(e index.Entry, msg *keyed.Message, reason error) {
	e.Flags |= index.Resting | index.Held
	m.index.Put(e)
	m.next.resting = append(m.next.resting, outgoing{Message: msg, tag: m.inputTag})
	m.faultRarely(fmt.Errorf("the schedule under key %s of %s waits for a dispatcher that can read its rule: %w", plan.Quote(e.Key), plan.Quote(e.Topic), reason))
	m.askForSuccessor(time.UnixMilli(e.Due))
	m.flushWithin(0)
}

// replacePayload gives a delivery a message that has come in a request.
func (m *Machine) replacePayload(d *delivery, msg *keyed.Message) {
	m.outlets.leaveInput(d)
	m.freeMemory(d)
	d.message = msg
	m.rest(d)
}

// rest sends a delivery to the ladder, so that its input can be acked.
func (m *Machine) rest(d *delivery) {
	tag := d.tag()
	m.outlets.leaveInput(d)
	if d.at == (index.Position{}) {
		d.message.ID = m.config.Random() | 1
		d.at = detachedAt(d.message.Topic, d.message.ID)
		m.index.Put(index.Entry{Position: d.at, ID: d.message.ID, Due: d.message.Due})
		m.outlets.byPosition[d.at] = d
	}
	m.restAgain(d, tag)
	m.keepInMemory(d)
	if d.memory == 0 && d.round == nil {
		m.endDelivery(d) // It will be tried again when it comes back.
	}
}

// keepInMemory gives a delivery that has no source its share of the budget, if there is room.
func (m *Machine) keepInMemory(d *delivery) {
	// A long backlog leaves room for the first deliveries of other destinations.
	var spare int64
	if d.outlet.backlogLen() > shortBacklog {
		spare = restingBytes / 6
	}
	size := d.message.Size() + deliveryOverhead
	if size > keyed.BundleSize {
		spare = restingBytes * 2 / 3 // Each is copied several times as it passes, which needs memory too.
	}
	if d.memory == 0 && m.restingMemory.take(size, spare) {
		d.memory = size
		d.message = d.message.Clone()
	}
}

// restAgain makes a new carrier for a delivery. tag is that of the input that brought the last one.
func (m *Machine) restAgain(d *delivery, tag uint64) {
	d.carrier = 0
	d.rested = true
	d.refused = d.refused || d.outlet.cause != "" && !d.outlet.isShared()
	m.saveState(d)
	m.next.resting = append(m.next.resting, outgoing{Message: d.message, delivery: d, tag: tag})
	m.flushWithin(0)
}

// saveState writes the state of a delivery that rests to its entry.
func (m *Machine) saveState(d *delivery) {
	e, _ := m.index.Get(d.at)
	flags := e.Flags&^(index.Held|index.MaybeDelivered) | index.Resting
	if d.refused {
		flags |= index.Held
	}
	if d.maybeDelivered || d.round != nil {
		flags |= index.MaybeDelivered
	}
	if flags != e.Flags {
		e.Flags = flags
		m.index.Put(e)
	}
}

// restOverdue makes the deliveries rest that have kept their inputs unacked for long enough.
func (m *Machine) restOverdue() {
	for d := m.outlets.oldestUnacked(); d != nil && !m.outlets.nextRestAt().After(m.now); d = m.outlets.oldestUnacked() {
		m.rest(d)
	}
}

// Backlogged tells whether destinations must take some deliveries before more inputs are applied.
func (m *Machine) Backlogged() bool { return m.outlets.unackedBytes > maxUnackedBytes }

// endDelivery takes a delivery out of memory. Its entry is the caller's concern.
func (m *Machine) endDelivery(d *delivery) {
	if d.source != nil {
		m.flushWithin(0) // Its input may be ready for its ack.
	}
	m.outlets.remove(d)
	m.freeMemory(d)
}

func (m *Machine) freeMemory(d *delivery) {
	m.restingMemory.give(d.memory)
	d.memory = 0
}

// finish ends a delivery that its destination has taken, or that is a dead letter.
func (m *Machine) finish(d *delivery, offered time.Time) {
	m.inputTag = d.tag()
	m.endDelivery(d)
	m.flushWithin(0)
	e, hasEntry := m.index.Get(d.at)
	if !hasEntry {
		return
	}
	if isMember(d.at) {
		m.markQueued(m.lines.byID[e.ID])
		return
	}
	if !isDetached(d.at) {
		m.report(e, outcomeOf(e))
	}
	if e.Rule != "" && !isDetached(d.at) {
		m.advance(e, d.message, offered, d.maybeDelivered)
	} else {
		m.remove(e)
	}
}

// addDeadLetter makes a dead letter of a message that can never be delivered.
func (m *Machine) addDeadLetter(msg *keyed.Message, reason error) {
	p, err := msg.Open()
	if err != nil {
		p.Body = []byte(msg.Payload)
	}
	d, _ := wire.Open(wire.Deliver(p, msg.To.Exchange, msg.To.Key), "")
	m.next.DeadLetters = append(m.next.DeadLetters, DeadLetter{Delivery: d, Cause: wire.CauseRejected, Reason: reason, Tag: m.inputTag})
	m.flushWithin(0)
}
