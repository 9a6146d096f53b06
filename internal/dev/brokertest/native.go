package brokertest

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// Native is Managed on a broker that has native delay. On any other it skips the test, and says so.
func Native(t testing.TB) *Env {
	t.Helper()
	e := Managed(t)
	if !e.HasNativeDelay() {
		t.Skipf("needs native delay, which RabbitMQ %s lacks: set MILLPOND_TEST_VERSION to 4.4 or later", e.Version())
	}
	return e
}

// HasNativeDelay tells whether a quorum queue holds a message until its delivery time.
// It shares no code with the library's own test, which it is there to check.
func (e *Env) HasNativeDelay() bool {
	e.t.Helper()
	ch := e.Channel()
	defer ch.Close()
	queue := e.Name("has-native-delay")
	_, err := ch.QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-queue-type": "quorum"})
	require.NoError(e.t, err)
	require.NoError(e.t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm("", queue, false, false,
		amqp091.Publishing{Headers: amqp091.Table{"x-opt-delivery-time": time.Now().Add(time.Hour).UnixMilli()}})
	require.NoError(e.t, err)
	require.True(e.t, confirm.Wait())
	found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	require.NoError(e.t, err)
	_, err = ch.QueueDelete(queue, false, false, false)
	require.NoError(e.t, err)
	return found.Messages == 0
}
