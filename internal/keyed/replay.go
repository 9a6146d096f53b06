package keyed

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
)

// change is a put or a removal that was read from a chunk.
type change struct {
	// text is a record, or the key of a removal.
	text    string
	place   uint32 // among its topic's changes
	removal bool
	// lead is a few bytes of the key, by which it is sorted without being fetched.
	lead uint64
}

func (c change) key() string {
	if c.removal {
		return c.text
	}
	return record(c.text).key()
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

// lastOfEachKey passes on the last change of each key, in order of key. The keys
// share their first skip bytes.
func lastOfEachKey(changes []change, skip int, use func(change)) {
	for i := range changes {
		changes[i].lead = leadOf(changes[i].key()[skip:])
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.lead, b.lead), cmp.Compare(a.place, b.place)) })
	for len(changes) > 0 {
		lead := changes[0].lead
		n := 1
		for n < len(changes) && changes[n].lead == lead {
			n++
		}
		if n == 1 || byte(lead) <= leadBytes {
			use(changes[n-1])
		} else {
			lastOfEachKey(changes[:n], skip+leadBytes, use)
		}
		changes = changes[n:]
	}
}

// replay returns the state that a chain of chunks describes.
//
// It sorts the changes, and enters the last of each key. Applying them one by one
// would miss the processor's cache at each step, the more often the more keys there are.
func replay(chunks []stored) (*state, error) {
	s := newState()
	byTopic := map[string][]change{}
	for _, c := range chunks {
		if err := s.read(c.changes, byTopic); err != nil {
			return nil, fmt.Errorf("chunk %d is %w", c.self.seq, err)
		}
	}
	for topic, changes := range byTopic {
		lastOfEachKey(changes, 0, func(c change) {
			if !c.removal {
				s.table.put(topic, record(strings.Clone(c.text)))
			}
		})
	}
	return s, nil
}

// read remembers a chunk's receipts, and adds its other changes to byTopic.
func (s *state) read(chunk string, byTopic map[string][]change) error {
	r := newReader(chunk)
	var topic string
	add := func(c change) {
		changes := byTopic[topic]
		c.place = uint32(len(changes))
		if len(changes) == cap(changes) {
			changes = slices.Grow(changes, len(changes)) // append would copy millions five times over.
		}
		byTopic[topic] = append(changes, c)
	}
	for r.More() {
		switch kind := r.Byte(); kind {
		case changeTopic:
			topic = r.Text()
		case changePut:
			text := r.Text()
			if _, err := record(text).parse(); err != nil {
				return err
			}
			add(change{text: text})
		case changeRemove:
			add(change{text: r.Take(min(r.Count(), 255)), removal: true})
		case changeReceipt:
			s.remember(r.Fixed(), strings.Clone(r.Text()))
		default:
			r.Fail(fmt.Sprintf("it has the unknown change %q", kind))
		}
	}
	return r.Err
}
