package keyed

import (
	"fmt"
	"time"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/observe"
)

// respitePerChunk puts off a new dispatcher's first snapshot, by how much it had to read.
const respitePerChunk = 100 * time.Millisecond

// Waiter is what a machine must know of the place where messages wait.
// A backend.Backend is one.
type Waiter interface {
	Limit() time.Duration
	Round(wait time.Duration) (time.Duration, error)
}

// Config is what a Machine needs.
type Config struct {
	Waiter Waiter
	// Limits defaults to DefaultLimits.
	Limits Limits
	// Random yields numbers that no other machine gets. Release calls it too.
	Random func() uint64
	// Name is what Counts calls the dispatcher.
	Name string
	// WithEvents fills Output.Events in.
	WithEvents bool
}

// Machine is the dispatcher of one inbox, less its I/O. It is for one goroutine,
// except that another may call Release.
type Machine struct {
	config  Config
	state   *state
	journal journal
	pacer   pacer
	// parsed caches recurring rules by their text.
	parsed map[string]rule.Series
	// lostIndexes are the other identities that have been reported.
	lostIndexes map[uint64]bool

	// out and waiting gather until the next Flush. waiting is the items that go
	// round, through the backend and the inbox.
	out     Output
	waiting []*Item
	linger  linger
}

// Output is what a batch asks for. The package's comment gives the order.
type Output struct {
	Carriers []Carrier
	// Releases are for [Machine.Release].
	Releases []Release
	// Chunk is nil if nothing has changed.
	Chunk *Chunk
	// Answers is filled in by Step alone.
	Answers []Answer
	Events  []observe.Keyed
	// Faults are for the operator, and stop nothing.
	Faults []error
}

// Restored is a machine that has read its index.
type Restored struct {
	Machine *Machine
	// Opening begins the machine's term. It must be stored before the first step.
	Opening *Chunk
	// Seqs has, for each body read, the number by which a chunk will retire it.
	Seqs []uint64
	// Damage is set if the index could not be used. The machine then starts a
	// new one, and delivers the messages of the old one as they come due.
	Damage error
}

// Restore makes a machine of all the bodies in an index, in any order.
func Restore(config Config, bodies [][]byte, now time.Time) Restored {
	if config.Limits == (Limits{}) {
		config.Limits = DefaultLimits
	}
	m := &Machine{config: config, parsed: map[string]rule.Series{}, lostIndexes: map[uint64]bool{}}
	restored := Restored{Machine: m, Seqs: make([]uint64, len(bodies))}
	m.journal = journal{limits: config.Limits, index: config.Random() | 1, base: 1, heldSince: now}

	chunks, err := readChunks(bodies)
	var terms uint64
	for _, c := range chunks {
		terms = max(terms, c.self.term>>32)
	}
	m.journal.term = (terms+1)<<32 | config.Random()>>32
	m.state = newState()
	if len(chunks) > 0 {
		err = m.load(chunks, restored.Seqs)
	}
	if err != nil {
		restored.Damage = fmt.Errorf("%w: %w; its messages will be delivered, cancelled or not", ErrIndexLost, err)
	}
	restored.Opening = m.journal.flush(m.state, now, true)
	return restored
}

// load changes nothing unless the whole chain can be read.
func (m *Machine) load(chunks []stored, seqs []uint64) error {
	needed, err := chain(chunks)
	if err != nil {
		return err
	}
	loaded, err := replay(needed)
	if err != nil {
		return err
	}
	for _, c := range needed {
		seqs[c.place] = c.self.seq
		m.journal.held.chunks++
		m.journal.held.bytes += len(c.changes)
	}
	head := needed[len(needed)-1]
	m.state = loaded
	m.journal.index = head.index
	m.journal.last = head.self
	m.journal.base = head.base
	// The chunks may be old, and have been delivered often, so a policy could soon
	// drop them. They are written again at once, or soon if there are many.
	respite := time.Duration(m.journal.held.bytes/m.config.Limits.ChunkSize) * respitePerChunk
	m.journal.heldSince = m.journal.heldSince.Add(min(respite-m.config.Limits.MaxAge, 0))
	return nil
}

// Apply takes messages of the inbox, whose items it keeps, and returns their answers.
//
// The inbox's order is already stored, and a successor would find the same
// answers in it. So they may be given at once, unless there is doubt. Then these
// and all later ones must wait until the next Flush is committed.
func (m *Machine) Apply(now time.Time, inputs []Input) (answers []Answer, doubt bool) {
	s := step{Machine: m, now: now}
	waitingBefore := len(m.waiting)
	for i := range inputs {
		s.apply(&inputs[i])
	}
	m.limitLinger(now, m.waiting[waitingBefore:])
	return s.answers, s.doubt
}

// Full tells whether it is time to Flush, so that the chunk stays under 1 MiB.
func (m *Machine) Full() bool { return len(m.state.changes) >= m.config.Limits.ChunkSize }

// Flush returns what the messages since the last Flush have caused.
func (m *Machine) Flush(now time.Time) Output { return m.flush(now, false) }

// Touch is a Flush that always has a chunk. A dispatcher that gets that back
// from the index knows that it is still in office.
func (m *Machine) Touch(now time.Time) Output { return m.flush(now, true) }

func (m *Machine) flush(now time.Time, force bool) Output {
	out := m.out
	out.Carriers = m.carriers(now, m.waiting)
	out.Chunk = m.journal.flush(m.state, now, force)
	m.out = Output{}
	m.waiting = nil
	m.linger = linger{}
	return out
}

// Step is Apply and Flush, for a caller that gives every answer last.
func (m *Machine) Step(now time.Time, inputs []Input) Output {
	answers, _ := m.Apply(now, inputs)
	out := m.Flush(now)
	out.Answers = answers
	return out
}

// NextFlush is when Flush should be called even if the inbox is empty, to compact the index.
func (m *Machine) NextFlush(now time.Time) time.Time {
	if m.journal.snapshot != nil || m.journal.snapshotDue(m.state, now) {
		return now
	}
	return m.journal.heldSince.Add(m.config.Limits.MaxAge)
}

// Size counts the pending keys, and those of them that repeat.
func (m *Machine) Size() (keys, schedules int) { return m.state.table.keys, m.state.table.schedules }
