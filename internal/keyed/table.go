package keyed

import (
	"iter"
	"math"
	"strings"

	"github.com/tidwall/btree"

	"github.com/millpond-go/millpond/internal/codec"
)

// ticket tells which of the copies on the ladder counts: the one with this id and due time.
type ticket struct {
	id  uint64
	due int64
}

func (i *Item) ticket() ticket { return ticket{id: i.ID, due: i.Due} }

// entry is what the dispatcher knows of a key.
type entry struct {
	key     string
	current ticket
	uuid    string
	// rule is empty unless the entry repeats.
	rule string
}

// record is an entry as a chunk holds it. Memory holds the same, since one
// string is far smaller than a struct of several.
type record string

// reserved is how many bytes before a record's rule are unused.
const reserved = 16

func (e entry) record() record {
	b := append(make([]byte, 0, 128), byte(len(e.key)))
	b = append(b, e.key...)
	b = codec.AppendFixed(codec.AppendFixed(b, e.current.id), uint64(e.current.due))
	b = codec.AppendText(b, e.uuid)
	if e.rule != "" {
		b = append(b, make([]byte, reserved)...)
		b = append(b, e.rule...)
	}
	return record(b)
}

// recordAt sorts where the key's record does.
func recordAt(key string) record { return record(string([]byte{byte(len(key))}) + key) }

func (r record) key() string { return string(r[1 : 1+int(r[0])]) }

func (r record) parse() (entry, error) {
	in := newReader(string(r))
	e := entry{key: in.Take(int(in.Byte())), current: in.ticket(), uuid: in.Text()}
	if in.More() {
		in.Take(reserved)
		e.rule = in.Rest
	}
	return e, in.Err
}

// entry parses a record that is in a table, and so is known to be whole.
func (r record) entry() entry {
	e, _ := r.parse()
	return e
}

func (r *reader) ticket() ticket { return ticket{id: r.Fixed(), due: int64(r.Fixed())} }

// table is the pending keys, in order of topic and then key.
type table struct {
	topics btree.Map[string, *btree.BTreeG[record]]
	// keys, schedules and bytes sum its records up.
	keys, schedules, bytes int
	// noneBefore is a time before which no key is due. It spares most counts a pass through them all.
	noneBefore int64
}

func (t *table) get(topic, key string) (entry, bool) {
	if records, found := t.topics.Get(topic); found {
		if r, found := records.Get(recordAt(key)); found {
			return r.entry(), true
		}
	}
	return entry{}, false
}

func (t *table) put(topic string, r record) {
	records, found := t.topics.Get(topic)
	if !found {
		records = btree.NewBTreeGOptions(func(a, b record) bool { return a.key() < b.key() }, btree.Options{NoLocks: true})
		t.topics.Set(strings.Clone(topic), records)
		t.bytes += len(topic)
	}
	// Load is Set with a short cut for keys that come in order, as a snapshot's do.
	if old, replaced := records.Load(r); replaced {
		t.count(old, -1)
	}
	t.count(r, 1)
}

func (t *table) remove(topic, key string) {
	records, found := t.topics.Get(topic)
	if !found {
		return
	}
	if old, removed := records.Delete(recordAt(key)); removed {
		t.count(old, -1)
	}
	if records.Len() == 0 {
		t.topics.Delete(topic)
		t.bytes -= len(topic)
	}
}

func (t *table) count(r record, sign int) {
	t.keys += sign
	t.bytes += sign * len(r)
	e := r.entry()
	if e.rule != "" {
		t.schedules += sign
	}
	t.noneBefore = min(t.noneBefore, e.current.due)
}

// dueBefore counts the keys that are due before a time.
func (t *table) dueBefore(limit int64) (n int) {
	if limit <= t.noneBefore {
		return 0
	}
	t.noneBefore = math.MaxInt64
	for _, r := range t.from(position{}, "") {
		due := r.entry().current.due
		t.noneBefore = min(t.noneBefore, due)
		if due < limit {
			n++
		}
	}
	return n
}

// position is a place in a table's order.
type position struct {
	topic, key string
}

// from yields the topic and the record of every key from start on that has the prefix.
func (t *table) from(start position, prefix string) iter.Seq2[string, record] {
	return func(yield func(string, record) bool) {
		wanted := true
		t.topics.Ascend(start.topic, func(topic string, records *btree.BTreeG[record]) bool {
			first := prefix
			if topic == start.topic {
				first = max(prefix, start.key)
			}
			records.Ascend(recordAt(first), func(r record) bool {
				if !strings.HasPrefix(r.key(), prefix) {
					return false
				}
				wanted = yield(topic, r)
				return wanted
			})
			return wanted
		})
	}
}
