package bench

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// shortWait is one rung. A policy cannot shorten it: a dispatcher sends round
// again what comes back early.
const shortWait = 100 * time.Millisecond

func always(wait time.Duration) func(int) time.Duration {
	return func(int) time.Duration { return wait }
}

// callShape is how a program makes its calls.
type callShape struct {
	name             string
	size, goroutines int
	// messages is how many a round has.
	messages int
}

var (
	manyCallers = callShape{name: "64_goroutines", size: 1, goroutines: 64, messages: 20_000}
	largeCalls  = callShape{name: "calls_of_100", size: 100, goroutines: 4, messages: 20_000}
	oneCaller   = callShape{name: "one_goroutine", size: 1, goroutines: 1, messages: 2000}
)

// toArrival returns a round that is timed from the first call to the last arrival.
func (s callShape) toArrival(b *testing.B, n int, await func(int), call func(_, from, to int) error) func() float64 {
	return func() float64 {
		return measure.Rate(n, func() {
			measure.InCalls(b, n, s.size, s.goroutines, call)
			await(n)
		})
	}
}

// withKeys publishes messages that each have their own key, and a short wait.
func withKeys(pub message.Publisher, topic string, body []byte) func(_, from, to int) error {
	return func(_, from, to int) error {
		messages := make([]*message.Message, 0, to-from)
		for i := from; i < to; i++ {
			messages = append(messages, keyedMessage(body, shortWait, schedule.Latest(measure.OrderKey(i))))
		}
		return pub.Publish(topic, messages...)
	}
}

// BenchmarkKeyed shows what a key costs, beside the same delay without one.
func BenchmarkKeyed(b *testing.B) {
	for _, shape := range []callShape{manyCallers, largeCalls, oneCaller} {
		for _, p := range payloads {
			b.Run(shape.name+"/"+p.name, func(b *testing.B) {
				env, _ := place(b)
				shape.compareKeyed(b, env, payload(p.size), count(shape.messages, p.share))
			})
		}
	}
}

func (s callShape) compareKeyed(b *testing.B, env *brokertest.Env, body []byte, n int) {
	config := millpond.NewQueueConfig(env.URL)
	require.NoError(b, subscriber(b, config).SubscribeInitialize("timeouts"))
	await := counter(b, env, "timeouts")
	pub := publisher(b, config)
	measure.Compare(b,
		measure.Peer{Name: measure.Ours, Run: s.toArrival(b, n, await, withKeys(pub, "timeouts", body))},
		measure.Peer{Name: "with no key", Run: s.toArrival(b, n, await, through(pub, "timeouts", body, always(shortWait)))},
	)
}

// BenchmarkKeyedBus sends keyed commands through a CQRS bus, which has the rule in a context.
func BenchmarkKeyedBus(b *testing.B) {
	type expireOrder struct{ Note []byte }
	env, _ := place(b)
	config := millpond.NewQueueConfig(env.URL)
	require.NoError(b, subscriber(b, config).SubscribeInitialize("timeouts"))
	await := counter(b, env, "timeouts")
	pub := publisher(b, config)
	bus, err := cqrs.NewCommandBusWithConfig(pub, cqrs.CommandBusConfig{
		Marshaler:            cqrs.JSONMarshaler{},
		GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return "timeouts", nil },
	})
	require.NoError(b, err)
	command := expireOrder{Note: payload(183)} // 256 B as JSON
	send := func(_, i, _ int) error {
		ctx := delay.WithContext(b.Context(), delay.For(shortWait))
		return bus.Send(schedule.WithContext(ctx, schedule.Latest(measure.OrderKey(i))), command)
	}
	n := count(manyCallers.messages, 1)
	measure.Compare(b,
		measure.Peer{Name: measure.Ours, Run: manyCallers.toArrival(b, n, await, send)},
		measure.Peer{Name: "the Publisher itself", Run: manyCallers.toArrival(b, n, await, withKeys(pub, "timeouts", payload(256)))},
	)
}

// BenchmarkRoutingKeys sends delays to routing keys that get no lane, and so
// pass a dispatcher. Its peer sends the same delay over a rung and a lane.
func BenchmarkRoutingKeys(b *testing.B) {
	for _, shape := range []callShape{manyCallers, largeCalls} {
		b.Run(shape.name, func(b *testing.B) {
			env, _ := place(b)
			config := millpond.NewTopicConfig(env.URL, "events", "g")
			require.NoError(b, subscriber(b, config).SubscribeInitialize("#"))
			await := counter(b, env, "events_#_g")
			body := payload(256)
			pub := publisher(b, config)
			used := 0 // No key is used twice.
			toNewKeys := func(goroutine, from, to int) error {
				return through(pub, "tenant."+strconv.Itoa(used+from), body, always(shortWait))(goroutine, from, to)
			}
			onRung := through(publisher(b, config, millpond.WithoutSpreading()), "plain", body, always(shortWait))
			// The peer takes its lane before the budget is spent.
			require.NoError(b, onRung(0, 0, 1))
			await(1)

			n := count(shape.messages, 1)
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: func() float64 {
					used += n
					return shape.toArrival(b, n, await, toNewKeys)()
				}},
				measure.Peer{Name: "one key, with a lane", Run: shape.toArrival(b, n, await, onRung)},
			)
		})
	}
}
