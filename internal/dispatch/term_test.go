package dispatch

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// These tests reach what the public API cannot cheaply. Package tests has the rest.

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

var orders = plan.Destination{Mode: plan.Hold, Key: "orders"}

func newClient(t *testing.T, env *brokertest.Env) (*Client, <-chan error) {
	logger := watermill.NopLogger{}
	conn := transport.NewConn(transport.Config{ConnectionConfig: amqp.ConnectionConfig{AmqpURI: env.URL}, Timeout: brokertest.Patience, Logger: logger}, "test")
	t.Cleanup(conn.Close)
	config := plan.DefaultConfig()
	config.Prefix = plan.Prefix(env.Prefix)
	rungs := ladder.New(conn, ladder.Config{Config: config, Logger: logger})
	t.Cleanup(rungs.Close)
	faults := make(chan error, 100)
	c := New(Config{Conn: conn, Ladder: rungs, Prefix: config.Prefix, Hooks: observe.Hooks{Error: func(e observe.Error) { faults <- e.Err }}})
	t.Cleanup(c.Close)
	return c, faults
}

func scheduleKey(t *testing.T, c *Client, key string) error {
	item, err := keyed.NewItem("t", rule.Rule{Key: key, Text: rule.Latest}, time.Now(), time.Hour)
	require.NoError(t, err)
	item.To = orders
	item.Message = keyed.Pack(amqp091.Publishing{})
	return c.Store(t.Context(), orders, []*keyed.Item{item})
}

func keysOf(t *testing.T, c *Client) int {
	counts, err := c.Ask(orders).Counts(t.Context())
	require.NoError(t, err)
	return counts.Keys
}

func TestAnIndexThatSharesItsInboxsChannelIsNotAckedWithIt(t *testing.T) {
	t.Parallel()
	env := brokertest.New(t)
	const keys = 200
	crowded, _ := newClient(t, env)
	crowded.indexChannels.Store(maxIndexChannels)
	for i := range keys {
		require.NoError(t, scheduleKey(t, crowded, fmt.Sprint(i)))
	}
	require.Equal(t, keys, keysOf(t, crowded))
	crowded.Close()

	successor, faults := newClient(t, env)
	assert.Equal(t, keys, keysOf(t, successor))
	assert.Empty(t, faults)
}

func TestADispatcherThatSeesAnotherInTheIndexReadsItAgain(t *testing.T) {
	t.Parallel()
	env := brokertest.New(t)
	c, faults := newClient(t, env)
	require.NoError(t, scheduleKey(t, c, "k"))
	require.Equal(t, 1, keysOf(t, c))
	require.NoError(t, env.Channel().Publish("", c.inboxOf(orders).Index(), false, false, amqp091.Publishing{Body: keyed.Marker(1)}))
	assert.ErrorIs(t, brokertest.Receive(t, faults), errDeposed)
	assert.Equal(t, 1, keysOf(t, c))
}

func TestAClientThatCanStandForNoMoreInboxesRefusesKeys(t *testing.T) {
	t.Parallel()
	c, _ := newClient(t, brokertest.New(t))
	c.candidates = maxCandidates
	assert.ErrorIs(t, scheduleKey(t, c, "k"), plan.ErrTooManyDestinations)
}
