package index

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// edit is a put or a removal that was read from a chunk.
type edit struct {
	// text is a record, or the key of a removal.
	text    string
	place   uint32 // among its topic's edits
	removal bool
	// lead is a few bytes of the key, by which it is sorted without being fetched.
	lead uint64
}

func (e edit) key() string {
	if e.removal {
		return e.text
	}
	return record(e.text).key()
}

// leadBytes is how much of a key a lead holds. Its last byte is how many of those
// the key has, or one more if it goes on.
const leadBytes = 7

func leadOf(rest string) uint64 {
	var lead [leadBytes + 1]byte
	copy(lead[:], rest)
	lead[leadBytes] = byte(min(len(rest), leadBytes+1))
	return binary.BigEndian.Uint64(lead[:])
}

// lastOfEachKey passes on the last edit of each key, in order of key. The keys
// share their first skip bytes.
func lastOfEachKey(edits []edit, skip int, use func(edit)) {
	for i := range edits {
		edits[i].lead = leadOf(edits[i].key()[skip:])
	}
	slices.SortFunc(edits, func(a, b edit) int { return cmp.Or(cmp.Compare(a.lead, b.lead), cmp.Compare(a.place, b.place)) })
	for len(edits) > 0 {
		lead := edits[0].lead
		n := 1
		for n < len(edits) && edits[n].lead == lead {
			n++
		}
		if n == 1 || byte(lead) <= leadBytes {
			use(edits[n-1])
		} else {
			lastOfEachKey(edits[:n], skip+leadBytes, use)
		}
		edits = edits[n:]
	}
}
