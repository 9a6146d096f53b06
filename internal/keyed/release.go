package keyed

import (
	"bytes"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Release is an ordinary message for the user's exchange.
type Release struct {
	amqp091.Publishing
	To  plan.Destination
	due int64
}

// keyless is the item that holds a release back. Its key is free by then.
func (r *Release) keyless() *Item {
	return &Item{Op: Pass, Due: r.due, To: r.To, Message: Pack(r.Publishing)}
}

func (i *Item) release() (Release, error) {
	p, err := Unpack(i.Message)
	if err != nil {
		return Release{}, fmt.Errorf("the message of key %s is dropped: it is %w", plan.Quote(i.Key), err)
	}
	if i.Op == Pass && p.UserId == "" {
		return Release{Publishing: p, To: i.To, due: i.Due}, nil
	}
	if i.Op == Repeat {
		replaceUUID(&p, i.UUID, TickUUID(i.Topic, i.Key, i.Due))
	}
	record := wire.Record{Due: time.UnixMilli(i.Due)}
	if i.TTL > 0 {
		record.Expires = time.UnixMilli(i.Due + i.Rounding + i.TTL)
	}
	if i.Op == Pass {
		record = wire.Read(p.Headers)
	}
	// A copy has its user id in a header: the dispatcher may be another user.
	d, _ := wire.Open(wire.Deliver(p, i.To.Exchange, i.To.Key), "")
	return Release{Publishing: wire.Copy(d, record), To: i.To, due: i.Due}, nil
}

// replaceUUID puts a tick's UUID wherever the Marshaler put the one that stands for it.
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
