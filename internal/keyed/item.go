package keyed

import (
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Item is a *Message, a *Call or an *Unknown.
type Item interface {
	// Size is about how many bytes of a bundle the item uses up.
	Size() int
	// HasResult tells whether an Answer has a Result for the item.
	HasResult() bool
	// IsNew tells whether format 2 cannot read the item.
	IsNew() bool
	appendTo(b []byte) []byte
}

// Op is the first byte of an encoded item, and says what it asks of the
// dispatcher. Among those that format 2 lacks, a small letter gets a Result.
type Op byte

// itemOverhead is about what an item's numbers and lengths take.
const itemOverhead = 64

// Unknown is an item of a later release.
type Unknown struct {
	Op         Op
	Topic, Key string
	fields     string
}

// Size implements Item.
func (u *Unknown) Size() int { return itemOverhead + len(u.Topic) + len(u.Key) + len(u.fields) }

// HasResult implements Item.
func (u *Unknown) HasResult() bool { return u.Op >= 'a' && u.Op <= 'z' }

// IsNew implements Item.
func (u *Unknown) IsNew() bool { return true }

func (u *Unknown) appendTo(b []byte) []byte {
	return codec.AppendText(appendHead(b, u.Op, u.Topic, u.Key), u.fields)
}

// appendHead adds what every item starts with.
func appendHead(b []byte, op Op, topic, key string) []byte {
	return codec.AppendText(codec.AppendText(append(b, byte(op)), topic), key)
}

// readItem returns an item that shares the reader's memory.
func readItem(r *codec.Reader) Item {
	op := Op(r.Byte())
	topic := r.Text()
	key := readName(r)
	switch op {
	case Latest, First, Repeat, Pass:
		return readMessage(r, op, topic, key)
	case Cancel, Lookup, Count:
		return &Call{Op: op, Topic: topic, Key: key}
	case Page, PageAll:
		return &Call{Op: op, Topic: topic, Key: key, From: readName(r), Limit: r.Count()}
	default:
		return readNewItem(op, topic, key, r.Text())
	}
}

// readNewItem reads the fields of an item that format 2 lacks.
func readNewItem(op Op, topic, key, text string) Item {
	// A later release may add to the end of these fields.
	fields := &codec.Reader{Rest: text}
	var item Item
	switch op {
	case newMessage:
		item = readNewMessage(fields, topic, key)
	case CancelIf, Identify, Peek, Move, Fire, CancelAll, Claim, Touch, Done, Members, Fetch, Lend, Remove, Forget, Migrating:
		item = &Call{Op: op, Topic: topic, Key: key, ID: fields.Fixed(), Time: int64(fields.Fixed())}
	default:
	}
	if item == nil || fields.Err != nil {
		return &Unknown{Op: op, Topic: topic, Key: key, fields: text}
	}
	return item
}

// readName reads a text that must fit a key or an AMQP name.
func readName(r *codec.Reader) string {
	name := r.Text()
	if len(name) > plan.MaxName {
		r.Fail("a key or name is too long")
	}
	return name
}

// Millis rounds a time up to the precision of an item.
func Millis(t time.Time) int64 { return wire.CeilMilli(t).UnixMilli() }
