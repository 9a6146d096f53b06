package tests

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/millpondtest"
	sched "github.com/millpond-go/millpond/schedule"
)

// Like every test that uses onBackends, these hold the test kit to what a broker does.

func TestKeysAreCancelledMovedAndFoundOnEveryBackend(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		cancelMoveAndFind(t, b.pub, b.topic, subscribe(t, b.sub("g", 1), b.topic))
	})
}

func TestARuleRepeatsUntilItIsCancelledOnEveryBackend(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages := subscribe(t, b.sub("g", 1), b.topic)
		b.publish(t, ruled("m", 0, sched.Every("beat", 200*ms)))
		first, second := acked(t, messages), acked(t, messages)
		assert.NotEqual(t, first.UUID, second.UUID)
		assert.Equal(t, first.Payload, second.Payload)
		assert.Equal(t, []string{"beat"}, pendingKeys(t, b.pub, b.topic, "be"))
		assert.True(t, cancelKey(t, b.pub, b.topic, "beat"))
		assert.Empty(t, pendingKeys(t, b.pub, b.topic, ""))
	})
}

func TestANackedMessageBacksOffOnEveryBackend(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		tries := handle(t, b.sub("g", 1), b.topic, alwaysFail)
		b.publish(t, plain("m"))
		seen := expectTries(t, tries, 1, 1, 1, 1, 1, 1, 1)
		for i, pause := range []time.Duration{100 * ms, 200 * ms, 500 * ms} {
			assert.GreaterOrEqual(t, seen[4+i].at.Sub(seen[3+i].at), pause)
		}
	})
}

func TestWildcardsMatchAlikeOnABrokerAndInMemory(t *testing.T) {
	w := ladder(t)
	config, kit := millpond.NewTopicConfig(w.URL, w.Name("events"), "g"), millpondtest.NewBroker(t)
	for pub, sub := range map[message.Publisher]message.Subscriber{
		w.pub(config): w.sub(config), kit.Publisher(): kit.Subscriber(millpondtest.SubscriberConfig{Group: "g"}),
	} {
		one, all := subscribe(t, sub, "orders.*"), subscribe(t, sub, "#.paid")
		for _, topic := range []string{"orders.eu.paid", "orders", "orders.paid"} {
			require.NoError(t, pub.Publish(topic, plain(topic)))
		}
		assert.Equal(t, "orders.paid", millpond.RoutingKey(acked(t, one).Context()))
		assert.Equal(t, []string{"orders.eu.paid", "orders.paid"}, []string{acked(t, all).UUID, acked(t, all).UUID})
	}
}
