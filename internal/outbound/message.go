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
	"strings"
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
func prepare(msg draft, marshaler amqp.Marshaler, now time.Time, frame int) (Message, error) {
	if msg.Message == nil {
		return Message{}, fmt.Errorf("%w: the message is nil", wire.ErrInvalid)
	}
	out := Message{now: now}
	err := out.readMetadata(&msg)
	if err == nil {
		out.Publishing, err = marshaler.Marshal(msg.Message)
	}
	if err == nil {
		err = out.readProperties(msg.Message)
	}
	if err == nil {
		err = wire.Check(out.Publishing, wire.RoomForUser(frame))
	}
	if err != nil {
		return Message{}, fmt.Errorf("message %s: %w", plan.Quote(msg.UUID), err)
	}
	return out, nil
}

// readMetadata finds the delay and the time to live. It rewrites Watermill's due time
// with milliseconds, so that the message asks for no new delay if it is forwarded.
func (m *Message) readMetadata(msg *draft) error {
	wait, err := stampedWait(msg.Metadata, m.now)
	m.lateBy = -wait
	var fromContext message.Metadata
	if err == nil && wait <= 0 {
		fromContext = contextStamp(msg.Context())
		wait, err = stampedWait(fromContext, m.now)
		m.lateBy = cmp.Or(m.lateBy, -wait)
	}
	if err != nil {
		return err
	}
	m.overdue = wait <= 0 && (hasRunOut(msg.Metadata) || hasRunOut(fromContext))
	if text := msg.Metadata[TTLKey]; text != "" {
		m.ttl, err = time.ParseDuration(text)
		if err != nil || m.ttl <= 0 {
			return invalid(TTLKey, text, "a positive Go duration")
		}
		m.hasTTL = true
	}
	if wait <= 0 && !m.overdue && !m.hasTTL {
		return nil
	}
	metadata := msg.edit().Metadata
	delete(metadata, TTLKey)
	if wait > 0 {
		m.Wait = wait
		maps.Copy(metadata, fromContext)
		metadata[delay.DelayedUntilKey] = wire.CeilMilli(m.now.Add(wait)).UTC().Format(wire.ExactStamp)
	}
	if m.overdue {
		maps.Copy(metadata, fromContext)
		metadata[delay.DelayedUntilKey] = spentStamp(metadata, m.now)
	}
	return nil
}

// spentStamp is the time of an overdue message, written so that a forwarded copy asks for no delay.
func spentStamp(metadata message.Metadata, now time.Time) string {
	until, err := time.Parse(time.RFC3339, strings.TrimSpace(metadata[delay.DelayedUntilKey]))
	if err != nil || until.After(now) {
		until = now
	}
	return until.UTC().Format(wire.ExactStamp)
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
	for _, name := range [...]string{"CC", "BCC"} {
		if _, set := m.Headers[name]; !set {
			continue
		}
		if m.Wait > 0 {
			return fmt.Errorf("%w: the broker reads the header %s as more routing keys, and a delay keeps only one", wire.ErrInvalid, name)
		}
		m.overdue = false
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
