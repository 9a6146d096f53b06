package keyed

import (
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/wire"
)

// textProperties lists the AMQP properties that are text, in the order of their encoding.
func textProperties(p *amqp091.Publishing) [9]*string {
	return [...]*string{&p.ContentType, &p.ContentEncoding, &p.CorrelationId, &p.ReplyTo, &p.Expiration, &p.MessageId, &p.Type, &p.UserId, &p.AppId}
}

// Pack encodes a message that has passed wire.Check, to be carried in an [Item].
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
	r := newReader(packed)
	p := amqp091.Publishing{DeliveryMode: r.Byte(), Priority: r.Byte()}
	for _, property := range textProperties(&p) {
		*property = r.Text()
	}
	p.Timestamp, _ = r.Field().(time.Time)
	p.Headers = r.Table()
	p.Body = []byte(r.Rest)
	return p, r.Err
}
