package index

import (
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed"
)

// A chain of chunks does not show that its newest one is missing. Carriers do:
// each names the chunk that was to follow it. That chunk may also be absent because
// its dispatcher crashed first, but then the inbox redelivers what caused it. So
// each takeover notes where the chain ended, and which bundles were redelivered.

const (
	takeoversNote = "takeovers"
	// These limits keep the note small. A loss before the oldest takeover in it goes unnoticed.
	keptTakeovers    = 32
	keptRedeliveries = 4 * keyed.Prefetch
	// takeoversLast is well beyond the longest wait of a carrier.
	takeoversLast = 7 * 24 * time.Hour
)

// takeover is the start of a term.
type takeover struct {
	term uint64
	// found is the newest part that it found.
	found link
	// redelivered has the IDs of the bundles that were redelivered to it.
	redelivered []uint64
}

// recordTakeover adds this term's takeover to those in the note.
func (x *Index) recordTakeover(now time.Time) {
	for r := (&codec.Reader{Rest: x.Note(takeoversNote)}); r.More(); {
		t := takeover{term: r.Fixed(), found: link{term: r.Fixed(), seq: r.Fixed()}}
		for n := r.Count(); n > 0 && r.Err == nil; n-- {
			t.redelivered = append(t.redelivered, r.Fixed())
		}
		x.takeovers = append(x.takeovers, t)
	}
	// A dispatcher of format 2 may have come between, and notes no redeliveries.
	if n := len(x.takeovers); n > 0 && x.takeovers[n-1].term != x.journal.last.term {
		x.takeovers = nil
	}
	x.takeovers = append(x.takeovers, takeover{term: x.journal.term, found: x.journal.last})
	x.SaveRedeliveries(now)
}

// AddRedelivery records that the inbox redelivered a bundle. SaveRedeliveries must follow before the next Flush.
func (x *Index) AddRedelivery(bundle uint64) {
	current := &x.takeovers[len(x.takeovers)-1]
	current.redelivered = append(current.redelivered, bundle)
}

// SaveRedeliveries adds what AddRedelivery was told to the next chunk.
func (x *Index) SaveRedeliveries(now time.Time) {
	redeliveries := 0
	for i, t := range slices.Backward(x.takeovers) {
		redeliveries += len(t.redelivered)
		if newer := len(x.takeovers) - 1 - i; newer >= keptTakeovers || newer > 0 && redeliveries > keptRedeliveries {
			x.takeovers = x.takeovers[i+1:]
			break
		}
	}
	var b []byte
	for _, t := range x.takeovers {
		b = codec.AppendFixed(codec.AppendFixed(codec.AppendFixed(b, t.term), t.found.term), t.found.seq)
		b = codec.AppendCount(b, len(t.redelivered))
		for _, bundle := range t.redelivered {
			b = codec.AppendFixed(b, bundle)
		}
	}
	x.SetNote(takeoversNote, string(b), now.Add(takeoversLast).UnixMilli())
}

// Lacks tells whether the chunk that followed a carrier was stored, and then lost.
// In doubt it says no, since a yes delivers messages that may have been cancelled.
func (x *Index) Lacks(o keyed.Origin) bool {
	if o.Cause == 0 || o.Term == x.journal.term {
		return false
	}
	// Look at the takeovers after the carrier's term, newest first.
	for _, t := range slices.Backward(x.takeovers) {
		if slices.Contains(t.redelivered, o.Cause) {
			return false
		}
		if t.found.term == o.Term {
			return o.Chunk > t.found.seq
		}
		if termCount(t.found.term) < termCount(o.Term) {
			return true // Every chunk of that term is missing.
		}
	}
	return false
}
