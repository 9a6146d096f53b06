package index

import (
	"iter"
	"strings"

	"github.com/millpond-go/millpond/internal/keyed"
)

// keptReceipts covers every message that can be delivered again, with room to spare.
const keptReceipts = 2 * keyed.Prefetch

// Index is all that the index queue stores: entries, receipts and notes. It is for one goroutine.
type Index struct {
	table table

	// receipts has the results of each of the last bundles that were applied.
	// receiptOrder lists them, oldest first.
	receipts     map[uint64]string
	receiptOrder []uint64

	notes map[string]note
	// otherBytes is about what the receipts and the notes take in a snapshot.
	otherBytes int

	changes changes
	journal journal
	// takeovers is oldest first, and ends with the one that began this term.
	takeovers []takeover
}

// note is a small value under a name, which is forgotten after a time.
type note struct {
	value string
	until int64
}

// What a receipt and a note take in a chunk, besides their texts.
const (
	receiptOverhead = 10
	noteOverhead    = 13
)

func newIndex() *Index { return &Index{receipts: map[uint64]string{}, notes: map[string]note{}} }

// ID tells this index from those that its inbox had before. It is never 0.
func (x *Index) ID() uint64 { return x.journal.index }

// Size counts the users' keys, and those of them that repeat.
func (x *Index) Size() (keys, schedules int) { return x.table.keys, x.table.schedules }

// Get returns the entry at a position.
func (x *Index) Get(at Position) (Entry, bool) { return x.table.get(at) }

// Put adds an entry, or replaces the one at its position.
func (x *Index) Put(e Entry) {
	r := e.record()
	x.table.put(e.Topic, r)
	x.changes.add(e.Topic, changePut, string(r))
}

// Remove removes the entry at a position.
func (x *Index) Remove(at Position) {
	x.table.remove(at)
	x.changes.add(at.Topic, changeRemove, at.Key)
}

// All yields every entry, in order. The index must not change meanwhile.
func (x *Index) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for topic, r := range x.table.from(Position{}, "") {
			if !yield(r.entry(topic)) {
				return
			}
		}
	}
}

// Under yields the entries of one kind from start on whose keys have the prefix. root is the reserved
// text that starts their topics, or "" for the users' own. Neither start nor the entries include it.
func (x *Index) Under(root string, start Position, keyPrefix string) iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for topic, r := range x.table.from(Position{Topic: root + start.Topic, Key: start.Key}, keyPrefix) {
			topic, isUnder := strings.CutPrefix(topic, root)
			if !isUnder || strings.HasPrefix(topic, keyed.ReservedTopics) || !yield(r.entry(topic)) {
				return
			}
		}
	}
}

// Receipt tells whether a bundle has been applied, and with what results.
func (x *Index) Receipt(bundle uint64) (results string, applied bool) {
	results, applied = x.receipts[bundle]
	return results, applied
}

// AddReceipt notes that a bundle has been applied.
func (x *Index) AddReceipt(bundle uint64, results string) {
	x.keepReceipt(bundle, results)
	x.changes.addReceipt(bundle, results)
}

func (x *Index) keepReceipt(bundle uint64, results string) {
	if _, known := x.receipts[bundle]; known {
		return
	}
	x.receipts[bundle] = results
	x.receiptOrder = append(x.receiptOrder, bundle)
	x.otherBytes += receiptOverhead + len(results)
	if len(x.receiptOrder) > keptReceipts {
		oldest := x.receiptOrder[0]
		x.otherBytes -= receiptOverhead + len(x.receipts[oldest])
		delete(x.receipts, oldest)
		x.receiptOrder = x.receiptOrder[1:]
	}
}

// Note returns the value of a note, or "". A dispatcher of format 2 forgets all notes.
func (x *Index) Note(name string) string { return x.notes[name].value }

// SetNote stores a value under a name, until the first snapshot after a time.
func (x *Index) SetNote(name, value string, until int64) {
	n := note{value: value, until: until}
	x.keepNote(name, n)
	x.changes.addNote(name, n)
}

// Notes yields the rest of the name, and the value, of each note whose name has the prefix.
func (x *Index) Notes(prefix string) iter.Seq2[string, string] {
	return func(yield func(string, string) bool) {
		for name, n := range x.notes {
			if rest, found := strings.CutPrefix(name, prefix); found && !yield(rest, n.value) {
				return
			}
		}
	}
}

// keepNote takes an empty value to mean that the note is gone.
func (x *Index) keepNote(name string, n note) {
	if old, found := x.notes[name]; found {
		x.otherBytes -= noteOverhead + len(name) + len(old.value)
		delete(x.notes, name)
	}
	if n.value != "" {
		x.otherBytes += noteOverhead + len(name) + len(n.value)
		x.notes[name] = n
	}
}
