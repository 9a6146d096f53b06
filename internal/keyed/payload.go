package keyed

import (
	"bytes"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/google/uuid"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/wire"
)

// textProperties lists the AMQP properties that are text, in the order of their encoding.
func textProperties(p *amqp091.Publishing) [9]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId, &p.Type, &p.UserId, &p.AppId}
}

// Pack encodes a message that has passed wire.Check, to be the payload of a [Message].
func Pack(p amqp091.Publishing) string {
	b := make([]byte, 0, 256)
	b = append(b, p.DeliveryMode, p.Priority)
	for _, property := range textProperties(&p) {
		b = codec.AppendText(b, *property)
	}
	var timestamp wire.Field
	if !p.Timestamp.IsZero() {
		timestamp = p.Timestamp
	}
	b = codec.AppendField(b, timestamp)
	b = codec.AppendTable(b, p.Headers)
	return string(b) + string(p.Body) // This copies the body once.
}

// Unpack is the reverse of Pack.
func Unpack(packed string) (amqp091.Publishing, error) {
	r := &codec.Reader{Rest: packed}
	p := amqp091.Publishing{DeliveryMode: r.Byte(), Priority: r.Byte()}
	for _, property := range textProperties(&p) {
		*property = r.Text()
	}
	p.Timestamp, _ = r.Field().(time.Time)
	p.Headers = r.Table()
	p.Body = []byte(r.Rest)
	return p, r.Err
}

// Open returns the ordinary AMQP message that goes to the user's exchange when m is due.
func (m *Message) Open() (amqp091.Publishing, error) {
	p, err := Unpack(m.Payload)
	if m.Op == Return {
		wire.BringForward(p.Headers, time.UnixMilli(m.Due)) // It may have been moved or fired.
	}
	if err != nil || m.Op == Return || m.Op == Pass && p.UserId == "" {
		return p, err
	}
	record := wire.Record{Due: time.UnixMilli(m.Due), Entry: wire.Entry{Due: m.Due, Topic: m.Topic, Key: m.Key, Rule: m.Rule}}
	if m.TTL > 0 {
		record.Expires = time.UnixMilli(m.Due + m.Grace + m.TTL)
	}
	switch m.Op {
	case Pass:
		record = wire.Read(p.Headers)
	case Repeat:
		replaceUUID(&p, m.UUID, TickUUID(m.Topic, m.Key, m.Due))
	default:
	}
	endDelay(p.Headers, record.Due)
	// This moves the user id to a header, since the dispatcher may be another user.
	d, _ := wire.Open(wire.Deliver(p, m.To.Exchange, m.To.Key), "")
	return wire.Copy(d, record), nil
}

// WithoutKey returns a Pass that delivers what m would, and has its ID.
func (m *Message) WithoutKey() (*Message, error) {
	if m.Op == Pass {
		return m, nil
	}
	p, err := m.Open()
	return &Message{Op: Pass, Topic: m.Topic, ID: m.ID, Made: m.Made, Due: m.Due, To: m.To, Payload: Pack(p)}, err
}

// endDelay brings Watermill's stamp forward to the due time. A tick, or a message
// that was moved, would otherwise wait again if its handler forwarded it.
func endDelay(headers amqp091.Table, due time.Time) {
	stamp, _ := headers[delay.DelayedUntilKey].(string)
	if until, err := time.Parse(time.RFC3339, stamp); err == nil && until.After(due) {
		headers[delay.DelayedUntilKey] = due.UTC().Format(wire.ExactStamp)
	}
}

// TickUUID is the UUID of a schedule's tick.
func TickUUID(topic, key string, due int64) string {
	return uuid.NewSHA1(uuid.Nil, fmt.Appendf(nil, "%d:%s,%d:%s,%d", len(topic), topic, len(key), key, due)).String()
}

// replaceUUID puts a tick's UUID wherever the Marshaler put the one that stands in for it.
func replaceUUID(p *amqp091.Publishing, standIn, tick string) {
	if standIn == "" {
		p.MessageId = tick
		return
	}
	found := false
	for _, property := range textProperties(p) {
		if *property == standIn {
			*property = tick
			found = true
		}
	}
	for name, value := range p.Headers {
		if text, _ := value.(string); text == standIn {
			p.Headers[name] = tick
			found = true
		}
	}
	if !found {
		p.Body = bytes.ReplaceAll(p.Body, []byte(standIn), []byte(tick))
	}
}
