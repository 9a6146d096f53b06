package codec

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// AppendChecksum ends a body with the checksum of all before it.
func AppendChecksum(body []byte) []byte {
	return binary.BigEndian.AppendUint32(body, crc32.Checksum(body, castagnoli))
}

// Open checks that a body starts with magic and ends with its checksum, and
// returns a reader of what lies between them.
func Open(body []byte, magic string) *Reader {
	end := len(body) - crc32.Size
	if end < len(magic) || string(body[:len(magic)]) != magic {
		return &Reader{Err: ErrUnreadable}
	}
	if crc32.Checksum(body[:end], castagnoli) != binary.BigEndian.Uint32(body[end:]) {
		return &Reader{Err: fmt.Errorf("%w: its checksum is wrong", ErrUnreadable)}
	}
	return &Reader{Rest: string(body[len(magic):end])}
}
