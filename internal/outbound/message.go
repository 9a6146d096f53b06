// Package outbound turns a Watermill message into an AMQP one, and works out
// how long it has to wait. It does no I/O.
//
// The caller's message is never changed. A message that passes here is one that
// the broker will take, now and when it is due, as far as a client can tell.
package outbound

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// TTLKey is the metadata key of a message's time to live, a Go duration.
const TTLKey = "_millpond_ttl"

// Message is a marshalled message that has not been sealed yet.
type Message struct {
	amqp091.Publishing
	// Wait is zero for an ordinary publish.
	Wait time.Duration

	now    time.Time // when Publish was called, from which Wait counts
	ttl    time.Duration
	hasTTL bool
	// overdue is set if the message has a delay that has run out.
	overdue bool
	// lateBy is how long ago that was.
	lateBy time.Duration
}

// draft is a caller's message, which must be left as it was. It is copied when it is first edited.
type draft struct {
	*message.Message
	copied bool
}

// edit returns the draft's own copy. Watermill's Copy would make channels for acks too.
func (d *draft) edit() *message.Message {
	if !d.copied {
		own := &message.Message{UUID: d.UUID, Payload: d.Payload, Metadata: maps.Clone(d.Metadata)}
		if own.Metadata == nil {
			own.Metadata = message.Metadata{}
		}
		own.SetContext(d.Context())
		*d = draft{Message: own, copied: true}
	}
	return d.Message
}

// prepare marshals msg for a connection with this frame size.
func prepare(msg draft, marshaler amqp.Marshaler, now time.Time, frame int) (out Message, err error) {
	out.now = now
	if err := out.readMetadata(&msg); err != nil {
		return Message{}, err
	}
	out.Publishing, err = marshaler.Marshal(msg.Message)
	if err != nil {
		return Message{}, err
	}
	if err := out.readProperties(msg.Message); err != nil {
		return Message{}, err
	}
	return out, wire.Check(out.Publishing, wire.RoomForUser(frame))
}

// readMetadata finds the delay and the time to live. It rewrites Watermill's due time
// with milliseconds, so that the message asks for no new delay if it is forwarded.
func (m *Message) readMetadata(msg *draft) error {
	own, err := readStamp(msg.Metadata, m.now)
	if err != nil {
		return err
	}
	// The context's delay counts only if the metadata has none left.
	var contextKeys message.Metadata
	if own.left <= 0 {
		contextKeys = contextStamp(msg.Context())
	}
	inContext, err := readStamp(contextKeys, m.now)
	if err != nil {
		return err
	}
	m.Wait = max(own.left, inContext.left, 0)
	m.overdue = m.Wait == 0 && (own.ranOut || inContext.ranOut)
	m.lateBy = -cmp.Or(own.left, inContext.left)

	if text := msg.Metadata[TTLKey]; text != "" {
		m.ttl, err = time.ParseDuration(text)
		if err != nil || m.ttl <= 0 {
			return invalid(TTLKey, text, "a positive Go duration")
		}
		m.hasTTL = true
	}
	if m.Wait == 0 && !m.overdue && !m.hasTTL {
		return nil
	}
	metadata := msg.edit().Metadata
	delete(metadata, TTLKey)
	// The time to write is when the wait ends, or for an overdue message one that has passed.
	until := cmp.Or(inContext.until, own.until)
	switch {
	case m.Wait > 0:
		until = wire.CeilMilli(m.Due())
	case !m.overdue:
		return nil
	case until.IsZero() || until.After(m.now):
		until = m.now
	}
	maps.Copy(metadata, contextKeys)
	metadata[delay.DelayedUntilKey] = until.UTC().Format(wire.ExactStamp)
	return nil
}

// readProperties finds what a Marshaler may have set. It refuses what the broker
// would, since the refusal of a message that waits would come too late for its caller.
func (m *Message) readProperties(msg *message.Message) (err error) {
	if m.Wait == 0 {
		value, set := m.Headers[wire.HeaderDelay]
		if !set {
			value = msg.Metadata[wire.HeaderDelay]
		}
		m.Wait, err = millisecondsField(wire.HeaderDelay, value)
		if err != nil {
			return err
		}
		m.overdue = m.overdue && m.Wait == 0
	}
	if m.Expiration != "" {
		ms, err := strconv.ParseUint(m.Expiration, 10, 63)
		if err != nil {
			return invalid("the AMQP expiration", m.Expiration, "a whole number of milliseconds")
		}
		ttl := wire.Milliseconds(int64(ms))
		if (m.Wait > 0 || m.overdue) && (!m.hasTTL || ttl < m.ttl) {
			m.ttl = ttl
			m.hasTTL = true
		}
	}
	if name := wire.RoutingHeader(m.Headers); name != "" {
		if m.Wait > 0 {
			return fmt.Errorf("%w: the broker reads the header %s as more routing keys, and a delay keeps only one", wire.ErrInvalid, name)
		}
		m.overdue = false // A lane would keep only one of its keys, so it cannot be held.
	}
	return wire.CheckLater(m.Publishing)
}

// isHeldThoughOverdue is true if the message's delay has run out, and the
// destination would have held it otherwise.
func (m *Message) isHeldThoughOverdue(to plan.Destination) bool {
	return m.overdue && to.Mode == plan.Hold
}

// Due is when the message may be delivered.
func (m *Message) Due() time.Time { return m.now.Add(m.Wait) }

// Seal adds our headers. total is the wait after rounding, from whose end the
// time to live counts, so that our own rounding never expires a message.
func (m *Message) Seal(to plan.Destination, total time.Duration) amqp091.Publishing {
	var r wire.Record
	if m.Wait > 0 || m.isHeldThoughOverdue(to) {
		r = wire.Record{Due: m.Due(), Mode: to.Mode, Exchange: to.Exchange, Key: to.Key}
	}
	if m.hasTTL {
		r.Expires = m.now.Add(total).Add(m.ttl)
	}
	return wire.Seal(m.Publishing, r)
}
