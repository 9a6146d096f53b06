package transport

import (
	"os"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func TestAnOfferTellsTheFateOfEachMessage(t *testing.T) {
	env := brokertest.New(t)
	conn := NewConn(Config{ConnectionConfig: amqp.ConnectionConfig{AmqpURI: env.URL}, Timeout: brokertest.Patience, Logger: watermill.NopLogger{}}, "test")
	t.Cleanup(conn.Close)
	link, err := conn.Link(t.Context())
	require.NoError(t, err)
	roomy, full, absent := env.Name("roomy"), env.Name("full"), env.Name("absent")
	ch := env.Channel()
	_, err = ch.QueueDeclare(roomy, true, false, false, false, nil)
	require.NoError(t, err)
	_, err = ch.QueueDeclare(full, true, false, false, false, amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	require.NoError(t, err)

	fates, err := link.Offer(t.Context(), []Message{{Exchange: absent}, {Key: roomy}})
	assert.Equal(t, amqp091.NotFound, Code(err))
	assert.Equal(t, []Fate{Unanswered, Unanswered}, fates)

	fates, err = link.Offer(t.Context(), []Message{
		{Key: absent, IfUnroutable: Fail}, {Key: full, IfUnroutable: Fail}, {Key: roomy, IfUnroutable: Fail}, {Key: absent},
	})
	require.NoError(t, err)
	assert.Equal(t, []Fate{Returned, Rejected, Taken, Taken}, fates)
	env.AwaitReady(roomy, 1)

	conn.Close()
	fates, err = link.Offer(t.Context(), []Message{{Key: roomy}})
	require.ErrorIs(t, err, ErrNotConnected)
	assert.Nil(t, fates)
}
