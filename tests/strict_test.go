package tests

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/observe"
)

// One private broker serves the checks that need its settings, TLS or an alarm.
func TestOnAStrictBroker(t *testing.T) {
	t.Parallel()
	secure := newTLS(t)
	w := in(t, brokertest.Private(t, broker.Options{Config: append(secure.config, "max_message_size = 500000")}))
	t.Run("the least permissions work over TLS with an imported topology", func(t *testing.T) { testImportedTopology(t, w, secure) })
	t.Run("a payload over the limit harms no one else", func(t *testing.T) { testOversizedPayload(t, w) })
	t.Run("an alarm bounds Publish and Close and stops no ack", func(t *testing.T) { testAlarm(t, w) })
}

func TestARefusedTransientQueueNamesTheFixAndHarmsNoOne(t *testing.T) {
	if overview, err := managed(t).API.Overview(); err == nil && overview.RabbitMQVersion < "4" {
		t.Skip("needs RabbitMQ 4")
	}
	// These are the defaults of RabbitMQ 4.3.
	w := in(t, brokertest.Private(t, broker.Options{Config: []string{
		"deprecated_features.permit.transient_nonexcl_queues = false", "deprecated_features.permit.global_qos = false",
	}}))
	states := make(chan observe.State, 10)
	shared, err := millpond.NewConnection(w.queues().Connection, nil, millpond.WithHooks(observe.Hooks{Connection: func(c observe.Connection) {
		if c.State == observe.Disconnected {
			states <- c.State
		}
	}}))
	require.NoError(t, err)
	defer shared.Close()
	preset := w.queues()
	preset.Consume.Qos.Global = true
	messages := subscribe(t, w.sub(preset, millpond.WithConnection(shared)), "durable")

	_, err = w.sub(amqp.NewNonDurableQueueConfig(w.URL), millpond.WithConnection(shared)).Subscribe(t.Context(), "transient")
	assert.ErrorContains(t, err, "set Queue.Durable")
	require.NoError(t, w.pub(preset).Publish("durable", delayed("m", 10*ms)))
	acked(t, messages)
	assert.Empty(t, states)
}

func testOversizedPayload(t *testing.T, w *world) {
	pub, messages := w.pub(w.queues()), subscribe(t, w.sub(w.queues()), "sizes")
	var both sync.WaitGroup
	both.Go(func() {
		for _, size := range []int{600_000, 2 << 20, 600_000} {
			large := plain("large")
			large.Payload = make([]byte, size)
			assert.ErrorContains(t, pub.Publish("sizes", large), "larger than")
		}
	})
	for _, msg := range many(200, 0) {
		assert.NoError(t, pub.Publish("sizes", msg))
	}
	both.Wait()
	ackAll(t, messages, 200)
}

func testAlarm(t *testing.T, w *world) {
	watermark := func(fraction string) {
		_, err := w.Broker.Nodes[0].Ctl(context.Background(), "set_vm_memory_high_watermark", fraction)
		require.NoError(t, err)
	}
	short, sub := millpond.WithTimeout(3*time.Second), w.sub(w.queues())
	pub, doomed := w.pub(w.queues(), short), w.pub(w.queues(), short)
	require.NoError(t, sub.SubscribeInitialize("backlog"))
	require.NoError(t, pub.Publish("backlog", many(600, 0)...))

	watermark("0.000001")
	for _, p := range []*millpond.Publisher{pub, doomed} {
		var err error
		w.Eventually("a publish to fail", func() bool { err = p.Publish("nowhere", plain("m")); return err != nil })
		assert.ErrorIs(t, err, millpond.ErrTimeout)
		assert.ErrorContains(t, err, "alarm")
	}
	start := time.Now()
	require.NoError(t, doomed.Close())
	assert.Less(t, time.Since(start), 10*time.Second)
	messages := subscribe(t, sub, "backlog")
	ackAll(t, messages, 600) // More than the prefetch, so acks get through.

	watermark("0.6")
	w.Eventually("publishing to resume", func() bool { return pub.Publish("backlog", delayed("after", 10*ms)) == nil })
	assert.Equal(t, "after", acked(t, messages).UUID)
}
