package bench

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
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
	preset    func(url string) amqp.Config
	// chart starts the labels of its bars.
	chart string
}

var halfHour = delayLoad{
	name: "30min", low: 30 * time.Minute, high: 30 * time.Minute, messages: 10_000, preset: amqp.NewDurableQueueConfig, chart: "One delay",
}

func BenchmarkDelay(b *testing.B) {
	for _, load := range []delayLoad{
		halfHour,
		{name: "1s-1h", low: time.Second, high: time.Hour, messages: 8000, preset: amqp.NewDurableQueueConfig, chart: "Delays of 1 s to 1 h"},
		{name: "1h-30d", low: time.Hour, high: 30 * day, messages: 5000, preset: amqp.NewDurableQueueConfig, chart: "Delays of 1 h to 30 days"},
		{name: "30min_fixed", low: halfHour.low, high: halfHour.high, messages: 10_000, preset: amqp.NewDurableQueueConfig, fixed: true},
		{name: "30min_to_quorum", low: halfHour.low, high: halfHour.high, messages: 10_000, preset: millpond.NewQueueConfig},
	} {
		for _, p := range payloads {
			b.Run(load.name+"/"+p.name, func(b *testing.B) {
				env, hasPlugin := place(b)
				load.compare(b, env, hasPlugin, payload(p.size), count(load.messages, p.share))
			})
		}
	}
}

// compare times from the first publish to the last arrival. A policy makes
// every rung of both ladders wait 1 ms, so that what is left is the work.
func (load delayLoad) compare(b *testing.B, env *brokertest.Env, hasPlugin bool, body []byte, n int) {
	const queue = "orders"
	env.Policy("short", `\.rung\.|\.lane\.`, rabbithole.PolicyDefinition{"message-ttl": 1})
	config := load.preset(env.URL)
	wait := measure.Uniform(1, n, load.low, load.high)
	require.NoError(b, subscriber(b, config).SubscribeInitialize(queue))
	declareBinaryLadder(b, env, queue)
	await := counter(b, env, queue)
	timed := func(call func(_, from, to int) error) func() float64 {
		return func() float64 { return measure.Rate(n, func() { measure.InCalls(b, n, 100, 4, call); await(n) }) }
	}

	label := func(name string) string {
		if load.chart == "" {
			return ""
		}
		return charted(len(body), load.chart+": "+name)
	}

	var option millpond.Option
	if load.fixed {
		option = millpond.WithFixedDelays(load.low)
	}
	peers := []measure.Peer{
		{Name: measure.Ours, Run: timed(through(publisher(b, config, option, millpond.WithoutNativeDelay()), queue, body, wait))},
		{Name: "binary ladder", Chart: label("binary ladder"), Run: timed(overTransport(b, env, body, wait, func(m *transport.Message, wait time.Duration) { binaryAddress(m, wait, queue) }))},
	}
	if hasPlugin && load.low == load.high {
		ch := env.Channel()
		require.NoError(b, ch.ExchangeDeclare("plugin", plugin.ExchangeType, true, false, false, false, amqp091.Table{"x-delayed-type": "direct"}))
		require.NoError(b, ch.QueueBind(queue, queue, "plugin", false, nil))
		peers = append(peers, measure.Peer{Name: "plugin", Chart: label("plugin"), Run: timed(overTransport(b, env, body, wait, func(m *transport.Message, _ time.Duration) {
			m.Exchange, m.Key, m.Headers["x-delay"] = "plugin", queue, int64(1)
		}))})
	}
	// Busy delays earn their queues in steps, which takes more than one round.
	for range 2 {
		peers[0].Run()
	}
	measure.Compare(b, peers...)
}
