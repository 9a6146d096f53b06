package bench

import (
	"fmt"
	"math/bits"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const binaryLevels = 28

func binaryLevel(bit int) string {
	if bit < 0 {
		return "binary.delivery"
	}
	return fmt.Sprintf("binary.rung.%02d", bit)
}

// declareBinaryLadder builds the design of NServiceBus and Celery. Each level
// reads one bit of the key, and passes a message to its queue or the next level.
func declareBinaryLadder(b *testing.B, env *brokertest.Env, queue string) {
	ch := env.Channel()
	require.NoError(b, ch.ExchangeDeclare(binaryLevel(-1), "topic", true, false, false, false, nil))
	require.NoError(b, ch.QueueBind(queue, "#."+queue, binaryLevel(-1), false, nil))
	for bit := range binaryLevels {
		name := binaryLevel(bit)
		below := binaryLevel(bit - 1)
		above := strings.Repeat("*.", binaryLevels-1-bit)
		require.NoError(b, ch.ExchangeDeclare(name, "topic", true, false, false, false, nil))
		_, err := ch.QueueDeclare(name, true, false, false, false, plan.AtLeastOnce(amqp091.Table{
			plan.ArgQueueType: "quorum", plan.ArgMessageTTL: int64(1000) << bit, plan.ArgDeadLetterExchange: below,
		}))
		require.NoError(b, err)
		require.NoError(b, ch.QueueBind(name, above+"1.#", name, false, nil))
		require.NoError(b, ch.ExchangeBind(below, above+"0.#", name, false, nil))
	}
}

// binaryAddress starts at the highest set bit.
func binaryAddress(m *transport.Message, wait time.Duration, queue string) {
	seconds := uint((wait + time.Second - 1) / time.Second)
	key := make([]byte, 0, 2*binaryLevels+len(queue))
	for bit := binaryLevels - 1; bit >= 0; bit-- {
		key = append(key, '0'+byte(seconds>>bit&1), '.')
	}
	m.Exchange, m.Key = binaryLevel(bits.Len(seconds)-1), string(append(key, queue...))
}

// overTransport gives a peer millpond's own fast publishing. It sends the same
// Watermill message, without millpond's headers.
func overTransport(b *testing.B, env *brokertest.Env, body []byte, wait func(i int) time.Duration,
	address func(m *transport.Message, wait time.Duration),
) func(_, from, to int) error {
	conn := transport.NewConn(transport.Config{
		ConnectionConfig: amqp.ConnectionConfig{AmqpURI: env.URL}, Timeout: measure.Patience, Logger: watermill.NopLogger{},
	}, "peer")
	b.Cleanup(conn.Close)
	link, err := conn.Link(b.Context())
	require.NoError(b, err)
	return func(_, from, to int) (err error) {
		messages := make([]transport.Message, to-from)
		for i := range messages {
			if messages[i].Publishing, err = (amqp.DefaultMarshaler{}).Marshal(newMessage(body, wait(from+i))); err != nil {
				return err
			}
			address(&messages[i], wait(from+i))
		}
		return link.Send(b.Context(), transport.Batch{Messages: messages})
	}
}
