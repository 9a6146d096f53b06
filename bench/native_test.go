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

// nativeLoad is delays that are uniform in [low, high].
type nativeLoad struct {
	name      string
	low, high time.Duration
	// delivered says that a round lasts until the last arrival, and not just the last confirm.
	delivered bool
}

// No policy can shorten a native delay, so long ones can be timed only as they are stored. Short
// ones take the same single hop, and still pass two rungs where they take the ladder.
var (
	shortDelays = nativeLoad{name: "110-190ms", low: 110 * time.Millisecond, high: 190 * time.Millisecond, delivered: true}
	longDelays  = nativeLoad{name: "1s-1h_stored", low: time.Second, high: time.Hour}
)

func setDeliveryTime(m *transport.Message, wait time.Duration) {
	m.Headers[wire.HeaderDeliveryTime] = time.Now().Add(wait).UnixMilli()
}

// nativeRun is one comparison, on a vhost with the queue "orders".
type nativeRun struct {
	env  *brokertest.Env
	body []byte
	wait func(i int) time.Duration
	// timed turns a way to publish into a peer's round.
	timed func(call func(_, from, to int) error) func() float64
}

// forEachLoad runs a comparison for each load and each size of payload.
func forEachLoad(b *testing.B, preset func(string) amqp.Config, messages int, loads []nativeLoad, compare func(*testing.B, nativeRun)) {
	for _, load := range loads {
		for _, p := range payloads {
			b.Run(load.name+"/"+p.name, func(b *testing.B) {
				env := brokertest.Native(b)
				require.NoError(b, subscriber(b, preset(env.URL)).SubscribeInitialize("orders"))
				await := counter(b, env, "orders")
				if !load.delivered {
					await = func(int) {}
				}
				n := count(messages, p.share)
				compare(b, nativeRun{
					env: env, body: payload(p.size), wait: measure.Uniform(1, n, load.low, load.high),
					timed: func(call func(_, from, to int) error) func() float64 { return largeCalls.toArrival(b, n, await, call) },
				})
			})
		}
	}
}

// BenchmarkNativeDelay compares scattered delays with bare messages into four lanes.
func BenchmarkNativeDelay(b *testing.B) {
	forEachLoad(b, amqp.NewDurableQueueConfig, 20_000, []nativeLoad{shortDelays, longDelays}, func(b *testing.B, r nativeRun) {
		ch := r.env.Channel()
		for lane := range plan.Shards {
			_, err := ch.QueueDeclare(fmt.Sprint("bare", lane), true, false, false, false, plan.AtLeastOnce(amqp091.Table{
				plan.ArgQueueType: "quorum", plan.ArgMessageTTL: int64(0), plan.ArgDeadLetterExchange: "", plan.ArgDeadLetterKey: "orders",
			}))
			require.NoError(b, err)
		}
		var sent atomic.Int64
		ours := r.timed(through(publisher(b, amqp.NewDurableQueueConfig(r.env.URL)), "orders", r.body, r.wait))
		ours() // It earns its shards.
		measure.Compare(b,
			measure.Peer{Name: measure.Ours, Run: ours},
			measure.Peer{Name: "bare, four lanes", Run: r.timed(overTransport(b, r.env, r.body, r.wait, func(m *transport.Message, wait time.Duration) {
				m.Key = "bare" + strconv.FormatInt(sent.Add(1)/int64(largeCalls.size)%plan.Shards, 10)
				setDeliveryTime(m, wait)
			}))},
		)
	})
}

// BenchmarkNativeInQueue compares WithDelayInQueue with bare messages that have the header.
func BenchmarkNativeInQueue(b *testing.B) {
	forEachLoad(b, millpond.NewQueueConfig, 20_000, []nativeLoad{shortDelays, longDelays}, func(b *testing.B, r nativeRun) {
		pub := publisher(b, millpond.NewQueueConfig(r.env.URL), millpond.WithDelayInQueue())
		measure.Compare(b,
			measure.Peer{Name: measure.Ours, Run: r.timed(through(pub, "orders", r.body, r.wait))},
			measure.Peer{Name: "bare, with the header", Run: r.timed(overTransport(b, r.env, r.body, r.wait, func(m *transport.Message, wait time.Duration) {
				m.Key = "orders"
				setDeliveryTime(m, wait)
			}))},
		)
	})
}

// BenchmarkNativeKeyed compares keyed messages with scattered due times with the same on the rungs.
func BenchmarkNativeKeyed(b *testing.B) {
	forEachLoad(b, millpond.NewQueueConfig, 10_000, []nativeLoad{shortDelays}, func(b *testing.B, r nativeRun) {
		keyed := func(options ...millpond.Option) func() float64 {
			pub := publisher(b, millpond.NewQueueConfig(r.env.URL), options...)
			return r.timed(func(_, from, to int) error {
				var messages []*message.Message
				for i := from; i < to; i++ {
					messages = append(messages, keyedMessage(r.body, r.wait(i), schedule.Latest(measure.OrderKey(i))))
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
