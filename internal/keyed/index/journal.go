package index

import (
	"strings"
	"time"
)

// Limits shape the chunks of an index.
type Limits struct {
	// ChunkSize is the size up to which small chunks are merged, and the least
	// that each chunk adds to a snapshot.
	ChunkSize int
	// PartSize is the size above which a chunk is cut into parts. It must be
	// inside the broker's limit on a message.
	PartSize int
	// MergeAfter is how many small chunks are merged into one.
	MergeAfter int
	// MaxAge is how long a chunk is held before it is written again. It must be
	// well inside the broker's consumer timeout.
	MaxAge time.Duration
}

// DefaultLimits suit the default consumer timeout of 30 minutes, and a limit of 512 KiB on a message.
var DefaultLimits = Limits{ChunkSize: 128 << 10, PartSize: 256 << 10, MergeAfter: 64, MaxAge: 10 * time.Minute}

// journal knows which chunks the index queue holds, and keeps them few and young in two ways.
//
// A merge writes the changes of the last few chunks again as one, which bounds
// their number. A snapshot writes every entry again, a little with each chunk,
// after which all older chunks go. That bounds their bytes and their age.
type journal struct {
	limits Limits
	index  uint64
	term   uint64
	last   link
	base   uint64

	// stored measures the chunks from base on, the oldest of which was written at storedSince.
	stored      extent
	storedSince time.Time

	// tail is the changes of the last tailChunks chunks, which may yet be merged.
	// They follow beforeTail.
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
	next  Position
	first uint64 // the number of the chunk in which it began
	began time.Time
	older extent // the chunks that it will retire
}

// Full tells whether enough has changed for a chunk.
func (x *Index) Full() bool { return len(x.changes.encoded) >= x.journal.limits.ChunkSize }

// NextFlush is when Flush should be called even if nothing changes, to write old chunks again.
func (x *Index) NextFlush(now time.Time) time.Time {
	if x.journal.snapshot != nil || x.needsSnapshot(now) {
		return now
	}
	return x.journal.storedSince.Add(x.journal.limits.MaxAge)
}

// NextChunk returns the term and the number that the next chunk will have, at the least.
func (x *Index) NextChunk() (term, seq uint64) { return x.journal.term, x.journal.last.seq + 1 }

// Flush returns the next chunk, or nil if there is nothing to write.
func (x *Index) Flush(now time.Time) *Chunk {
	if len(x.changes.encoded) == 0 && x.NextFlush(now).After(now) {
		return nil
	}
	return x.ForceFlush(now)
}

// ForceFlush returns the next chunk, even if it is empty.
func (x *Index) ForceFlush(now time.Time) *Chunk {
	j := &x.journal
	if j.snapshot == nil && x.needsSnapshot(now) {
		x.beginSnapshot(now)
	}
	if j.snapshot != nil {
		x.continueSnapshot()
	}
	encoded := x.changes.take()

	h := header{index: j.index, self: link{term: j.term, seq: j.last.seq + 1}, previous: j.last, base: j.base}
	if j.tailChunks == 0 {
		j.beforeTail = j.last
	}
	j.tail = append(j.tail, encoded...)
	j.tailChunks++
	j.stored.chunks++
	j.stored.bytes += len(encoded)

	full := len(j.tail) >= j.limits.ChunkSize
	if full || j.tailChunks > j.limits.MergeAfter {
		h.previous = j.beforeTail
		encoded = j.tail
		j.stored.chunks -= j.tailChunks - 1
		j.tailChunks = 1
	}
	if full {
		j.endTail()
	}
	chunk, last := newChunk(h, splitChanges(encoded, j.limits.PartSize))
	j.last = last
	return chunk
}

func (j *journal) endTail() {
	j.tail = nil
	j.tailChunks = 0
}

// needsSnapshot tells whether the chunks are too large, too many or too old.
func (x *Index) needsSnapshot(now time.Time) bool {
	j := &x.journal
	return j.stored.bytes > 2*(x.table.bytes+x.otherBytes)+4*j.limits.ChunkSize ||
		j.stored.chunks > 16*j.limits.MergeAfter+4*j.stored.bytes/j.limits.ChunkSize ||
		now.Sub(j.storedSince) >= j.limits.MaxAge
}

func (x *Index) beginSnapshot(now time.Time) {
	j := &x.journal
	j.endTail() // The chunks that it will retire are counted now, so none may be merged away.
	j.snapshot = &snapshot{first: j.last.seq + 1, began: now, older: j.stored}
	// The older receipts go first, so that a reader forgets them first.
	recent := x.changes.take()
	for _, bundle := range x.receiptOrder {
		x.changes.addReceipt(bundle, x.receipts[bundle])
	}
	x.changes.encoded = append(x.changes.encoded, recent...)
	for name, n := range x.notes {
		if n.until < now.UnixMilli() {
			x.keepNote(name, note{})
		} else {
			x.changes.addNote(name, n)
		}
	}
}

// continueSnapshot writes more than has changed since the last chunk, so it always catches up.
func (x *Index) continueSnapshot() {
	j := &x.journal
	enough := 2*len(x.changes.encoded) + j.limits.ChunkSize
	for topic, r := range x.table.from(j.snapshot.next, "") {
		if len(x.changes.encoded) >= enough {
			j.snapshot.next = Position{Topic: topic, Key: strings.Clone(r.key())}
			return
		}
		x.changes.add(topic, changePut, string(r))
	}
	j.base = j.snapshot.first
	j.storedSince = j.snapshot.began
	j.stored.chunks -= j.snapshot.older.chunks
	j.stored.bytes -= j.snapshot.older.bytes
	j.snapshot = nil
}
