package transport

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func connect(t *testing.T, address string) (*Conn, *Link) {
	t.Helper()
	conn := NewConn(Config{
		ConnectionConfig: amqp.ConnectionConfig{AmqpURI: address}, Timeout: brokertest.Patience, Logger: watermill.NopLogger{},
	}, "test")
	t.Cleanup(conn.Close)
	link, err := conn.Link(t.Context())
	require.NoError(t, err)
	return conn, link
}

// fill declares a queue with n messages in it.
func fill(t *testing.T, env *brokertest.Env, name string, n int) string {
	t.Helper()
	queue := env.Name(name)
	ch := env.Channel()
	_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
	require.NoError(t, err)
	for range n {
		require.NoError(t, ch.Publish("", queue, false, false, amqp091.Publishing{}))
	}
	env.AwaitReady(queue, n)
	return queue
}

func TestEveryCallOnALostLinkFailsAtOnce(t *testing.T) {
	t.Parallel()
	conn, link := connect(t, brokertest.New(t).URL)
	conn.Close()
	for range 3 * maxCalls {
		require.ErrorIs(t, link.Call(t.Context(), func() error { return nil }), ErrNotConnected)
		require.ErrorIs(t, link.Send(t.Context(), Batch{Messages: []Message{{IfUnroutable: Fail}}}), ErrNotConnected)
	}
	assert.True(t, link.calls.places.TryAcquire(maxCalls), "a call has kept its place")
	assert.True(t, link.pool.borrowed.places.TryAcquire(int64(link.budget.private)), "a send has kept its place")
}

func TestACancelIsKnownBeforeTheBufferedDeliveriesAreRead(t *testing.T) {
	t.Parallel()
	env := brokertest.New(t)
	queue := fill(t, env, "cancelled", 20)
	_, link := connect(t, env.URL)
	consumer, err := link.Consume(t.Context(), ConsumeOptions{Queue: queue})
	require.NoError(t, err)
	defer consumer.Channel.Close()
	env.AwaitReady(queue, 0)

	_, err = env.Channel().QueueDelete(queue, false, false, false)
	require.NoError(t, err)
	brokertest.Receive(t, consumer.Channel.Context().Done())
	batch, err := consumer.Batch(t.Context(), 20, time.Second, nil)
	require.ErrorIs(t, err, ErrCancelled)
	assert.Empty(t, batch)
}

func TestAnyNumberOfCancelsIsRead(t *testing.T) {
	alive, lose := context.WithCancelCause(t.Context())
	c := &ConsumerChannel{alive: alive, lose: lose}
	cancelled := make(chan string)
	closed := make(chan *amqp091.Error)
	close(closed)
	go func() {
		defer close(cancelled)
		for range 5000 {
			cancelled <- "tag"
		}
	}()
	c.watch(cancelled, closed)
	_, open := <-cancelled
	assert.False(t, open)
	assert.ErrorIs(t, c.Err(), ErrCancelled)
}

func TestConsumersThatShareAChannelAckOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	env := brokertest.New(t)
	kept := fill(t, env, "kept", 3)
	acked := fill(t, env, "acked", 3)
	_, link := connect(t, env.URL)
	first, err := link.Consume(t.Context(), ConsumeOptions{Queue: kept})
	require.NoError(t, err)
	env.AwaitReady(kept, 0)
	second, err := first.Channel.Consume(t.Context(), ConsumeOptions{Queue: acked})
	require.NoError(t, err)

	batch, err := second.Batch(t.Context(), 3, brokertest.Patience, nil)
	require.NoError(t, err)
	require.NoError(t, second.AckOldest([]uint64{batch[0].DeliveryTag, batch[1].DeliveryTag}))
	first.Channel.Close()
	env.AwaitReady(kept, 3)
	env.AwaitReady(acked, 1)
}

func TestAChannelTakesAnotherConsumerOnlyBelowTheHostedLimit(t *testing.T) {
	t.Parallel()
	env := brokertest.New(t)
	options := ConsumeOptions{Queue: fill(t, env, "many", 0)}
	_, link := connect(t, env.URL)
	channel, err := link.OpenConsumerChannel(t.Context())
	require.NoError(t, err)
	var last *Consumer
	for range ConsumersPerChannel {
		last, err = channel.Consume(t.Context(), options)
		require.NoError(t, err)
	}
	_, err = channel.Consume(t.Context(), options)
	require.ErrorContains(t, err, "10 consumers at most")
	require.NoError(t, last.Cancel(t.Context()))
	_, err = channel.Consume(t.Context(), options)
	require.NoError(t, err)
}

func TestALostChannelSaysWhetherTheConnectionWentToo(t *testing.T) {
	t.Parallel()
	env := brokertest.New(t)
	proxy := brokertest.NewProxy(t, env.URL)
	_, link := connect(t, proxy.URL)
	refused, err := link.OpenConsumerChannel(t.Context())
	require.NoError(t, err)
	cut, err := link.OpenConsumerChannel(t.Context())
	require.NoError(t, err)

	require.NoError(t, refused.Ack(99, false))
	brokertest.Receive(t, refused.Context().Done())
	assert.Equal(t, amqp091.PreconditionFailed, Code(refused.Err()))
	require.NotErrorIs(t, refused.Err(), ErrNotConnected)

	proxy.Cut()
	brokertest.Receive(t, cut.Context().Done())
	assert.ErrorIs(t, cut.Err(), ErrNotConnected)
}
