package keyed

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"strings"

	"github.com/millpond-go/millpond/internal/codec"
)

// The first bytes of each kind of body.
const (
	bundleMagic = "mp2b"
	chunkMagic  = "mp2c"
	markerMagic = "mp2m"
	answerMagic = "mp2a"
)

// ErrUnreadable marks a message that is foreign or corrupt.
var ErrUnreadable = codec.ErrUnreadable

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func appendChecksum(b []byte) []byte {
	return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

// reader adds the parts of this package to what a codec.Reader can read.
type reader struct {
	codec.Reader
}

func newReader(text string) *reader { return &reader{codec.Reader{Rest: text}} }

// open checks a body's magic and checksum, and reads what lies between them.
func open(body []byte, magic string) *reader {
	end := len(body) - crc32.Size
	if end < len(magic) || string(body[:len(magic)]) != magic {
		return &reader{codec.Reader{Err: ErrUnreadable}}
	}
	if crc32.Checksum(body[:end], castagnoli) != binary.BigEndian.Uint32(body[end:]) {
		return &reader{codec.Reader{Err: fmt.Errorf("%w: its checksum is wrong", ErrUnreadable)}}
	}
	return newReader(strings.TrimPrefix(string(body[:end]), magic))
}
