package index

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"

	"github.com/millpond-go/millpond/internal/codec"
)

const (
	chunkMagic  = "mp2c"
	markerMagic = "mp2m"
)

// Chunk is what one Flush adds to the index queue.
type Chunk struct {
	// Parts are the bodies of its broker messages, which must be stored in this
	// order. There is one, unless that would be too large.
	Parts [][]byte
	// Seq is the number of the first part. The others count on from it.
	Seq uint64
	// Once all parts are stored, the messages numbered from `from` up to Seq are not
	// needed, and nor are those before base.
	from, base uint64
}

// Retires tells whether the chunk makes an earlier message of the index needless.
func (c *Chunk) Retires(seq uint64) bool { return seq < c.base || seq >= c.from && seq < c.Seq }

// link names a message of the index. A term is one dispatcher's time as the
// elected one. Its upper half counts up and its lower half is random, so what a
// deposed dispatcher writes is never taken for its successor's.
type link struct {
	term, seq uint64
}

func termCount(term uint64) uint64 { return term >> 32 }

// header is the start of each part of a chunk.
type header struct {
	index uint64
	self  link
	// previous is the part whose changes come just before this one's.
	previous link
	// base is the number of the first part that a reader needs.
	base uint64
}

// newChunk numbers the runs from h.self on, and returns the link of the last.
func newChunk(h header, runs [][]byte) (*Chunk, link) {
	chunk := &Chunk{Seq: h.self.seq, from: h.previous.seq + 1, base: h.base}
	term := h.self.term
	for i, run := range runs {
		// A reader starts at the highest count. Only the last part has the real one,
		// so the others are not found unless that is stored too.
		h.self = link{term: term, seq: chunk.Seq + uint64(i)}
		if i < len(runs)-1 {
			h.self.term = uint64(uint32(term))
		}
		body := append(make([]byte, 0, len(run)+64), chunkMagic...)
		for _, n := range [...]uint64{h.index, h.self.term, h.self.seq, h.previous.term, h.previous.seq, h.base} {
			body = codec.AppendFixed(body, n)
		}
		chunk.Parts = append(chunk.Parts, codec.AppendChecksum(append(body, run...)))
		h.previous = h.self
	}
	return chunk, h.self
}

// Marker is the body with which a new dispatcher finds the end of the index queue.
func Marker(nonce uint64) []byte { return codec.AppendFixed([]byte(markerMagic), nonce) }

// IsOurs tells whether a body in an index queue is a dispatcher's.
func IsOurs(body []byte) bool {
	return bytes.HasPrefix(body, []byte(chunkMagic)) || bytes.HasPrefix(body, []byte(markerMagic))
}

// part is a message that was read from the index queue.
type part struct {
	header
	changes string
	// place is where it stood among the bodies read.
	place int
}

// readParts skips markers and foreign messages, and fails if a part is corrupt.
func readParts(bodies [][]byte) ([]part, error) {
	var parts []part
	for place, body := range bodies {
		if !bytes.HasPrefix(body, []byte(chunkMagic)) {
			continue
		}
		r := codec.Open(body, chunkMagic)
		h := header{index: r.Fixed(), self: link{r.Fixed(), r.Fixed()}, previous: link{r.Fixed(), r.Fixed()}, base: r.Fixed()}
		if r.Err != nil {
			return nil, fmt.Errorf("a chunk is %w", r.Err)
		}
		parts = append(parts, part{header: h, changes: r.Rest, place: place})
	}
	return parts, nil
}

// chain returns the parts that make up the newest state, oldest first.
func chain(parts []part) ([]part, error) {
	byLink := make(map[link]part, len(parts))
	for _, p := range parts {
		byLink[p.self] = p
	}
	newest := slices.MaxFunc(parts, func(a, b part) int {
		return cmp.Or(cmp.Compare(termCount(a.self.term), termCount(b.self.term)), cmp.Compare(a.self.seq, b.self.seq))
	})
	needed := []part{newest}
	for p := newest; p.previous.seq >= newest.base; {
		previous, found := byLink[p.previous]
		if !found || previous.self.seq >= p.self.seq {
			return nil, fmt.Errorf("chunk %d is missing", p.previous.seq)
		}
		p = previous
		needed = append(needed, p)
	}
	slices.Reverse(needed)
	return needed, nil
}
