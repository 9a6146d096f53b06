package keyed

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// A single request is how other languages write to an inbox: the user's own
// message, with these headers.
const (
	headerRequest     = "x-millpond-request"
	headerRule        = "x-millpond-rule"
	headerTopic       = "x-millpond-topic"
	headerScheduleKey = "x-millpond-schedule-key"
	headerDue         = "x-millpond-due"
)

// maxSingleRequest leaves room below the broker's default limit for what a carrier adds.
const maxSingleRequest = 15 << 20

// parseSingleRequest returns a bundle of one item.
func parseSingleRequest(d amqp091.Delivery, inbox plan.Inbox, now time.Time) (Bundle, error) {
	header := func(name string) string { return wire.Text(d.Headers[name]) }
	for _, name := range []string{headerRequest, headerTopic} {
		if header(name) == "" {
			return Bundle{}, fmt.Errorf("%w: it has no header %s", ErrUnreadable, name)
		}
	}
	record := wire.Read(d.Headers)
	if header(headerDue) != "" && record.Due.IsZero() {
		return Bundle{}, fmt.Errorf("%w: its due time %s is not a count of Unix milliseconds", ErrUnreadable, plan.Quote(header(headerDue)))
	}
	if record.Due.Sub(now) > plan.MaxDelay {
		return Bundle{}, fmt.Errorf("%w: it is due on %s, more than 3650 days from now", plan.ErrDelayTooLong, record.Due.UTC().Format(time.DateOnly))
	}
	topic := header(headerTopic)
	r := rule.Rule{Key: header(headerScheduleKey), Text: header(headerRule)}
	// A redelivery must get the same ID. The rest guards against a client that reuses its own.
	hash := sha256.New()
	_, _ = fmt.Fprintf(hash, "%q%q%q%d", header(headerRequest), topic, r, record.Due.UnixMilli())
	hash.Write(d.Body)
	id := binary.BigEndian.Uint64(hash.Sum(nil))
	if r.Text == rule.Cancel {
		return Bundle{ID: id, Items: []Item{&Call{Op: Cancel, Topic: topic, Key: r.Key}}}, rule.CheckKey(r.Key)
	}

	// The dispatcher's clock must not stand in for the time of the request, which
	// may have waited in the inbox for long.
	made, _ := wire.Integer(d.Headers[headerMade])
	made = min(max(made, 0), now.UnixMilli())
	m, err := NewMessage(topic, r, Timing{Made: time.UnixMilli(cmp.Or(made, now.UnixMilli())), DelayEnds: record.Due})
	if err != nil {
		return Bundle{}, err
	}
	m.ID = id
	m.Made = made
	if m.Op != Repeat {
		switch {
		case !record.Due.IsZero():
			m.Due = record.Due.UnixMilli()
		case m.Rule == "":
			return Bundle{}, fmt.Errorf("%w: it has no header %s", ErrUnreadable, headerDue)
		default:
			m.Made = m.Due // It waits for its turn alone.
		}
	}
	return Bundle{ID: id, Items: []Item{m}}, m.takePayload(d, record, inbox)
}

// takePayload makes a single request's own properties and body the message's payload.
func (m *Message) takePayload(d amqp091.Delivery, record wire.Record, inbox plan.Inbox) error {
	m.To = record.Destination()
	if record.Mode == "" || m.To.IsQueue() || inbox.Prefix.InboxOf(m.To) != inbox {
		return fmt.Errorf("%w: its headers x-millpond-exchange and x-millpond-key name no destination of this inbox", ErrUnreadable)
	}
	if err := m.CheckDestination(); err != nil {
		return err
	}
	if len(d.Body) > maxSingleRequest {
		return fmt.Errorf("%w: its body has %d bytes, and a single request may have %d", wire.ErrInvalid, len(d.Body), maxSingleRequest)
	}
	m.UUID = cmp.Or(wire.Text(d.Headers[amqp.DefaultMessageUUIDHeaderKey]), d.MessageId)
	if err := wire.CheckName("UUID", m.UUID); err != nil {
		return err
	}
	p := wire.Copy(d, wire.Record{})
	m.Payload = Pack(p)
	return wire.Check(p, wire.RoomForUser(wire.DefaultFrame))
}
