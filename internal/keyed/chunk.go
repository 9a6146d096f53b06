package keyed

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/millpond-go/millpond/internal/codec"
)

// ErrIndexLost marks an index that was deleted, purged or damaged.
var ErrIndexLost = errors.New("the index was lost")

// Chunk is a message for the index.
type Chunk struct {
	Body []byte
	// Seq numbers the chunks of an index.
	Seq uint64
	// Once this chunk is stored, those from From up to it are not needed, and
	// nor are those before Base.
	From, Base uint64
}

// Retires tells whether the chunk makes an earlier one needless.
func (c *Chunk) Retires(seq uint64) bool { return seq < c.Base || seq >= c.From && seq < c.Seq }

// link names a chunk. A term is one dispatcher's time in office: a count in its
// upper half, and chance in its lower. So what a deposed dispatcher still
// manages to write is never taken for its successor's.
type link struct {
	term, seq uint64
}

// header is the start of a chunk's body.
type header struct {
	index uint64
	self  link
	// previous is the chunk whose changes come just before this one's.
	previous link
	// base is the first chunk that a reader needs.
	base uint64
}

func (h header) chunk(changes []byte) *Chunk {
	body := append(make([]byte, 0, len(changes)+64), chunkMagic...)
	for _, n := range [...]uint64{h.index, h.self.term, h.self.seq, h.previous.term, h.previous.seq, h.base} {
		body = codec.AppendFixed(body, n)
	}
	return &Chunk{Body: appendChecksum(append(body, changes...)), Seq: h.self.seq, From: h.previous.seq + 1, Base: h.base}
}

// Marker is the body with which a new dispatcher finds the end of the index.
func Marker(nonce uint64) []byte { return codec.AppendFixed([]byte(markerMagic), nonce) }

// IsOurs tells whether a body in an index is a dispatcher's.
func IsOurs(body []byte) bool {
	return bytes.HasPrefix(body, []byte(chunkMagic)) || bytes.HasPrefix(body, []byte(markerMagic))
}

// stored is a chunk that was read from the index.
type stored struct {
	header
	changes string
	// place is where it stood among the bodies read.
	place int
}

// readChunks skips what is not a chunk, and fails if one is corrupt.
func readChunks(bodies [][]byte) ([]stored, error) {
	var chunks []stored
	for place, body := range bodies {
		if !bytes.HasPrefix(body, []byte(chunkMagic)) {
			continue
		}
		r := open(body, chunkMagic)
		h := header{index: r.Fixed(), self: link{r.Fixed(), r.Fixed()}, previous: link{r.Fixed(), r.Fixed()}, base: r.Fixed()}
		if r.Err != nil {
			return nil, fmt.Errorf("a chunk is %w", r.Err)
		}
		chunks = append(chunks, stored{header: h, changes: r.Rest, place: place})
	}
	return chunks, nil
}

// chain returns the chunks that make up the newest state, oldest first.
func chain(chunks []stored) ([]stored, error) {
	byLink := make(map[link]stored, len(chunks))
	for _, c := range chunks {
		byLink[c.self] = c
	}
	head := slices.MaxFunc(chunks, func(a, b stored) int {
		return cmp.Or(cmp.Compare(a.self.term>>32, b.self.term>>32), cmp.Compare(a.self.seq, b.self.seq))
	})
	needed := []stored{head}
	for c := head; c.previous.seq >= head.base; {
		previous, found := byLink[c.previous]
		if !found || previous.self.seq >= c.self.seq {
			return nil, fmt.Errorf("chunk %d is missing", c.previous.seq)
		}
		c = previous
		needed = append(needed, c)
	}
	slices.Reverse(needed)
	return needed, nil
}
