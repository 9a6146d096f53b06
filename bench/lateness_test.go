package bench

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// steadyRate is the messages a second at which lateness is measured.
const steadyRate = 500

// punctuality publishes short delays at a steady rate, and times them at a subscriber.
type punctuality struct {
	b     *testing.B
	pub   *millpond.Publisher
	topic string
	// keyed gives each message a key.
	keyed bool
	// native is set on a broker with native delay, where there is no rounding to allow for.
	native bool
	late   chan time.Duration
}

// lateArrivals yields how long after due each message of a topic reached a subscriber.
func lateArrivals(b *testing.B, config amqp.Config, topic string, due func(*message.Message) time.Time) chan time.Duration {
	config.Consume.Qos.PrefetchCount = 256
	messages, err := subscriber(b, config).Subscribe(b.Context(), topic)
	require.NoError(b, err)
	late := make(chan time.Duration, 1<<20)
	go func() {
		for msg := range messages {
			late <- time.Since(due(msg))
			msg.Ack()
		}
	}()
	return late
}

func take(late <-chan time.Duration, n int) []time.Duration {
	all := make([]time.Duration, n)
	for i := range all {
		all[i] = <-late
	}
	return all
}

func newPunctuality(b *testing.B, env *brokertest.Env) *punctuality {
	const topic = "punctual"
	config := amqp.NewDurableQueueConfig(env.URL)
	inPayload := func(msg *message.Message) time.Time { return time.Unix(0, int64(binary.BigEndian.Uint64(msg.Payload))) }
	return &punctuality{b: b, pub: publisher(b, config), topic: topic, native: env.HasNativeDelay(), late: lateArrivals(b, config, topic, inPayload)}
}

// sample returns the lateness beyond the rounding of delays uniform in
// [low, high], sent at a rate for as long as more says.
func (p *punctuality) sample(perSecond int, low, high time.Duration, more func(sent int) bool) []time.Duration {
	planner := plan.NewPlanner(plan.DefaultConfig())
	wait := measure.Uniform(2, 1000, low, high)
	sent := measure.Steadily(p.b, perSecond, more, func(i int) error {
		route, err := planner.Route(wait(i), plan.Destination{}, false)
		if err != nil {
			return err
		}
		if p.native {
			route.Total = wait(i)
		}
		body := make([]byte, 256)
		binary.BigEndian.PutUint64(body, uint64(time.Now().Add(route.Total).UnixNano()))
		msg := newMessage(body, wait(i))
		if p.keyed {
			schedule.Message(msg, schedule.Latest(measure.OrderKey(i)))
		}
		return p.pub.Publish(p.topic, msg)
	})
	return take(p.late, sent)
}

// usual is 10 s at the steady rate, after a warm-up that declares the rungs.
func (p *punctuality) usual(low, high time.Duration) string {
	p.sample(steadyRate, low, high, func(sent int) bool { return sent < 2*steadyRate })
	return measure.Summary(p.sample(steadyRate, low, high, func(sent int) bool { return sent < 10*steadyRate }))
}

// recurring times schedules that each tick once a second, evenly spread. It
// counts from each tick's time, so its lateness includes the rounding.
func recurring(b *testing.B, env *brokertest.Env) string {
	config := amqp.NewDurableQueueConfig(env.URL)
	late := lateArrivals(b, config, "ticks", func(msg *message.Message) time.Time {
		due, _ := millpond.DueTime(msg.Context())
		return due
	})
	pub := publisher(b, config)
	body := payload(256)
	measure.Steadily(b, steadyRate, func(made int) bool { return made < steadyRate }, func(i int) error {
		return pub.Publish("ticks", keyedMessage(body, 0, schedule.Every(measure.OrderKey(i), time.Second)))
	})
	take(late, 2*steadyRate)
	return measure.Summary(take(late, 10*steadyRate))
}

func BenchmarkLateness(b *testing.B) {
	const low, high = 10 * time.Millisecond, 2 * time.Second
	row := func(name string, run func(b *testing.B, env *brokertest.Env) string) {
		b.Run(name, func(b *testing.B) {
			env, _ := place(b)
			fmt.Printf("\n%s at %d msg/s: %s\n", b.Name(), steadyRate, run(b, env))
			b.ReportMetric(0, "ns/op")
		})
	}
	delays := func(low, high time.Duration, keyed bool) func(*testing.B, *brokertest.Env) string {
		return func(b *testing.B, env *brokertest.Env) string {
			p := newPunctuality(b, env)
			p.keyed = keyed
			return p.usual(low, high)
		}
	}
	row("plain_1s", delays(time.Second, time.Second, false))
	row("plain_10ms-2s", delays(low, high, false))
	row("keyed_1s", delays(time.Second, time.Second, true))
	row("keyed_10ms-2s", delays(low, high, true))
	row("every_1s", recurring)
}
