package bench

import (
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
)

// punctuality publishes short delays at a steady rate, and times them at a subscriber.
type punctuality struct {
	b       *testing.B
	publish func(body []byte, wait time.Duration) error
	late    chan time.Duration
}

func newPunctuality(b *testing.B, env *brokertest.Env) *punctuality {
	config := amqp.NewDurableQueueConfig(env.URL)
	config.Consume.Qos.PrefetchCount = 256
	messages, err := subscriber(b, config).Subscribe(b.Context(), "punctual")
	require.NoError(b, err)
	pub := publisher(b, config)
	p := &punctuality{b: b, late: make(chan time.Duration, 1<<20), publish: func(body []byte, wait time.Duration) error {
		return pub.Publish("punctual", newMessage(body, wait))
	}}
	go func() {
		for msg := range messages {
			p.late <- time.Since(time.Unix(0, int64(binary.BigEndian.Uint64(msg.Payload))))
			msg.Ack()
		}
	}()
	return p
}

// measure returns the lateness beyond the rounding of delays uniform in
// [low, high], sent at a rate for as long as more says.
func (p *punctuality) measure(perSecond int, low, high time.Duration, more func(sent int) bool) []time.Duration {
	const distinct = 1000
	planner, wait, start := plan.NewPlanner(plan.DefaultConfig()), uniform(2, distinct, low, high), time.Now()
	var publishing sync.WaitGroup
	sent := 0
	for ; more(sent); sent++ {
		time.Sleep(time.Until(start.Add(time.Duration(sent) * time.Second / time.Duration(perSecond))))
		wait := wait(sent % distinct)
		route, err := planner.Route(wait, plan.Destination{}, false)
		require.NoError(p.b, err)
		publishing.Go(func() {
			body := make([]byte, 256)
			binary.BigEndian.PutUint64(body, uint64(time.Now().Add(route.Total).UnixNano()))
			assert.NoError(p.b, p.publish(body, wait))
		})
	}
	publishing.Wait()
	require.False(p.b, p.b.Failed())
	late := make([]time.Duration, sent)
	for i := range late {
		late[i] = <-p.late
	}
	return late
}

// usual is 10 s at 500 msg/s, after a warm-up that declares the rungs.
func (p *punctuality) usual(low, high time.Duration) string {
	p.measure(500, low, high, func(sent int) bool { return sent < 1000 })
	return summary(p.measure(500, low, high, func(sent int) bool { return sent < 5000 }))
}

func summary(late []time.Duration) string {
	at := func(q float64) time.Duration { return quantile(late, q).Round(100 * time.Microsecond) }
	return fmt.Sprintf("min %s, p50 %s, p99 %s, max %s", at(0), at(0.5), at(0.99), slices.Max(late).Round(time.Millisecond))
}

func BenchmarkLateness(b *testing.B) {
	env, _ := place(b)
	p := newPunctuality(b, env)
	fmt.Println("\nLateness beyond the rounding at 500 msg/s. Target: p50 under 5 ms, p99 under 25 ms, none early")
	fmt.Println("  1 s, one rung:               ", p.usual(time.Second, time.Second))
	fmt.Println("  10 ms to 2 s, up to 3 rungs: ", p.usual(10*time.Millisecond, 2*time.Second))
	b.ReportMetric(0, "ns/op")
}
