package machine

import (
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/observe"
)

// Config is what a Machine needs.
type Config struct {
	// RoundWait rounds a wait of up to a day as the ladder will. The verb has nothing to do with
	// the type [Round].
	RoundWait func(wait time.Duration) (time.Duration, error)
	// Random yields numbers that no other machine gets.
	Random func() uint64
	// Memory may be shared with other machines.
	Memory *Memory
	// MessageSize is how many bytes of items, or of entries, share a broker message.
	MessageSize int
	// Name is what Counts calls the dispatcher.
	Name string
	// WithEvents fills Batch.Events in.
	WithEvents bool
}

// Machine is the dispatcher of one inbox, less its I/O. It is for one goroutine, which:
//
//   - gives it each message of the inbox, with Apply;
//   - sends what Answers and Rounds return, and reports on each round with Settle;
//   - stores what Flush returns, and reports on that with Committed;
//   - calls Rounds again by the time of WakeAt.
type Machine struct {
	config Config
	index  *index.Index
	clock  clock
	// now is the time of the call under way, as the clock has corrected it.
	now time.Time
	// inputTag is the delivery tag of the input that brought the message in hand. If the broker will
	// not store that message, that input becomes a dead letter. It is 0 for a message that rests.
	inputTag uint64

	outlets    outlets
	lines      lines
	copies     copies
	outbox     outboxWatch
	used       usedKeys
	lastCounts cachedCounts
	// restingMemory pays for the payloads of deliveries that rest, and of members that have no copy.
	restingMemory account
	// heldPace spaces out the resting messages of all destinations that have refused, if those are
	// many. burstPace does so for the destinations that have never refused.
	heldPace, burstPace restPace
	// series caches recurring rules by their text.
	series map[string]rule.Series
	// lostIndexes has the IDs of the indexes whose loss has been reported.
	lostIndexes map[uint64]bool
	// itemNumber is the place of the request in hand among the items of its input.
	itemNumber uint64
	// lastFired is the time of the last extra run of a schedule.
	lastFired int64
	// lastRareFault is when faultRarely last let a fault through.
	lastRareFault time.Time

	// unacked is the inputs that no batch has acked yet, oldest first.
	unacked []*input
	// next is the batch that is being collected for the next Flush.
	next openBatch
	// answers are safe to give now.
	answers []keyed.Answer
	// deferringBatches counts the batches that are flushed and not committed, and for which answers must wait.
	deferringBatches int
	// uncommittedIDs has the IDs that reissue has given in batches that are not committed yet.
	uncommittedIDs map[uint64]bool
	// blockedUntil is zero unless Apply has refused its last input. It then takes that by this time at the latest.
	blockedUntil time.Time
}

// input is a message of the inbox that is not acked yet.
type input struct {
	tag uint64
	// deliveries counts the due messages that are stored nowhere but in this input. It may be acked
	// only when that is 0.
	deliveries int
}

// New returns the machine of an index that has just been restored. Call Close when its term ends.
func New(config Config, x *index.Index, now time.Time) *Machine {
	m := &Machine{
		config: config, index: x, now: now, restingMemory: account{budget: &config.Memory.resting},
		outlets: newOutlets(), copies: newCopies(config.Memory), outbox: newOutboxWatch(now), used: newUsedKeys(),
		series: map[string]rule.Series{}, lostIndexes: map[uint64]bool{}, uncommittedIDs: map[uint64]bool{},
	}
	m.loadLines()
	m.forgetLostDetached()
	return m
}

// Close gives back what the machine has taken of its Memory.
func (m *Machine) Close() {
	m.copies.memory.give(m.copies.memory.bytes)
	m.restingMemory.give(m.restingMemory.bytes)
}

// Apply takes the next message of the inbox, and keeps its items. It returns false
// if the outcome depends on something that is under way. The caller then tries
// again after each other call, and by the time of WakeAt.
func (m *Machine) Apply(now time.Time, in keyed.Input) (applied bool) {
	term, _ := m.index.NextChunk()
	m.clock.observe(now, in, term)
	m.setTime(now)
	m.blockedUntil = m.mustWaitUntil(in)
	if m.blockedUntil.After(m.now) {
		return false
	}
	m.blockedUntil = time.Time{}

	source := m.addInput(in.Tag)
	if len(in.Items) == 0 {
		return true
	}
	m.next.cause = in.ID
	if in.Redelivered {
		m.index.AddRedelivery(in.ID)
		m.next.hasRedeliveries = true
	}
	if in.Index == 0 && !in.Rescued {
		m.applyRequests(in)
	} else {
		m.applyCarrier(in, source)
	}
	return true
}

// SetAside takes a message of the inbox that cannot be read, in place of Apply.
func (m *Machine) SetAside(now time.Time, letter DeadLetter) {
	m.setTime(now)
	m.addInput(letter.Tag)
	m.next.DeadLetters = append(m.next.DeadLetters, letter)
}

// addInput makes an input the one in hand, and keeps it until a batch acks it.
func (m *Machine) addInput(tag uint64) *input {
	in := &input{tag: tag}
	m.inputTag = tag
	m.unacked = append(m.unacked, in)
	m.next.inputs++
	m.flushWithin(longestGathering)
	return in
}

func (m *Machine) setTime(now time.Time) { m.now = now.Add(m.clock.correction()) }

// Answers returns those that are safe to give now, once each.
func (m *Machine) Answers() []keyed.Answer {
	answers := m.answers
	m.answers = nil
	return answers
}

// WakeAt is when Rounds should be called even if nothing else happens, or zero.
func (m *Machine) WakeAt() time.Time {
	return m.clock.toLocal(Earliest(m.blockedUntil, m.outlets.nextRestAt(), m.outlets.nextWakeAt(), m.lines.nextWakeAt()))
}

// Size counts the pending keys, and those of them that repeat.
func (m *Machine) Size() (keys, schedules int) {
	keys, schedules = m.index.Size()
	// A schedule that takes turns counts twice while a tick is out. Counts is exact.
	return keys + len(m.lines.byKey), schedules
}

// fault adds an error for the operator to the next batch.
func (m *Machine) fault(err error) { m.next.Faults = append(m.next.Faults, err) }

// faultRarely reports at most one fault a second. It is for those that may be met thousands of
// times.
func (m *Machine) faultRarely(err error) (reported bool) {
	if m.now.Sub(m.lastRareFault) < time.Second {
		return false
	}
	m.lastRareFault = m.now
	m.fault(err)
	return true
}

// report adds an event for the Keyed hook to the next batch.
func (m *Machine) report(e index.Entry, outcome observe.Outcome) {
	if m.config.WithEvents {
		m.next.Events = append(m.next.Events, observe.Keyed{Topic: e.Topic, Key: e.Key, UUID: uuidOf(e), Outcome: outcome})
	}
}
