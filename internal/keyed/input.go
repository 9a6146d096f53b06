package keyed

import (
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Prefetch is how many messages of its inbox a dispatcher holds unacked. It is
// part of the format: a successor must be handed all that its predecessor held
// at once, or the broker may requeue them out of order.
const Prefetch = 256

const headerRescued = "x-millpond-rescued"

// ErrUnreadable marks a message that is foreign or corrupt.
var ErrUnreadable = codec.ErrUnreadable

// Input is one message of an inbox, as a dispatcher reads it.
type Input struct {
	Bundle
	// Tag is the delivery tag by which it is acked.
	Tag uint64
	// Made is when its oldest request was made, or 0 if that is not known.
	Made int64
	// Stamp is the broker's note of when a carrier left the ladder, which is cut to
	// the second. It is 0 for one that went straight to the inbox.
	Stamp int64
	// OldCaller is set if the answer must be in format 2.
	OldCaller bool
	// Rescued is set on a message that a policy pushed out of the inbox, and so out of its order.
	Rescued bool
	// Redelivered is set on a message that an earlier dispatcher may have acted on.
	Redelivered bool
}

// ParseInput reads a message of an inbox. One that fails is to become a dead letter.
func ParseInput(d amqp091.Delivery, inbox plan.Inbox, now time.Time) (Input, error) {
	in := Input{Tag: d.DeliveryTag, Rescued: d.Headers[headerRescued] != nil, Redelivered: d.Redelivered}
	var err error
	switch {
	case d.Headers[headerRule] != nil:
		in.Bundle, err = parseSingleRequest(d, inbox, now)
	case d.Type == probeType:
	case d.Type == bundleType || d.Type == interimType:
		in.Bundle, err = ParseBundle(d.Body)
		in.Interim = d.Type == interimType
		in.Origin = parseOrigin(d.Headers[headerOrigin])
		in.Stamp = lastStamp(d.Headers)
		in.OldCaller = d.Headers[headerFormat] == nil
	default:
		err = fmt.Errorf("%w: it has no header %s", ErrUnreadable, headerRule)
	}
	if err != nil || in.Index != 0 {
		return in, err
	}
	in.Made, _ = wire.Integer(d.Headers[headerMade])
	for _, item := range in.Items {
		if m, isMessage := item.(*Message); isMessage {
			in.Made = earlier(in.Made, m.Made)
		}
	}
	return in, nil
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

// lastStamp is the time of the last hop that the broker noted in x-death, or 0.
func lastStamp(headers amqp091.Table) (last int64) {
	deaths, _ := headers["x-death"].([]wire.Field)
	for _, death := range deaths {
		table, _ := death.(amqp091.Table)
		if at, noted := table["time"].(time.Time); noted {
			last = max(last, at.UnixMilli())
		}
	}
	return last
}
