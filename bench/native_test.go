package bench

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/schedule"
)

// No policy can shorten a native delay, but a long one takes the same single hop as a
// short one. So these are short, and still pass two rungs where they take the ladder.
func scattered(n int) func(int) time.Duration {
	return measure.Uniform(1, n, 110*time.Millisecond, 190*time.Millisecond)
}

func setDeliveryTime(m *transport.Message, wait time.Duration) {
	m.Headers[wire.HeaderDeliveryTime] = time.Now().Add(wait).UnixMilli()
}

// forEachPayload runs a comparison on a vhost with the queue "orders". timed times from the first call to the last arrival.
func forEachPayload(b *testing.B, preset func(string) amqp.Config, messages int,
	compare func(b *testing.B, env *brokertest.Env, body []byte, n int, timed func(func(_, from, to int) error) func() float64),
) {
	for _, p := range payloads {
		b.Run(p.name, func(b *testing.B) {
			env := brokertest.Native(b)
			require.NoError(b, subscriber(b, preset(env.URL)).SubscribeInitialize("orders"))
			await := counter(b, env, "orders")
			n := count(messages, p.share)
			compare(b, env, payload(p.size), n, func(call func(_, from, to int) error) func() float64 { return largeCalls.toArrival(b, n, await, call) })
		})
	}
}

// BenchmarkNativeDelay compares scattered delays with bare messages into four lanes.
func BenchmarkNativeDelay(b *testing.B) {
	forEachPayload(b, amqp.NewDurableQueueConfig, 20_000, func(b *testing.B, env *brokertest.Env, body []byte, n int, timed func(func(_, from, to int) error) func() float64) {
		ch := env.Channel()
		for lane := range plan.Shards {
			_, err := ch.QueueDeclare(fmt.Sprint("bare", lane), true, false, false, false, plan.AtLeastOnce(amqp091.Table{
				plan.ArgQueueType: "quorum", plan.ArgMessageTTL: int64(0), plan.ArgDeadLetterExchange: "", plan.ArgDeadLetterKey: "orders",
			}))
			require.NoError(b, err)
		}
		var sent atomic.Int64
		ours := timed(through(publisher(b, amqp.NewDurableQueueConfig(env.URL)), "orders", body, scattered(n)))
		ours() // It earns its shards.
		measure.Compare(b,
			measure.Peer{Name: measure.Ours, Run: ours},
			measure.Peer{Name: "bare, four lanes", Run: timed(overTransport(b, env, body, scattered(n), func(m *transport.Message, wait time.Duration) {
				m.Key = "bare" + strconv.FormatInt(sent.Add(1)/int64(largeCalls.size)%plan.Shards, 10)
				setDeliveryTime(m, wait)
			}))},
		)
	})
}

// BenchmarkNativeInQueue compares WithDelayInQueue with bare messages that have the header.
func BenchmarkNativeInQueue(b *testing.B) {
	forEachPayload(b, millpond.NewQueueConfig, 20_000, func(b *testing.B, env *brokertest.Env, body []byte, n int, timed func(func(_, from, to int) error) func() float64) {
		pub := publisher(b, millpond.NewQueueConfig(env.URL), millpond.WithDelayInQueue())
		measure.Compare(b,
			measure.Peer{Name: measure.Ours, Run: timed(through(pub, "orders", body, scattered(n)))},
			measure.Peer{Name: "bare, with the header", Run: timed(overTransport(b, env, body, scattered(n), func(m *transport.Message, wait time.Duration) {
				m.Key = "orders"
				setDeliveryTime(m, wait)
			}))},
		)
	})
}

// BenchmarkNativeKeyed compares keyed messages with scattered due times with the same on the rungs.
func BenchmarkNativeKeyed(b *testing.B) {
	forEachPayload(b, millpond.NewQueueConfig, 10_000, func(b *testing.B, env *brokertest.Env, body []byte, n int, timed func(func(_, from, to int) error) func() float64) {
		wait := scattered(n)
		keyed := func(options ...millpond.Option) func() float64 {
			pub := publisher(b, millpond.NewQueueConfig(env.URL), options...)
			return timed(func(_, from, to int) error {
				var messages []*message.Message
				for i := from; i < to; i++ {
					messages = append(messages, keyedMessage(body, wait(i), schedule.Latest(measure.OrderKey(i))))
				}
				return pub.Publish("orders", messages...)
			})
		}
		measure.Compare(b,
			measure.Peer{Name: measure.Ours, Run: keyed()},
			measure.Peer{Name: "on the rungs", Run: keyed(millpond.WithoutNativeDelay(), millpond.WithPrefix("rungs"))},
		)
	})
}

// BenchmarkNativeRetries fails every message once, and compares its retry with the same on the rungs.
func BenchmarkNativeRetries(b *testing.B) {
	brokertest.Native(b)
	for _, p := range payloads {
		b.Run(p.name, func(b *testing.B) {
			l := newBacklog(b, p.size)
			n := count(5000, p.share)
			retries, err := retry.New(retry.Config{Schedule: []time.Duration{150 * time.Millisecond}})
			require.NoError(b, err)
			retried := func(option millpond.Option) func() float64 {
				return l.round(n, func(queue string) float64 {
					var failed sync.Map
					return l.route(queue, n, 1, l.millpond(256, option)(), func(msg *message.Message) (bool, error) {
						if _, again := failed.LoadOrStore(msg.UUID, true); again {
							return true, nil
						}
						return false, errFirstTry
					}, retries)
				})
			}
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: retried(millpond.Option{})},
				measure.Peer{Name: "on the rungs", Run: retried(millpond.WithoutNativeDelay())},
			)
		})
	}
}
