package index

import (
	"cmp"

	"github.com/millpond-go/millpond/internal/codec"
)

// Position is where an entry stands. Entries are in order of topic, and then of key.
type Position struct {
	Topic, Key string
}

// Compare gives that order, as cmp.Compare does.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Topic, other.Topic), cmp.Compare(p.Key, other.Key))
}

// Entry is what a dispatcher knows of a pending message, whose payload is elsewhere.
type Entry struct {
	Position
	// ID and Due tell which of the key's messages on the ladder counts.
	ID  uint64
	Due int64
	// UUID is empty for a schedule, and Rule for anything else.
	UUID, Rule string
	Flags      Flags
	// BackBy is when a Resting message is to come back from the ladder.
	BackBy int64
}

// Flags is the state of an entry. Format 2 keeps them, and does not read them.
type Flags uint64

const (
	// Moved says that the message on the ladder has an earlier due time than its entry.
	Moved Flags = 1 << iota
	// Resting is a message that is due, and is on the ladder again because it could not be released at once.
	Resting
	// Held is a message that is due, and whose destination has refused.
	Held
	// MaybeDelivered is a message that was offered to its destination with no clear answer.
	MaybeDelivered

	// Started is a message that takes turns, and has one of its key's places.
	Started
	// Out is a Started message that the user's queue has taken.
	Out
	// NoRetry is a Started message that was cancelled or replaced after it had left.
	NoRetry
	// Lent is a line that is on its way to another broker.
	Lent
)

// Is tells whether the entry has any of these flags.
func (e Entry) Is(flags Flags) bool { return e.Flags&flags != 0 }

// record is an entry as a chunk holds it, with no topic. Memory holds the same,
// since one string is far smaller than a struct of several.
type record string

func (e Entry) record() record {
	b := append(make([]byte, 0, 128), byte(len(e.Key)))
	b = append(b, e.Key...)
	b = codec.AppendFixed(codec.AppendFixed(b, e.ID), uint64(e.Due))
	b = codec.AppendText(b, e.UUID)
	if e.Rule != "" || e.Flags != 0 {
		b = codec.AppendFixed(codec.AppendFixed(b, uint64(e.Flags)), uint64(e.BackBy))
		b = append(b, e.Rule...)
	}
	return record(b)
}

// recordAt sorts where the key's record does.
func recordAt(key string) record { return record(string([]byte{byte(len(key))}) + key) }

func (r record) key() string { return string(r[1 : 1+int(r[0])]) }

func (r record) parse(topic string) (Entry, error) {
	in := codec.Reader{Rest: string(r)}
	e := Entry{Position: Position{Topic: topic, Key: in.Take(int(in.Byte()))}, ID: in.Fixed(), Due: int64(in.Fixed()), UUID: in.Text()}
	if in.More() {
		e.Flags = Flags(in.Fixed())
		e.BackBy = int64(in.Fixed())
		e.Rule = in.Rest
	}
	return e, in.Err
}

// entry parses a record that is in a table, and so is known to be whole.
func (r record) entry(topic string) Entry {
	e, _ := r.parse(topic)
	return e
}
