package keyed

import (
	"strings"
	"time"
)

// Limits shape an index. Tests shrink them.
type Limits struct {
	// ChunkSize is the size up to which small chunks are merged, and the least
	// that a step adds to a snapshot.
	ChunkSize int
	// MergeAfter is how many small chunks are merged into one.
	MergeAfter int
	// MaxAge is how long a chunk is held before it is written again. It must be
	// well inside the broker's consumer timeout.
	MaxAge time.Duration
}

// DefaultLimits suit the default consumer timeout of 30 minutes.
var DefaultLimits = Limits{ChunkSize: 128 << 10, MergeAfter: 64, MaxAge: 10 * time.Minute}

// journal turns changes into chunks, and keeps the index small in two ways.
//
// A merge writes the changes of the last few chunks again as one, which bounds
// their number. A snapshot writes every live entry again, a little in each step,
// after which all older chunks go. That bounds their bytes and their age.
type journal struct {
	limits Limits
	index  uint64
	term   uint64
	last   link
	base   uint64

	// held measures the chunks from base on, the oldest of which came at heldSince.
	held      extent
	heldSince time.Time

	// tail is the changes of the tailChunks last chunks, which follow beforeTail.
	tail       []byte
	tailChunks int
	beforeTail link

	// snapshot is nil unless one is under way.
	snapshot *snapshot
}

// extent is the size of some chunks.
type extent struct {
	chunks, bytes int
}

// snapshot is a pass through the table.
type snapshot struct {
	next  position
	first uint64 // the chunk in which it began
	began time.Time
	older extent // the chunks that it will retire
}

// snapshotDue tells whether the index is too large, too splintered or too old.
func (j *journal) snapshotDue(s *state, now time.Time) bool {
	return j.held.bytes > 2*s.bytes()+4*j.limits.ChunkSize ||
		j.held.chunks > 16*j.limits.MergeAfter+4*j.held.bytes/j.limits.ChunkSize ||
		now.Sub(j.heldSince) >= j.limits.MaxAge
}

// flush returns the next chunk, or nil if there is nothing to write and none is forced.
func (j *journal) flush(s *state, now time.Time, force bool) *Chunk {
	if j.snapshot == nil && j.snapshotDue(s, now) {
		j.beginSnapshot(s, now)
	}
	if j.snapshot != nil {
		j.continueSnapshot(s)
		force = true
	}
	changes := s.takeChanges()
	if len(changes) == 0 && !force {
		return nil
	}

	h := header{index: j.index, self: link{term: j.term, seq: j.last.seq + 1}, previous: j.last, base: j.base}
	if j.tailChunks == 0 {
		j.beforeTail = j.last
	}
	j.last = h.self
	j.tail = append(j.tail, changes...)
	j.tailChunks++
	j.held.chunks++
	j.held.bytes += len(changes)

	full := len(j.tail) >= j.limits.ChunkSize
	if full || j.tailChunks > j.limits.MergeAfter {
		h.previous = j.beforeTail
		changes = j.tail
		j.held.chunks -= j.tailChunks - 1
		j.tailChunks = 1
	}
	if full {
		j.endTail()
	}
	return h.chunk(changes)
}

func (j *journal) endTail() {
	j.tail = nil
	j.tailChunks = 0
}

func (j *journal) beginSnapshot(s *state, now time.Time) {
	j.endTail() // The chunks that it will retire are counted now, so none may be merged away.
	j.snapshot = &snapshot{first: j.last.seq + 1, began: now, older: j.held}
	// The older receipts go first, so that a reader forgets them first.
	changes := s.takeChanges()
	for _, bundle := range s.receiptOrder {
		s.noteReceipt(bundle)
	}
	s.changes = append(s.changes, changes...)
}

// continueSnapshot writes more than the step has changed, so it always catches up.
func (j *journal) continueSnapshot(s *state) {
	enough := 2*len(s.changes) + j.limits.ChunkSize
	for topic, r := range s.table.from(j.snapshot.next, "") {
		if len(s.changes) >= enough {
			j.snapshot.next = position{topic: topic, key: strings.Clone(r.key())}
			return
		}
		s.note(topic, changePut, string(r))
	}
	j.base = j.snapshot.first
	j.heldSince = j.snapshot.began
	j.held.chunks -= j.snapshot.older.chunks
	j.held.bytes -= j.snapshot.older.bytes
	j.snapshot = nil
}
