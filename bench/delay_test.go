package bench

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/transport"
)

const day = 24 * time.Hour

// delayLoad is delays uniform in [low, high], into a queue that preset declares.
type delayLoad struct {
	name      string
	low, high time.Duration
	messages  int
	fixed     bool
	target    float64
	preset    func(url string) amqp.Config
}

var halfHour = delayLoad{"30min", 30 * time.Minute, 30 * time.Minute, 10_000, false, 3, amqp.NewDurableQueueConfig}

func BenchmarkDelay(b *testing.B) {
	for _, load := range []delayLoad{
		halfHour,
		{"1s-1h", time.Second, time.Hour, 8000, false, 3, amqp.NewDurableQueueConfig},
		{"1h-30d", time.Hour, 30 * day, 5000, false, 3, amqp.NewDurableQueueConfig},
		{"30min_fixed", 30 * time.Minute, 30 * time.Minute, 10_000, true, 6, amqp.NewDurableQueueConfig},
		{"30min_to_quorum", 30 * time.Minute, 30 * time.Minute, 10_000, false, 0, millpond.NewQueueConfig},
	} {
		for _, p := range payloads {
			b.Run(load.name+"/"+p.name, func(b *testing.B) {
				env, hasPlugin := place(b)
				load.compare(b, env, hasPlugin, payload(p.size), count(load.messages, p.share))
			})
		}
	}
}

func uniform(seed uint64, n int, low, high time.Duration) func(i int) time.Duration {
	random, waits := rand.New(rand.NewPCG(seed, seed)), make([]time.Duration, n)
	for i := range waits {
		waits[i] = low + time.Duration(random.Int64N(int64(high-low)+1))
	}
	return func(i int) time.Duration { return waits[i] }
}

// compare times from the first publish to the last arrival. A policy makes
// every rung of both ladders wait 1 ms, so that what is left is the work.
func (load delayLoad) compare(b *testing.B, env *brokertest.Env, hasPlugin bool, body []byte, n int) {
	const queue = "orders"
	env.Policy("short", `\.rung\.|\.lane\.`, rabbithole.PolicyDefinition{"message-ttl": 1})
	config, wait := load.preset(env.URL), uniform(1, n, load.low, load.high)
	require.NoError(b, subscriber(b, config).SubscribeInitialize(queue))
	declareBinaryLadder(b, env, queue)
	await := counter(b, env, queue)
	timed := func(call func(_, from, to int) error) func() float64 {
		return func() float64 { return rate(n, func() { inCalls(b, n, 100, 4, call); await(n) }) }
	}

	var option millpond.Option
	if load.fixed {
		option = millpond.WithFixedDelays(load.low)
	}
	peers := []peer{
		{name: ours, run: timed(through(publisher(b, config, option), queue, body, wait))},
		{"binary ladder", timed(overTransport(b, env, body, wait, func(m *transport.Message, wait time.Duration) { binaryAddress(m, wait, queue) })), load.target},
	}
	if hasPlugin && load.fixed {
		ch := env.Channel()
		require.NoError(b, ch.ExchangeDeclare("plugin", plugin.ExchangeType, true, false, false, false, amqp091.Table{"x-delayed-type": "direct"}))
		require.NoError(b, ch.QueueBind(queue, queue, "plugin", false, nil))
		peers = append(peers, peer{"plugin", timed(overTransport(b, env, body, wait, func(m *transport.Message, _ time.Duration) {
			m.Exchange, m.Key, m.Headers["x-delay"] = "plugin", queue, int64(1)
		})), 1})
	}
	compare(b, peers...)
}
