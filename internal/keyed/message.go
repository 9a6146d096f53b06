package keyed

import (
	"math/rand/v2"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// The operations of a Message.
const (
	// Latest, First and Repeat are the rules of package schedule.
	Latest Op = 'L'
	First  Op = 'F'
	Repeat Op = 'R'
	// Pass has no key. Its payload is sealed already, and is released as it is.
	Pass Op = 'P'
	// Queue waits its turn in its key's line. Latest and First do so too, if they have a Rule.
	Queue Op = 'Q'
	// Return is a message that has been released under such a rule, and comes back sealed.
	Return Op = 'Y'

	// newMessage wraps a message that format 2 would misread.
	newMessage Op = 'X'
)

// Message is a user's message while a dispatcher looks after it.
type Message struct {
	Op         Op
	Topic, Key string
	// ID tells this message from others that have had its key. A Pass has one
	// only once it has an entry in the index.
	ID uint64
	// UUID is the message's own. In a schedule it stands in for each tick's.
	UUID string
	// Rule is the text of a rule that repeats or takes turns.
	Rule string
	// Made is when the publisher asked for it, or 0 if that is not known.
	Made int64
	// Due is the earliest time of delivery.
	Due int64
	// TTL is the time to live in ms, or 0. It counts from Grace ms after Due, so
	// that neither rounding nor an outbox uses it up.
	TTL, Grace int64
	To         plan.Destination
	// Payload is the whole AMQP message, as Pack encodes it.
	Payload string
	// Turn names the message of a line that a Return is the retry of, or is zero.
	Turn wire.Turn
	// Migrated marks a request that brings a message from another broker or a file: see Forget.
	// Such a Repeat is dropped if its key is taken, as a First is.
	Migrated bool
}

// NewPass returns the request that has a dispatcher hold a sealed message that has no key.
func NewPass(p amqp091.Publishing, to plan.Destination, now time.Time, wait time.Duration) *Message {
	m := &Message{Op: Pass, Made: now.UnixMilli(), Due: now.UnixMilli(), To: to, Payload: Pack(p)}
	if wait > 0 {
		m.Due = Millis(now.Add(wait))
	}
	return m
}

// NewID returns a random ID for a message, which is never 0.
func NewID() uint64 { return rand.Uint64() | 1 }

// Size implements Item.
func (m *Message) Size() int {
	return itemOverhead + len(m.Topic) + len(m.Key) + len(m.UUID) + len(m.Rule) +
		len(m.To.Exchange) + len(m.To.Key) + len(m.To.KeptKey) + len(m.Payload)
}

// HasResult implements Item.
func (m *Message) HasResult() bool { return false }

// IsNew implements Item.
func (m *Message) IsNew() bool {
	return m.Migrated || m.Op == Queue || m.Op == Return || rule.IsNew(m.Rule)
}

// TakesTurns is true of a single message that does. A schedule's ticks become such messages as they fall due.
func (m *Message) TakesTurns() bool { return m.Op != Repeat && rule.TakesTurns(m.Rule) }

// WantsKey is true of a message that replaces the one that its key has, or gives way to it. Others have no key, or join a line.
func (m *Message) WantsKey() bool { return m.Op != Pass && m.Op != Queue && m.Op != Return }

// Encode returns the message as one text, which takes less memory than the
// struct, and keeps no bundle's body alive.
func (m *Message) Encode() string { return string(m.appendTo(make([]byte, 0, m.Size()))) }

// DecodeMessage is the reverse of Encode.
func DecodeMessage(text string) *Message {
	return readItem(&codec.Reader{Rest: text}).(*Message)
}

// Clone returns a message that shares no memory with a bundle.
func (m *Message) Clone() *Message { return DecodeMessage(m.Encode()) }

func (m *Message) appendTo(b []byte) []byte {
	if !m.IsNew() {
		return m.appendFields(appendHead(b, m.Op, m.Topic, m.Key))
	}
	fields := m.appendFields(append(make([]byte, 0, m.Size()), byte(m.Op)))
	if m.Op == Return {
		fields = codec.AppendFixed(codec.AppendFixed(fields, m.Turn.ID), m.Turn.Index)
	}
	if m.Migrated {
		fields = append(fields, 1)
	}
	return append(codec.AppendCount(appendHead(b, newMessage, m.Topic, m.Key), len(fields)), fields...)
}

// appendFields gives times a fixed width. So a message that the broker took as a
// request is no larger when it waits.
func (m *Message) appendFields(b []byte) []byte {
	b = codec.AppendFixed(b, m.ID)
	for _, ms := range [...]int64{m.Due, m.Made, m.TTL, m.Grace} {
		b = codec.AppendFixed(b, uint64(ms))
	}
	for _, text := range [...]string{m.UUID, m.Rule, string(m.To.Mode), m.To.Exchange, m.To.Key, m.To.KeptKey, m.Payload} {
		b = codec.AppendText(b, text)
	}
	return b
}

func readMessage(r *codec.Reader, op Op, topic, key string) *Message {
	if strings.HasPrefix(topic, ReservedTopics) {
		r.Fail("its topic is not text")
	}
	m := &Message{Op: op, Topic: topic, Key: key, ID: r.Fixed()}
	for _, ms := range [...]*int64{&m.Due, &m.Made, &m.TTL, &m.Grace} {
		*ms = int64(r.Fixed())
	}
	m.UUID = readName(r)
	m.Rule = r.Text()
	m.To = plan.Destination{Mode: plan.Mode(r.Text()), Exchange: readName(r), Key: readName(r), KeptKey: readName(r)}
	m.Payload = r.Text()
	return m
}

// readNewMessage returns nil for an operation of a later release.
func readNewMessage(r *codec.Reader, topic, key string) Item {
	op := Op(r.Byte())
	if op != Latest && op != First && op != Repeat && op != Queue && op != Return {
		return nil
	}
	m := readMessage(r, op, topic, key)
	if op == Return {
		m.Turn = wire.Turn{ID: r.Fixed(), Index: r.Fixed()}
	}
	m.Migrated = r.More() && r.Byte() != 0
	return m
}
