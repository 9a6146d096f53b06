package plugin

import (
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

func TestEachDelayWaitsInExactlyOnePlace(t *testing.T) {
	config := plan.DefaultConfig()
	config.FixedDelays = []time.Duration{time.Hour}
	lanes := ladder.New(transport.NewConn(transport.Config{}, "unused"), ladder.Config{Config: config})
	t.Cleanup(lanes.Close)

	for name, c := range map[string]struct {
		exchangeType, exchange string
		handling               backend.Handling
		wait                   time.Duration
		way                    ladder.Way
		xDelay                 wire.Field
	}{
		"no delay":                {"topic", "events", backend.Direct, 0, ladder.Straight, nil},
		"overdue":                 {"topic", "events", backend.DirectOrHeld, 0, ladder.StraightOrRoute, nil},
		"a retry at once":         {"topic", "", backend.Delayed, 0, ladder.RungRoute, nil},
		"a fixed delay":           {"topic", "events", backend.Delayed, time.Hour, ladder.RungRoute, nil},
		"any other delay":         {"topic", "events", backend.Delayed, time.Second, ladder.DetourRoute, int64(1001)},
		"an exchange that delays": {ExchangeType, "events", backend.Delayed, time.Hour, ladder.Straight, int64(3_600_001)},
		"a retry beside such":     {ExchangeType, "", backend.Delayed, time.Second, ladder.DetourRoute, int64(1001)},
	} {
		messages := []backend.Message{{
			Publishing: amqp091.Publishing{Headers: amqp091.Table{}}, To: plan.Destination{Exchange: c.exchange}, Handling: c.handling, Wait: c.wait,
		}}
		assert.Equal(t, []ladder.Way{c.way}, New(lanes, c.exchangeType).Ways(t.Context(), nil, messages), name)
		assert.Equal(t, c.xDelay, messages[0].Headers[wire.HeaderDelay], name)
	}
}
