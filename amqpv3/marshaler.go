package amqpv3

import (
	v2 "github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
)

// adaptMarshaler makes the stock marshalers accept any header. A custom one
// keeps the headers' types, as it does in a v2 Config.
func adaptMarshaler(m amqp.Marshaler) v2.Marshaler {
	switch m.(type) {
	case nil:
		return nil // The constructors report it.
	case amqp.DefaultMarshaler, *amqp.DefaultMarshaler, amqp.CorrelatingMarshaler, *amqp.CorrelatingMarshaler:
		m = millpond.Marshaler{Base: m}
	}
	return redeliveryMarker{m}
}

// redeliveryMarker does for amqp.IsMessageRedelivered what v3's subscriber does.
type redeliveryMarker struct {
	amqp.Marshaler
}

func (m redeliveryMarker) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	msg, err := m.Marshaler.Unmarshal(d)
	if err == nil && msg != nil && d.Redelivered {
		if msg.Metadata == nil {
			msg.Metadata = message.Metadata{}
		}
		msg.Metadata.Set(amqp.MetadataRedeliveredKey, "true")
	}
	return msg, err
}
