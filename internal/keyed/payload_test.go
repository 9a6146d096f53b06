package keyed

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/wire"
)

func everyKindOfProperty() amqp091.Publishing {
	return amqp091.Publishing{
		ContentType: "a", ContentEncoding: "b", CorrelationId: "c", ReplyTo: "d", Expiration: "5", MessageId: "e", Type: "f", UserId: "g", AppId: "h",
		DeliveryMode: 2, Priority: 7, Timestamp: time.Unix(1_800_000_000, 0), Body: []byte{0, 255},
		Headers: amqp091.Table{
			"nil": nil, "text": "é", "bytes": []byte{1}, "bool": true, "i8": int8(-1), "u8": uint8(200), "i16": int16(-2), "u16": uint16(60000),
			"i32": int32(-3), "u32": uint32(4e9), "i64": int64(-4e12), "f32": float32(1.5), "f64": -2.25, "decimal": amqp091.Decimal{Scale: 2, Value: -314},
			"time": time.Unix(1, 0), "table": amqp091.Table{"list": []wire.Field{"x", int64(1), []wire.Field{}}},
		},
	}
}

func TestAMessageKeepsEveryPropertyAndTypeOfHeader(t *testing.T) {
	got, err := Unpack(Pack(everyKindOfProperty()))
	require.NoError(t, err)
	assert.Equal(t, everyKindOfProperty(), got)
}

func TestATickHasItsUUIDWhereverTheMarshalerPutsOne(t *testing.T) {
	for _, c := range []struct{ sent, want amqp091.Publishing }{
		{amqp091.Publishing{Headers: amqp091.Table{"id": "old"}, Body: []byte("old")}, amqp091.Publishing{Headers: amqp091.Table{"id": "new"}, Body: []byte("old")}},
		{amqp091.Publishing{MessageId: "old"}, amqp091.Publishing{MessageId: "new"}},
		{amqp091.Publishing{Body: []byte(`{"id":"old"}`)}, amqp091.Publishing{Body: []byte(`{"id":"new"}`)}},
	} {
		replaceUUID(&c.sent, "old", "new")
		assert.Equal(t, c.want, c.sent)
	}
}
