package machine

import (
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/observe"
)

// Every batch costs a chunk and at least one carrier. Its callers have their
// answers already, so one with nothing pressing in it waits for more.
const (
	longestGathering = 50 * time.Millisecond
	// A batch is held for at most 1/gatheringShare of the shortest wait in it. That is half of what
	// the ladder may round a wait by, so what is left of a wait such as 10 s still takes the same
	// rungs.
	gatheringShare = 200
	// maxInputs is the most that a batch waits for. Three batches are under way at
	// once, and must not use the prefetch up.
	maxInputs = keyed.Prefetch / 4
)

// Batch is what must be stored and then done, in this order, for all that has happened since the last one.
type Batch struct {
	// 1. These are stored. Copies may fail.
	Carriers    []Carrier
	DeadLetters []DeadLetter
	Copies      [][]byte
	// 2. Chunk, unless it is nil, is added to the index.
	Chunk *index.Chunk
	// 3. Answers are sent, and the inputs with these tags are acked. The batch is then committed.
	Answers []keyed.Answer
	Acks    []uint64
	// 4. Rounds are offered.
	Rounds []*Round

	Events []observe.Keyed
	// Faults are for the operator, and stop nothing.
	Faults []error
	// ResignAfter is not 0 if there is work that only another program can do.
	// The term should then end once it has lasted this long.
	ResignAfter time.Duration

	// defersAnswers is set if a successor could decide otherwise, so that answers must wait until the batch is committed.
	defersAnswers bool
	// reissued has the IDs that reissue has given in this batch.
	reissued []uint64
}

// DeadLetter is a message that cannot be read or delivered.
type DeadLetter struct {
	amqp091.Delivery
	// Cause is one of those in package wire.
	Cause  string
	Reason error
	// Tag is that of the input that brought it, or 0.
	Tag uint64
}

// openBatch is the batch that the next Flush will finish.
type openBatch struct {
	Batch
	// These messages need carriers. Those in waiting are not due yet. Those in resting are due, and
	// wait for their destination or their turn.
	waiting, resting []outgoing
	tallies          map[tally]int
	// summaries lack their count of carriers, which is known only once those are made.
	summaries []*keyed.Summary

	inputs int
	// cause is the ID of the last bundle that was applied, or 0. hasRedeliveries is set if any was
	// redelivered.
	cause           uint64
	hasRedeliveries bool
	// flushBy is zero while there is nothing to do.
	flushBy time.Time
}

// flushWithin brings the next Flush forward to at most wait from now.
func (m *Machine) flushWithin(wait time.Duration) {
	m.next.flushBy = Earliest(m.next.flushBy, m.now.Add(wait))
}

// Full tells whether the batch should be flushed before any more is applied.
func (m *Machine) Full() bool { return m.index.Full() }

// FlushAt is when Flush should be called. It may be long past.
func (m *Machine) FlushAt(now time.Time) time.Time {
	if m.next.inputs >= maxInputs || m.Full() {
		return now
	}
	return Earliest(m.clock.toLocal(m.next.flushBy), m.index.NextFlush(now))
}

// Flush returns the next batch. With withChunk it has a chunk even if nothing has changed.
func (m *Machine) Flush(now time.Time, withChunk bool) *Batch {
	m.setTime(now)
	m.carryResting()
	m.carryWaiting()
	m.finishCarriers(now)
	m.saveTallies(m.next.tallies)
	if m.next.hasRedeliveries {
		m.index.SaveRedeliveries(now)
	}
	g := m.next
	m.next = openBatch{}
	for _, summary := range g.summaries {
		m.addTallies(carriersNote, &summary.Carriers)
		m.addTallies(onRungsNote, &summary.CarriersOnRungs)
	}

	batch := &g.Batch
	batch.Copies = m.copies.takeNew(m.config.MessageSize)
	if batch.defersAnswers {
		m.deferringBatches++
	}
	// A carrier names the chunk that follows it, so there must be one.
	if withChunk || len(batch.Carriers) > 0 {
		batch.Chunk = m.index.ForceFlush(now)
	} else {
		batch.Chunk = m.index.Flush(now)
	}
	// Acks keep their order, so that a redelivered input is never older than its receipt.
	for len(m.unacked) > 0 && m.unacked[0].deliveries == 0 {
		batch.Acks = append(batch.Acks, m.unacked[0].tag)
		m.unacked = m.unacked[1:]
	}
	return batch
}

// Committed is told of each batch, in order, once its inputs are acked.
func (m *Machine) Committed(batch *Batch) {
	if batch.defersAnswers {
		m.deferringBatches--
	}
	for _, id := range batch.reissued {
		delete(m.uncommittedIDs, id)
	}
}

// Drop ends the messages of a carrier that could not be stored, and whose input has become a dead letter instead.
func (m *Machine) Drop(now time.Time, carrier Carrier) {
	m.setTime(now)
	for _, item := range carrier.Items {
		if msg, isMessage := item.(*keyed.Message); isMessage {
			if e, counts := m.entryOf(msg); counts && e.Position != (index.Position{}) {
				m.remove(e)
				m.flushWithin(0)
			}
		}
	}
}
