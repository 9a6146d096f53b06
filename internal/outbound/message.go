// Package outbound turns a Watermill message into an AMQP one, and works out
// how long it has to wait.
package outbound

import (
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

	now    time.Time
	ttl    time.Duration
	hasTTL bool
}

// Prepare marshals msg, which it leaves as it was, for a connection with this frame size.
func Prepare(msg *message.Message, marshaler amqp.Marshaler, now time.Time, frame int) (Message, error) {
	if msg == nil {
		return Message{}, fmt.Errorf("%w: the message is nil", wire.ErrInvalid)
	}
	out := Message{now: now}
	stamped, err := out.readMetadata(msg)
	if err == nil {
		out.Publishing, err = marshaler.Marshal(stamped)
	}
	if err == nil {
		err = out.readProperties(msg)
	}
	if err == nil {
		err = wire.Check(out.Publishing, wire.RoomForUser(frame))
	}
	if err != nil {
		return Message{}, fmt.Errorf("message %s: %w", plan.Quote(msg.UUID), err)
	}
	return out, nil
}

// readMetadata returns the message to marshal: msg, or a copy with exact stamps.
func (m *Message) readMetadata(msg *message.Message) (*message.Message, error) {
	wait, err := stampedWait(msg.Metadata, m.now)
	var fromContext message.Metadata
	if err == nil && wait <= 0 {
		fromContext = contextStamp(msg.Context())
		wait, err = stampedWait(fromContext, m.now)
	}
	if err != nil {
		return nil, err
	}
	if text := msg.Metadata[TTLKey]; text != "" {
		if m.ttl, err = time.ParseDuration(text); err != nil || m.ttl <= 0 {
			return nil, invalid(TTLKey, text, "a positive Go duration")
		}
		m.hasTTL = true
	}
	if wait <= 0 && !m.hasTTL {
		return msg, nil
	}
	msg = msg.CopyWithContext()
	delete(msg.Metadata, TTLKey)
	if wait > 0 {
		m.Wait = wait
		maps.Copy(msg.Metadata, fromContext)
		msg.Metadata[delay.DelayedUntilKey] = wire.CeilMilli(m.now.Add(wait)).UTC().Format(untilLayout)
	}
	return msg, nil
}

// readProperties finds what a Marshaler may have set.
func (m *Message) readProperties(msg *message.Message) (err error) {
	if m.Wait == 0 {
		value, set := m.Headers[wire.HeaderDelay]
		if !set {
			value = msg.Metadata[wire.HeaderDelay]
		}
		if m.Wait, err = millisecondsField(wire.HeaderDelay, value); err != nil {
			return err
		}
	}
	if m.Expiration != "" {
		ms, err := strconv.ParseUint(m.Expiration, 10, 63)
		if err != nil {
			return invalid("the AMQP expiration", m.Expiration, "a whole number of milliseconds")
		}
		if ttl := wire.Milliseconds(int64(ms)); m.Wait > 0 && (!m.hasTTL || ttl < m.ttl) {
			m.ttl, m.hasTTL = ttl, true
		}
	}
	if m.Wait > 0 {
		for name := range m.Headers {
			if wire.IsRouting(name) {
				return fmt.Errorf("%w: the broker reads the header %s as more routing keys, and a delay keeps only one", wire.ErrInvalid, name)
			}
		}
	}
	return nil
}

// Due is when the message may be delivered.
func (m *Message) Due() time.Time { return m.now.Add(m.Wait) }

// Seal adds our headers. total is the wait after rounding, from whose end the
// time to live counts, so that our own rounding never expires a message.
func (m *Message) Seal(to plan.Destination, total time.Duration) amqp091.Publishing {
	var r wire.Record
	if m.Wait > 0 {
		r = wire.Record{Due: m.Due(), Mode: to.Mode, Exchange: to.Exchange, Key: to.Key}
	}
	if m.hasTTL {
		r.Expires = m.now.Add(total).Add(m.ttl)
	}
	return wire.Seal(m.Publishing, r)
}
