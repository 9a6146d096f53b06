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

// pile is the selected letters of a turn. From RabbitMQ 4 a queue gives out
// higher priorities first, so the pile owns a spool for each, to merge by age.
// One goroutine uses it, and may hand its runs to others.
type pile struct {
	selection Selection
	runs      runs
	read      int
	matched   int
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

// newPile returns a pile whose first letter will have the given position.
func newPile(selection Selection, position int) *pile {
	return &pile{selection: selection, runs: runs{}, read: position}
}

// addPage reads one page, and returns false at the end of the letters.
func (p *pile) addPage(reader Reader) (more bool, err error) {
	most := math.MaxInt
	if limit := p.selection.oldestOnly(); p.matched == p.read && p.matched < limit {
		// Whatever is read and not wanted has to be put back.
		most = limit - p.matched
	}
	n, err := reader.Page(most, p.add)
	return n > 0 && p.read < reader.Len(), err
}

func (p *pile) add(raw amqp091.Delivery) error {
	entry := Entry{Position: p.read, Raw: raw}
	p.read++
	priority := cmp.Or(raw.Priority, usualPriority)
	r := p.runs[priority]
	if limit := p.selection.oldestOnly(); limit > 0 && r.count == limit || !p.selection.matches(raw) {
		return nil
	}
	if r.spool == nil {
		r.spool = &Spool{}
	}
	err := r.spool.Add(entry)
	p.runs[priority] = run{spool: r.spool, count: r.count + 1, end: r.spool.Size()}
	p.matched++
	return err
}

// hasOldest tells whether the pile holds all that its limit asks for. Once a
// priority has turned up, older letters may be anywhere in the queue.
func (p *pile) hasOldest() bool { return p.runs.isUsual() && p.matched == p.selection.oldestOnly() }

// close is for when nothing fills the pile any more.
func (p *pile) close() {
	for _, r := range p.runs {
		r.spool.Close()
	}
}

// merger reads a pile's runs by age. Letters of one priority keep their order.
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
