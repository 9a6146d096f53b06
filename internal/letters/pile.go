package letters

import (
	"cmp"
	"math"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// usualPriority is what RabbitMQ takes a message with no priority to have.
const usualPriority = 4

// pile is the selected letters of a turn. From RabbitMQ 4 a queue gives out
// higher priorities first, so the pile owns a spool for each, to merge by age.
type pile struct {
	selection Selection
	// These belong to the goroutine that fills the pile.
	spools  map[uint8]*Spool
	read    int
	matched int

	mu      sync.Mutex
	flushed map[uint8]run // replaced as a whole, never changed
}

// run is the letters of one priority that can be read so far.
type run struct {
	spool  *Spool
	length int
}

// newPile returns a pile whose first letter will have the given position.
func newPile(selection Selection, position int) *pile {
	return &pile{selection: selection, spools: map[uint8]*Spool{}, read: position, flushed: map[uint8]run{}}
}

// addPage reads one page, and returns false at the end of the letters.
func (p *pile) addPage(reader Reader) (more bool, err error) {
	most := math.MaxInt
	if p.selection.Match == nil && p.matched < p.selection.Limit {
		// Whatever is read and not wanted has to be put back.
		most = p.selection.Limit - p.matched
	}
	n, err := reader.Page(most, p.add)
	if err != nil {
		return false, err
	}
	return n > 0 && p.read < reader.Len(), p.flush()
}

func (p *pile) add(raw amqp091.Delivery) error {
	entry := Entry{Position: p.read, Raw: raw}
	p.read++
	if !p.selection.matches(raw) {
		return nil
	}
	priority := cmp.Or(raw.Priority, usualPriority)
	if p.spools[priority] == nil {
		p.spools[priority] = NewSpool()
	}
	spool := p.spools[priority]
	if limit := p.selection.Limit; limit > 0 && spool.added == limit {
		return nil
	}
	p.matched++
	return spool.Add(entry)
}

func (p *pile) flush() error {
	runs := map[uint8]run{}
	for priority, spool := range p.spools {
		length, err := spool.Flush()
		if err != nil {
			return err
		}
		runs[priority] = run{spool: spool, length: length}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flushed = runs
	return nil
}

func (p *pile) runs() map[uint8]run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.flushed
}

// hasOldest tells whether the pile holds all that its limit asks for. Once a
// priority has turned up, older letters may be anywhere in the queue.
func (p *pile) hasOldest() bool {
	runs := p.runs()
	return p.selection.Limit > 0 && len(runs) == 1 && runs[usualPriority].length == p.selection.Limit
}

// close is for when nothing fills the pile any more.
func (p *pile) close() {
	for _, spool := range p.spools {
		spool.Close()
	}
}

// merger reads a pile oldest first. Letters of one priority keep their order.
type merger struct {
	sources map[uint8]*source
}

// source is a cursor on one run, and the entry that it has read ahead.
type source struct {
	cursor *Cursor
	read   int
	head   *Entry
	diedAt time.Time
}

func newMerger() *merger { return &merger{sources: map[uint8]*source{}} }

// next returns the oldest entry of the runs that it has not returned yet, or nil.
func (m *merger) next(runs map[uint8]run) (*Entry, error) {
	var oldest *source
	for priority, r := range runs {
		if m.sources[priority] == nil {
			m.sources[priority] = &source{cursor: r.spool.Cursor()}
		}
		s := m.sources[priority]
		if s.head == nil && s.read < r.length {
			if err := s.advance(len(runs) > 1); err != nil {
				return nil, err
			}
		}
		if s.head != nil && (oldest == nil || s.isBefore(oldest)) {
			oldest = s
		}
	}
	if oldest == nil {
		return nil, nil
	}
	entry := oldest.head
	oldest.head = nil
	return entry, nil
}

func (s *source) advance(needsAge bool) error {
	entry, err := s.cursor.Next()
	if err != nil {
		return err
	}
	s.read++
	s.head = &entry
	if needsAge {
		_, death := wire.ParseDeadLetter(entry.Raw)
		s.diedAt = death.At
	}
	return nil
}

func (s *source) isBefore(other *source) bool {
	return cmp.Or(s.diedAt.Compare(other.diedAt), cmp.Compare(s.head.Position, other.head.Position)) < 0
}
