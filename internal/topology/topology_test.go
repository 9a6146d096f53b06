package topology

import (
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

func pubSub() amqp.Config {
	return amqp.NewDurablePubSubConfig("", amqp.GenerateQueueNameTopicNameWithSuffix("g"))
}

func TestADestinationKeepsMessagesAsLongAsItsConfigDoes(t *testing.T) {
	headers := pubSub()
	headers.Exchange.Type = "headers"
	noQueue := amqp.NewDurableQueueConfig("")
	noQueue.Queue = amqp.QueueConfig{}
	for name, c := range map[string]struct {
		config  amqp.Config
		topic   string
		discard bool
		mode    plan.Mode
		lasting bool
	}{
		"durable queue": {config: amqp.NewDurableQueueConfig(""), topic: "t", mode: plan.Hold, lasting: true},
		"reply queue":   {config: amqp.NewDurableQueueConfig(""), topic: "amq.gen-1", mode: plan.Hold},
		"no queue":      {config: noQueue, topic: "t", mode: plan.Hold},
		"discarding":    {config: amqp.NewDurableQueueConfig(""), topic: "t", discard: true, mode: plan.Discard},
		"not durable":   {config: amqp.NewNonDurableQueueConfig(""), topic: "t", mode: plan.Discard},
		"fanout":        {config: pubSub(), topic: "t", mode: plan.Hold},
		"headers":       {config: headers, topic: "t", mode: plan.Filter},
	} {
		to, err := DestinationOf(c.config, c.topic, c.discard)
		require.NoError(t, err)
		assert.Equal(t, c.mode, to.Mode, name)
		assert.Equal(t, c.lasting, IsLastingQueue(c.config, to), name)
	}
}

func TestNamesThatWouldCloseTheConnectionAreRefused(t *testing.T) {
	for _, topic := range []string{strings.Repeat("x", 256), "a\nb", "\xff"} {
		_, err := DestinationOf(pubSub(), topic, false)
		assert.ErrorIs(t, err, wire.ErrInvalid)
		_, err = QueueOf(pubSub(), topic)
		assert.ErrorIs(t, err, wire.ErrInvalid)
	}
}

func TestARetryKeepsItsKeyOnlyWhereADeadLetterExchangeNeedsIt(t *testing.T) {
	for want, arguments := range map[plan.Mode]amqp091.Table{
		plan.ToQueue:        {plan.ArgDeadLetterExchange: "dlx", plan.ArgDeadLetterKey: "k"},
		plan.ToQueueWithKey: {plan.ArgDeadLetterExchange: "dlx"},
	} {
		config := pubSub()
		config.Queue.Arguments = arguments
		q, err := QueueOf(config, "t")
		require.NoError(t, err)
		assert.Equal(t, want, q.Back().Mode)
	}
}
