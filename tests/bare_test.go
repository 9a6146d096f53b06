package tests

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

// The client here knows only what docs/format.md says.
func TestABareClientPublishesAndConsumesByTheFormatPage(t *testing.T) {
	w := ladder(t).onRungs()
	config, events := millpond.NewTopicConfig(w.URL, w.Name("events"), "g"), w.Name("events")
	require.NoError(t, w.sub(config).SubscribeInitialize("#"))
	deliveries := w.raw(events + "_#_g")
	require.NoError(t, w.pub(config).Publish("orders.timeout", many(1, 1500*ms)...))
	next(t, deliveries)

	var parts []byte
	for _, part := range []string{"hold", events, "orders.timeout", "0", "false"} {
		parts = fmt.Appendf(parts, "%d:%s,", len(part), part)
	}
	id := fmt.Sprintf("%x", sha256.Sum256(parts))[:16]
	for exchange, key := range map[string]string{"entry": "1s.500ms._._._._._." + id, "parked": ""} {
		start := time.Now()
		w.rawPublish(w.Prefix+".v1."+exchange, key, amqp091.Publishing{DeliveryMode: amqp091.Persistent, Headers: amqp091.Table{
			"x-millpond-due": start.UnixMilli() + 1501, "x-millpond-exchange": events, "x-millpond-key": "orders.timeout",
		}})
		d := next(t, deliveries)
		onTime(t, start, 1500*ms)
		assert.Equal(t, []string{events, "orders.timeout"}, []string{d.Exchange, d.RoutingKey})
		assert.Equal(t, exchange == "parked", d.Headers["x-millpond-parked"] != nil)
	}
}
