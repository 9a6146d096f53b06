package amqpv3_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/amqpv3"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

func TestASubscriberDispatchesTheKeysOfItsExchange(t *testing.T) {
	env, config := start(t)
	_, sub := open(t, env, config)
	messages := subscribe(t, sub, "orders.*")
	pub, err := amqpv3.NewPublisher(config, nil, millpond.WithPrefix(env.Prefix), millpond.WithoutDispatching())
	require.NoError(t, err)
	defer pub.Close()

	replaced, latest := delayed("replaced"), delayed("latest")
	schedule.Message(replaced, schedule.Latest("k"))
	schedule.Message(latest, schedule.Latest("k"))
	require.NoError(t, pub.Publish("orders.timeout", replaced, latest))
	msg := brokertest.Receive(t, messages)
	msg.Ack()
	assert.Equal(t, "latest", msg.UUID)
}
