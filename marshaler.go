package millpond

import (
	"maps"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// Marshaler makes Base accept headers of every AMQP type, as text, and hides
// the traces of delays and retries from it. Tables and arrays become JSON.
//
// A [Subscriber] applies it to the stock marshalers by itself. Put it in a
// stock subscriber's Config to let that read delayed messages.
type Marshaler struct {
	// Base defaults to amqp.DefaultMarshaler.
	Base amqp.Marshaler
}

var _ amqp.Marshaler = Marshaler{}

func (m Marshaler) base() amqp.Marshaler {
	if m.Base == nil {
		return amqp.DefaultMarshaler{}
	}
	return m.Base
}

// Marshal calls Base.
func (m Marshaler) Marshal(msg *message.Message) (amqp091.Publishing, error) {
	return m.base().Marshal(msg)
}

// Unmarshal calls Base with headers that are all text.
func (m Marshaler) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	d, _ = wire.Open(d, "")
	return m.unmarshalOpened(d)
}

func (m Marshaler) unmarshalOpened(d amqp091.Delivery) (*message.Message, error) {
	d.Headers = wire.AsText(d.Headers)
	return m.base().Unmarshal(d)
}

// unmarshaler is for deliveries that have been opened.
func unmarshaler(m amqp.Marshaler) func(amqp091.Delivery) (*message.Message, error) {
	switch m.(type) {
	case amqp.DefaultMarshaler, *amqp.DefaultMarshaler, amqp.CorrelatingMarshaler, *amqp.CorrelatingMarshaler:
		return Marshaler{Base: m}.unmarshalOpened
	}
	return func(d amqp091.Delivery) (*message.Message, error) {
		d.Headers = maps.Clone(d.Headers) // A retry is copied from the original.
		return m.Unmarshal(d)
	}
}
