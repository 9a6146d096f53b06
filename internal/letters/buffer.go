package letters

import (
	"cmp"
	"math"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// usualPriority is what RabbitMQ takes a message with no priority to have.
const usualPriority = 4

// buffer is the selected letters of a reading. From RabbitMQ 4 a queue gives out
// higher priorities first, so the buffer owns a spool for each, to merge by age.
// One goroutine uses it, and may hand its runs to others.
type buffer struct {
	selection Selection
	runs      runs
	// read is the position of the next letter, and matched counts those in the runs.
	read, matched int
}

// run is the letters of one priority, up to an offset in their spool.
type run struct {
	spool *Spool
	count int
	end   int64
}

// runs has a run for each priority.
type runs map[uint8]run

// isUsual tells whether there are letters, and none has a priority.
func (r runs) isUsual() bool { return len(r) == 1 && r[usualPriority].count > 0 }

// newBuffer returns a buffer whose first letter will have the given position.
func newBuffer(selection Selection, position int) *buffer {
	return &buffer{selection: selection, runs: runs{}, read: position}
}

// addPage reads one page, and returns false at the end of the letters.
func (b *buffer) addPage(reader Reader) (more bool, err error) {
	most := math.MaxInt
	if limit := b.selection.oldestOnly(); b.matched == b.read && b.matched < limit {
		// Whatever is read and not wanted has to be put back.
		most = limit - b.matched
	}
	n, err := reader.Page(most, b.add)
	return n > 0 && b.read < reader.Len(), err
}

func (b *buffer) add(raw amqp091.Delivery) error {
	entry := Entry{Position: b.read, Raw: raw}
	b.read++
	priority := cmp.Or(raw.Priority, usualPriority)
	r := b.runs[priority]
	if limit := b.selection.oldestOnly(); limit > 0 && r.count == limit || !b.selection.matches(raw) {
		return nil
	}
	if r.spool == nil {
		r.spool = &Spool{}
	}
	err := r.spool.Add(entry)
	b.runs[priority] = run{spool: r.spool, count: r.count + 1, end: r.spool.Size()}
	b.matched++
	return err
}

// hasOldest tells whether the buffer holds all that its limit asks for. Once a
// priority has turned up, older letters may be anywhere in the queue.
func (b *buffer) hasOldest() bool { return b.runs.isUsual() && b.matched == b.selection.oldestOnly() }

// entries returns a function that gives the letters within the limit one by one, and then nil.
func (b *buffer) entries() func() (*Entry, error) {
	merged := newMerger(b.selection.NewestFirst && b.selection.Limit > 0)
	given := 0
	return func() (*Entry, error) {
		if given == b.selection.Limit && given > 0 {
			return nil, nil
		}
		given++
		return merged.next(b.runs)
	}
}

// close is for when nothing fills the buffer any more.
func (b *buffer) close() {
	for _, r := range b.runs {
		r.spool.Close()
	}
}

// merger reads a buffer's runs by age. Letters of one priority keep their order.
// To read newest first, it needs runs that grow no more.
type merger struct {
	newestFirst bool
	sources     map[uint8]*source
}

// source is a merger's place in one run, and the entry that it has read ahead.
type source struct {
	offset int64
	read   int
	head   *Entry
	diedAt time.Time
}

func newMerger(newestFirst bool) *merger {
	return &merger{newestFirst: newestFirst, sources: map[uint8]*source{}}
}

// next returns the first entry of the runs that it has not returned yet, or nil.
func (m *merger) next(all runs) (*Entry, error) {
	var first *source
	for priority, r := range all {
		s := m.sources[priority]
		if s == nil {
			s = &source{}
			if m.newestFirst {
				s.offset = r.end
			}
			m.sources[priority] = s
		}
		if s.head == nil && s.read < r.count {
			if err := m.advance(s, r.spool, len(all) > 1); err != nil {
				return nil, err
			}
		}
		if s.head != nil && (first == nil || s.isOlder(first) != m.newestFirst) {
			first = s
		}
	}
	if first == nil {
		return nil, nil
	}
	entry := first.head
	first.head = nil
	return entry, nil
}

func (m *merger) advance(s *source, spool *Spool, needsAge bool) error {
	step := spool.After
	if m.newestFirst {
		step = spool.Before
	}
	entry, offset, err := step(s.offset)
	*s = source{offset: offset, read: s.read + 1, head: &entry}
	if needsAge {
		_, death := wire.ParseDeadLetter(entry.Raw)
		s.diedAt = death.At
	}
	return err
}

func (s *source) isOlder(other *source) bool {
	return cmp.Or(s.diedAt.Compare(other.diedAt), cmp.Compare(s.head.Position, other.head.Position)) < 0
}
