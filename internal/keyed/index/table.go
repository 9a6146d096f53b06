package index

import (
	"iter"
	"strings"

	"github.com/tidwall/btree"

	"github.com/millpond-go/millpond/internal/keyed"
)

// table is the entries in memory, in order of topic and then key.
type table struct {
	topics btree.Map[string, *btree.BTreeG[record]]
	// keys and schedules count the users' entries, which are those outside the reserved topics.
	keys, schedules int
	// bytes is about what all entries take in a snapshot.
	bytes int
}

func (t *table) get(at Position) (Entry, bool) {
	if records, found := t.topics.Get(at.Topic); found {
		if r, found := records.Get(recordAt(at.Key)); found {
			return r.entry(at.Topic), true
		}
	}
	return Entry{}, false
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
		t.count(topic, old, -1)
	}
	t.count(topic, r, 1)
}

func (t *table) remove(at Position) {
	records, found := t.topics.Get(at.Topic)
	if !found {
		return
	}
	if old, removed := records.Delete(recordAt(at.Key)); removed {
		t.count(at.Topic, old, -1)
	}
	if records.Len() == 0 {
		t.topics.Delete(at.Topic)
		t.bytes -= len(at.Topic)
	}
}

func (t *table) count(topic string, r record, sign int) {
	t.bytes += sign * len(r)
	if strings.HasPrefix(topic, keyed.ReservedTopics) {
		return
	}
	t.keys += sign
	if r.entry(topic).Rule != "" {
		t.schedules += sign
	}
}

// from yields the topic and the record of every key from start on that has the prefix.
func (t *table) from(start Position, keyPrefix string) iter.Seq2[string, record] {
	return func(yield func(string, record) bool) {
		wanted := true
		t.topics.Ascend(start.Topic, func(topic string, records *btree.BTreeG[record]) bool {
			first := keyPrefix
			if topic == start.Topic {
				first = max(keyPrefix, start.Key)
			}
			records.Ascend(recordAt(first), func(r record) bool {
				if !strings.HasPrefix(r.key(), keyPrefix) {
					return false
				}
				wanted = yield(topic, r)
				return wanted
			})
			return wanted
		})
	}
}
