// Package codec is the binary encoding of numbers, texts and AMQP tables in what
// millpond stores. It is part of the stored format, so an encoding never changes.
//
// Equal values give equal bytes. A [Reader] may be given anything: it fails with
// [ErrUnreadable], and its time and memory are bounded by the length of its input.
package codec

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrUnreadable marks a message that is foreign or corrupt.
var ErrUnreadable = errors.New("not in millpond's format")

// Reader takes values off the front of a text. After its first failure it
// yields zeros, so that a caller checks Err once. What it returns shares the
// text's memory: clone what is kept.
type Reader struct {
	Rest string
	Err  error
}

// AppendText adds a text after its length.
func AppendText(b []byte, text string) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// AppendCount adds a number in as few bytes as it needs.
func AppendCount(b []byte, n int) []byte { return binary.AppendUvarint(b, uint64(n)) }

// AppendFixed adds a big-endian number of 8 bytes.
func AppendFixed(b []byte, n uint64) []byte { return binary.BigEndian.AppendUint64(b, n) }

// More tells whether anything is left.
func (r *Reader) More() bool { return r.Rest != "" }

// Fail ends the reading, unless it has failed already.
func (r *Reader) Fail(why string) {
	if r.Err == nil {
		r.Err = fmt.Errorf("%w: %s", ErrUnreadable, why)
	}
	r.Rest = ""
}

// Take reads n bytes.
func (r *Reader) Take(n int) string {
	if n > len(r.Rest) {
		r.Fail("it ends too soon")
		return ""
	}
	taken := r.Rest[:n]
	r.Rest = r.Rest[n:]
	return taken
}

// Unsigned reads a big-endian number of size bytes.
func (r *Reader) Unsigned(size int) (n uint64) {
	for _, b := range []byte(r.Take(size)) {
		n = n<<8 | uint64(b)
	}
	return n
}

// Byte reads one byte.
func (r *Reader) Byte() byte { return byte(r.Unsigned(1)) }

// Fixed reads what AppendFixed wrote.
func (r *Reader) Fixed() uint64 { return r.Unsigned(8) }

// Count reads what AppendCount wrote.
func (r *Reader) Count() int {
	n, size := binary.Uvarint([]byte(r.Rest[:min(len(r.Rest), binary.MaxVarintLen32)]))
	if size <= 0 || n >= 1<<31 {
		r.Fail("a number is cut short or too large")
		return 0
	}
	r.Rest = r.Rest[size:]
	return int(n)
}

// Text reads what AppendText wrote.
func (r *Reader) Text() string { return r.Take(r.Count()) }
