package keyed

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
)

// The first bytes of each kind of body.
const (
	bundleMagic = "mp2b"
	chunkMagic  = "mp2c"
	markerMagic = "mp2m"
	answerMagic = "mp2a"
)

// ErrUnreadable marks a message that is foreign or corrupt.
var ErrUnreadable = errors.New("not in millpond's format version 2")

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

func appendCount(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

func appendFixed(b []byte, n uint64) []byte { return binary.BigEndian.AppendUint64(b, n) }

func appendChecksum(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// reader takes values off the front of a text. After its first failure it
// yields zeros, so that a caller checks err once. What it returns shares the
// text's memory: clone what is kept.
type reader struct {
	rest string
	err  error
}

// open checks a body's magic and checksum, and reads what lies between them.
func open(body []byte, magic string) *reader {
	end := len(body) - crc32.Size
	if end < len(magic) || string(body[:len(magic)]) != magic {
		return &reader{err: ErrUnreadable}
	}
	if crc32.Checksum(body[:end], castagnoli) != binary.BigEndian.Uint32(body[end:]) {
		return &reader{err: fmt.Errorf("%w: its checksum is wrong", ErrUnreadable)}
	}
	return &reader{rest: strings.TrimPrefix(string(body[:end]), magic)}
}

func (r *reader) more() bool { return r.rest != "" }

func (r *reader) fail(why string) {
	if r.err == nil {
		r.err = fmt.Errorf("%w: %s", ErrUnreadable, why)
	}
	r.rest = ""
}

func (r *reader) take(n int) string {
	if n > len(r.rest) {
		r.fail("it ends too soon")
		return ""
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

// unsigned reads a big-endian number of size bytes.
func (r *reader) unsigned(size int) (n uint64) {
	for _, b := range []byte(r.take(size)) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (r *reader) byte() byte { return byte(r.unsigned(1)) }

func (r *reader) fixed() uint64 { return r.unsigned(8) }

func (r *reader) count() int {
	n, size := binary.Uvarint([]byte(r.rest[:min(len(r.rest), binary.MaxVarintLen32)]))
	if size <= 0 || n >= 1<<31 {
		r.fail("a number is cut short or too large")
		return 0
	}
	r.rest = r.rest[size:]
	return int(n)
}

func (r *reader) text() string { return r.take(r.count()) }
