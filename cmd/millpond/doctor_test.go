package main

import (
	"testing"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func TestAMistypedPrefixIsNamed(t *testing.T) {
	u := online(t)
	assert.Contains(t, u.ok("doctor"), `nothing under the prefix "millpond"`)
	u.declare("orders")
	u.ok("publish", "orders", "x", "--in", "1h")
	const want = `nothing under the prefix "milpond", but it has a ladder under "millpond"`
	assert.Contains(t, u.exits(exitAttention, "doctor", "--prefix", "milpond"), want)
	assert.Contains(t, u.ok("status", "--prefix", "milpond"), want)
	assert.Contains(t, u.withoutAPI().ok("status", "--prefix", "milpond"), want)
}

func TestABacklogWithNoConsumerIsNamed(t *testing.T) {
	u := online(t)
	u.bury("orders", letter("a", "x"))
	u.declare("unrelated")
	for _, queue := range []string{"orders", "orders", "unrelated"} {
		require.NoError(t, u.Channel().Publish("", queue, false, false, amqp091.Publishing{}))
	}
	u.AwaitReady("orders", 2)
	u.AwaitReady("unrelated", 1)
	assert.True(t, u.finds(`2 messages with no consumer, in "orders"`))

	ch := u.Channel()
	require.NoError(t, ch.Qos(1, 0, false))
	_, err := ch.Consume("orders", "", false, false, false, false, nil)
	require.NoError(t, err)
	assert.Contains(t, u.ok("doctor"), `warning (backlog): 1 message with no consumer, in "unrelated"`)
}

func TestALetterHeldForDeletedDeadLettersIsNamed(t *testing.T) {
	u := online(t)
	subscriber, err := millpond.NewSubscriber(millpond.NewQueueConfig(u.URL), nil)
	require.NoError(t, err)
	require.NoError(t, subscriber.SubscribeInitialize("orders"))
	require.NoError(t, subscriber.Close())
	u.deleteQueue("orders.dead")
	require.NoError(t, u.Channel().Publish("", "orders", false, false, amqp091.Publishing{Expiration: "0"}))

	u.Eventually("the statistics", func() bool { return u.finds(`1 dead letter held in queue "orders" for "orders.dead"`) })
	assert.Regexp(t, `Held: 1\n +in queue "orders" +1`, u.ok("status"))
	assert.Contains(t, ask[admin.Repaired](u, "repair").Declared, admin.Object{Kind: "queue", Name: "orders.dead"})
}

func TestWithMetricsOffHeldMessagesAreUnknownAndNotZero(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Private(t, broker.Options{Config: []string{"management_agent.disable_metrics_collector = true"}}))
	u.ok("publish", "gone", "x", "--in", "10ms", "--exchange", "events", "--force")
	u.ok("publish", "gone", "x", "--in", "1h", "--exchange", "events", "--force")
	u.Must(u.API.DeleteExchange(u.Vhost, "events"))

	assert.Regexp(t, `(?s)1h +1 .*Held: unknown.*metrics are switched off`, u.ok("status"))
	assert.Contains(t, u.exits(exitAttention, "doctor", "--strict"), "Could not see held messages")
	for _, dryRun := range []string{"--dry-run", "--dry-run=false"} {
		assert.Contains(t, u.exits(exitFailed, "topology", "remove", "--prune", dryRun), "cannot tell that a queue is empty")
	}
	assert.NotEmpty(t, u.Queues(".lane."))
}

func TestAPublishThatNoQueueWouldTakeIsRefused(t *testing.T) {
	u := online(t)
	u.declare("Cancel")
	require.NoError(t, u.Channel().ExchangeDeclare("events", "topic", true, false, false, false, nil))
	require.NoError(t, u.Channel().QueueBind("Cancel", "orders.placed", "events", false, nil))
	assert.Contains(t, u.exits(exitFailed, "publish", "Cancle", "x", "--in", "30m"), `did you mean "Cancel"?`)
	assert.Contains(t, u.exits(exitFailed, "publish", "orders.plcaed", "x", "--in", "30m", "--exchange", "events"), `did you mean "orders.placed"?`)
	assert.Contains(t, u.exits(exitFailed, "publish", "orders.placed", "x", "--in", "30m", "--exchange", "evnets"), `did you mean "events"?`)
	assert.Equal(t, []string{"Cancel"}, u.Queues(""))

	u.ok("publish", "later", "x", "--force")
	assert.Equal(t, "x", string(u.take("later").Body))

	unsure := u.withoutAPI().command("publish", "orders.plcaed", "x", "--in", "30m", "--exchange", "events")
	require.NoError(t, unsure.Run())
	assert.Contains(t, unsure.err.String(), "Could not see whether a queue will take")
	u.ok("publish", "orders.placed", "x", "--in", "30m", "--exchange", "events")
}

func TestARungThatWasLeftUnboundIsOnlyAWarning(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.ok("publish", "orders", "x", "--in", "1h")
	require.NoError(t, u.Channel().QueueUnbind("millpond.v1.rung.1h", "1h.#", "millpond.v1.level.start", nil))
	assert.Contains(t, u.ok("doctor"), "warning (missing)")
	assert.Len(t, ask[admin.Repaired](u, "repair").Declared, 1)
}
