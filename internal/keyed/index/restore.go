package index

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// snapshotDelayPerChunk puts off a new dispatcher's first snapshot, by how much it had to read.
const snapshotDelayPerChunk = 100 * time.Millisecond

// ErrLost marks an index that was deleted, purged or damaged.
var ErrLost = errors.New("the index was lost")

// Restored is an index that was read from its queue.
type Restored struct {
	Index *Index
	// Opening begins the new term. It must be stored before anything else is done.
	Opening *Chunk
	// Seqs has, for each body read, the number by which a chunk will retire it.
	Seqs []uint64
	// Damage is set if the bodies could not be used. Index is then a new and empty one.
	Damage error
}

// Restore makes an index of all the bodies in its queue, in any order.
// random must yield numbers that no other dispatcher gets.
func Restore(bodies [][]byte, limits Limits, random func() uint64, now time.Time) Restored {
	restored := Restored{Index: newIndex(), Seqs: make([]uint64, len(bodies))}
	j := journal{limits: limits, index: random() | 1, base: 1, storedSince: now}

	parts, err := readParts(bodies)
	var terms uint64
	for _, p := range parts {
		terms = max(terms, termCount(p.self.term))
	}
	j.term = (terms+1)<<32 | random()>>32
	if len(parts) > 0 {
		parts, err = chain(parts)
	}
	if len(parts) > 0 {
		err = restored.Index.replay(parts)
	}
	switch {
	case err != nil:
		restored.Index = newIndex()
		restored.Damage = fmt.Errorf("%w: %w; its messages will be delivered, cancelled or not", ErrLost, err)
	case len(parts) > 0:
		j.resume(parts)
		for _, p := range parts {
			restored.Seqs[p.place] = p.self.seq
		}
	}
	restored.Index.journal = j
	restored.Index.recordTakeover(now)
	restored.Opening = restored.Index.ForceFlush(now)
	return restored
}

// resume makes the journal go on from a chain of parts.
func (j *journal) resume(parts []part) {
	newest := parts[len(parts)-1]
	j.index = newest.index
	j.last = newest.self
	j.base = newest.base
	for _, p := range parts {
		j.stored.chunks++
		j.stored.bytes += len(p.changes)
	}
	// The parts may be old, and have been delivered often, so a policy could soon
	// drop them. They are written again at once, or soon if there are many.
	delay := time.Duration(j.stored.bytes/j.limits.ChunkSize) * snapshotDelayPerChunk
	j.storedSince = j.storedSince.Add(min(delay-j.limits.MaxAge, 0))
}

// replay applies a chain of parts to an empty index.
//
// It sorts the changes to entries, and enters the last of each key. Applying them
// one by one would miss the processor's cache at each step, once there are millions.
func (x *Index) replay(parts []part) error {
	byTopic := map[string][]edit{}
	for _, p := range parts {
		if err := x.read(p.changes, byTopic); err != nil {
			return fmt.Errorf("chunk %d is %w", p.self.seq, err)
		}
	}
	for topic, edits := range byTopic {
		lastOfEachKey(edits, 0, func(e edit) {
			if !e.removal {
				x.table.put(topic, record(strings.Clone(e.text)))
			}
		})
	}
	return nil
}

// read keeps a part's receipts and notes, and adds its changes to entries to byTopic.
func (x *Index) read(encoded string, byTopic map[string][]edit) error {
	var topic string
	add := func(e edit) {
		edits := byTopic[topic]
		e.place = uint32(len(edits))
		if len(edits) == cap(edits) {
			edits = slices.Grow(edits, len(edits)) // append would copy millions five times over.
		}
		byTopic[topic] = append(edits, e)
	}
	r := &codec.Reader{Rest: encoded}
	for r.More() {
		switch c := readChange(r); c.kind {
		case changeTopic:
			topic = c.text
			if name, n, isNote := c.note(); isNote {
				x.keepNote(name, n)
			}
		case changePut:
			if _, err := record(c.text).parse(topic); err != nil {
				return err
			}
			add(edit{text: c.text})
		case changeRemove:
			add(edit{text: c.text[:min(len(c.text), rule.MaxKey)], removal: true})
		case changeReceipt:
			x.keepReceipt(c.bundle, strings.Clone(c.text))
		}
	}
	return r.Err
}
