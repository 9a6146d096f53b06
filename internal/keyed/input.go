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

// The headers of a single request, which is how other languages write to an inbox.
const (
	headerRequest     = "x-millpond-request"
	headerRule        = "x-millpond-rule"
	headerTopic       = "x-millpond-topic"
	headerScheduleKey = "x-millpond-schedule-key"
)

const headerRescued = "x-millpond-rescued"

// maxSingleRequest leaves room below the broker's limit for what a carrier adds.
const maxSingleRequest = 15 << 20

// Input is one message of an inbox.
type Input struct {
	Bundle
	// ArrivedBy is a time by which a carrier had left the ladder, or zero.
	ArrivedBy time.Time
	// Rescued is set on a message that a policy pushed out of the inbox, and so out of its order.
	Rescued bool
	// Redelivered is set on a message that an earlier dispatcher may have acted on.
	Redelivered bool
}

// ParseInput reads a message of an inbox. One that fails is to be set aside.
func ParseInput(d amqp091.Delivery, inbox plan.Inbox, now time.Time) (Input, error) {
	_, rescued := d.Headers[headerRescued]
	if _, single := d.Headers[headerRule]; single {
		bundle, err := parseSingleRequest(d, inbox, now)
		return Input{Bundle: bundle, Rescued: rescued, Redelivered: d.Redelivered}, err
	}
	switch d.Type {
	case probeType:
		return Input{}, nil
	case bundleType, interimType:
		bundle, err := parseBundle(d.Body)
		bundle.Interim = d.Type == interimType
		return Input{Bundle: bundle, ArrivedBy: arrivedBy(d.Headers), Rescued: rescued, Redelivered: d.Redelivered}, err
	}
	return Input{}, fmt.Errorf("%w: it has no header %s", ErrUnreadable, headerRule)
}

// Rescue is the copy with which a message that a policy pushed out of an inbox goes back in.
func Rescue(d amqp091.Delivery) amqp091.Publishing {
	p := wire.Copy(d, wire.Read(d.Headers))
	if p.Headers == nil {
		p.Headers = amqp091.Table{}
	}
	for _, name := range []string{headerRequest, headerRule, headerTopic, headerScheduleKey} {
		if value, set := d.Headers[name]; set {
			p.Headers[name] = value
		}
	}
	p.Headers[headerRescued] = "true"
	return p
}

// arrivedBy reads the broker's note of the last hop, which is cut to the second.
func arrivedBy(headers amqp091.Table) time.Time {
	var last time.Time
	deaths, _ := headers["x-death"].([]wire.Field)
	for _, death := range deaths {
		table, _ := death.(amqp091.Table)
		if at, _ := table["time"].(time.Time); at.After(last) {
			last = at
		}
	}
	if last.IsZero() {
		return last
	}
	return last.Add(time.Second)
}

func parseSingleRequest(d amqp091.Delivery, inbox plan.Inbox, now time.Time) (Bundle, error) {
	header := func(name string) string { return wire.Text(d.Headers[name]) }
	for _, name := range []string{headerRequest, headerTopic} {
		if header(name) == "" {
			return Bundle{}, fmt.Errorf("%w: it has no header %s", ErrUnreadable, name)
		}
	}
	record := wire.Read(d.Headers)
	if due := header("x-millpond-due"); due != "" && record.Due.IsZero() {
		return Bundle{}, fmt.Errorf("%w: its due time %s is not a count of Unix milliseconds", ErrUnreadable, plan.Quote(due))
	}
	r := rule.Rule{Key: header(headerScheduleKey), Text: header(headerRule)}
	delay := max(record.Due.Sub(now), 0)
	if delay > plan.MaxDelay {
		return Bundle{}, fmt.Errorf("%w: it is due on %s, more than 3650 days from now", plan.ErrDelayTooLong, record.Due.UTC().Format(time.DateOnly))
	}
	item, err := NewItem(header(headerTopic), r, now, delay)
	if err != nil {
		return Bundle{}, err
	}
	if item.Op == Latest || item.Op == First {
		if record.Due.IsZero() {
			return Bundle{}, fmt.Errorf("%w: it has no header x-millpond-due", ErrUnreadable)
		}
		item.Due = record.Due.UnixMilli()
	}
	// A redelivery must get the same id. The rest guards against a client that reuses its own.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q%q%q%d%s", header(headerRequest), item.Topic, r, record.Due.UnixMilli(), d.Body))
	item.ID = binary.BigEndian.Uint64(sum[:])
	if item.Op != Cancel {
		err = item.carrySingle(d, record, inbox)
	}
	return Bundle{ID: item.ID, Items: []*Item{item}}, err
}

// carrySingle makes a single request's own properties and body the item's message.
func (i *Item) carrySingle(d amqp091.Delivery, record wire.Record, inbox plan.Inbox) error {
	i.To = record.Destination()
	if record.Mode == "" || i.To.IsQueue() || inbox.Prefix.InboxOf(i.To) != inbox {
		return fmt.Errorf("%w: its headers x-millpond-exchange and x-millpond-key name no destination of this inbox", ErrUnreadable)
	}
	if len(d.Body) > maxSingleRequest {
		return fmt.Errorf("%w: its body has %d bytes, and a single request may have %d", wire.ErrInvalid, len(d.Body), maxSingleRequest)
	}
	i.UUID = cmp.Or(wire.Text(d.Headers[amqp.DefaultMessageUUIDHeaderKey]), d.MessageId)
	if err := wire.CheckName("UUID", i.UUID); err != nil {
		return err
	}
	p := wire.Copy(d, wire.Record{})
	i.Message = Pack(p)
	return wire.Check(p, wire.RoomForUser(wire.DefaultFrame))
}
