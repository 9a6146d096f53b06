package bench

import (
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// numbered returns a message whose UUID is a number.
func numbered(number int, body []byte) *message.Message {
	return message.NewMessage(strconv.Itoa(number), body)
}

func inOrder(key string, msg *message.Message) *message.Message {
	schedule.Message(msg, schedule.InOrder(key))
	return msg
}

// publishLine puts the messages numbered 0 to n in one key's line, and waits for the dispatcher.
func publishLine(b *testing.B, pub *millpond.Publisher, topic, key string, n int, body []byte) {
	publishEach(b, pub, topic, n, 500, 1, func(i int) *message.Message { return inOrder(key, numbered(i, body)) })
	_, err := pub.Cancel(b.Context(), topic, "none")
	require.NoError(b, err)
}

// BenchmarkOrderedKeys spreads messages over 1,000 ordered keys. Its peer sends them
// through the same queue with no key. Both are timed from the first call to the last ack.
func BenchmarkOrderedKeys(b *testing.B) {
	const keys = 1000
	for _, shape := range []callShape{manyCallers, largeCalls} {
		b.Run(shape.name, func(b *testing.B) {
			config := millpond.NewQueueConfig(brokertest.Managed(b).URL)
			messages, err := subscriber(b, config, millpond.WithConcurrency(256)).Subscribe(b.Context(), "events")
			require.NoError(b, err)
			pub := publisher(b, config)
			body := payload(256)
			n := count(shape.messages, 1)

			// Message i has the key i % keys. Each key has one caller, so that it has an order.
			publish := func(build func(i int) *message.Message) {
				shares := make([][]int, shape.goroutines)
				for i := range n {
					caller := i % keys % shape.goroutines
					shares[caller] = append(shares[caller], i)
				}
				measure.InCalls(b, len(shares), 1, len(shares), func(_, caller, _ int) error {
					publishEach(b, pub, "events", len(shares[caller]), shape.size, 1, func(i int) *message.Message { return build(shares[caller][i]) })
					return nil
				})
			}
			// round returns the rate, and how many messages came out of their key's order.
			round := func(build func(i int) *message.Message) (perSecond float64, misplaced int) {
				var publishing sync.WaitGroup
				defer publishing.Wait()
				handled := make([]int, keys)
				perSecond = measure.Rate(n, func() {
					publishing.Go(func() { publish(build) })
					for range n {
						msg := brokertest.Receive(b, messages)
						i, _ := strconv.Atoi(msg.UUID)
						if i/keys != handled[i%keys] {
							misplaced++
						}
						handled[i%keys]++
						msg.Ack()
					}
				})
				return perSecond, misplaced
			}
			measure.Compare(b,
				measure.Peer{Name: measure.Ours, Run: func() float64 {
					perSecond, misplaced := round(func(i int) *message.Message { return inOrder(measure.OrderKey(i%keys), numbered(i, body)) })
					require.Zero(b, misplaced)
					return perSecond
				}},
				measure.Peer{Name: "with no key", Run: func() float64 {
					perSecond, _ := round(func(i int) *message.Message { return numbered(i, body) })
					return perSecond
				}},
			)
		})
	}
}

// BenchmarkOneOrderedKey takes messages from the front of a line of 100,000. Its
// peer's line holds only the messages of the round.
func BenchmarkOneOrderedKey(b *testing.B) {
	config := millpond.NewQueueConfig(brokertest.Managed(b).URL)
	pub := publisher(b, config)
	sub := subscriber(b, config)
	long, err := sub.Subscribe(b.Context(), "long")
	require.NoError(b, err)
	short, err := sub.Subscribe(b.Context(), "short")
	require.NoError(b, err)
	body := payload(256)
	n := count(500, 1)
	publishLine(b, pub, "long", "tenant", count(100_000, 1)+n*(*measure.Rounds+1), body)

	take := func(messages <-chan *message.Message, first int) float64 {
		return measure.Rate(n, func() {
			for i := range n {
				msg := brokertest.Receive(b, messages)
				require.Equal(b, strconv.Itoa(first+i), msg.UUID)
				msg.Ack()
			}
		})
	}
	taken := 0
	measure.Compare(b,
		measure.Peer{Name: measure.Ours, Run: func() float64 {
			taken += n
			return take(long, taken-n)
		}},
		measure.Peer{Name: "with no backlog", Run: func() float64 {
			publishLine(b, pub, "short", "tenant", n, body)
			return take(short, 0)
		}},
	)
}

// BenchmarkQuietKey times one key's messages from Publish to the handler, while another
// key of the queue gets 100,000 from another publisher.
func BenchmarkQuietKey(b *testing.B) {
	config := millpond.NewQueueConfig(brokertest.Managed(b).URL)
	messages, err := subscriber(b, config, millpond.WithConcurrency(8)).Subscribe(b.Context(), "events")
	require.NoError(b, err)
	var flooded atomic.Int64
	arrivals := make(chan time.Time, 1)
	go func() {
		for msg := range messages {
			if msg.UUID == quiet {
				arrivals <- time.Now()
			} else {
				assert.Equal(b, strconv.FormatInt(flooded.Add(1)-1, 10), msg.UUID)
			}
			msg.Ack()
		}
	}()

	pub := publisher(b, config)
	probe := func() time.Duration { return timeQuietKey(b, pub, "events", arrivals) }
	probes := func() string { return probeQuietKey(b, pub, "events", arrivals, count(500, 1)) }
	probe()
	n := count(100_000, 1)
	fmt.Printf("\nA quiet key, from Publish to the handler\n  with no flood: %s\n", probes())
	flooder := publisher(b, config, millpond.WithoutDispatching())
	during := meanwhile(probe, func() { publishLine(b, flooder, "events", "flood", n, payload(256)) })
	fmt.Printf("  while a flood of %d is published: %s (%d samples)\n", n, measure.Summary(during), len(during))
	fmt.Printf("  while it drains: %s\n", probes())
	fmt.Printf("  %d of the flood were handled by then\n", flooded.Load())
	require.Positive(b, flooded.Load())
	b.ReportMetric(0, "ns/op")
}

// quiet is a key with few messages, and their UUID.
const quiet = "quiet"

// timeQuietKey times one message of that key, from Publish until its handler sends on arrivals.
func timeQuietKey(b *testing.B, pub *millpond.Publisher, topic string, arrivals <-chan time.Time) time.Duration {
	time.Sleep(10 * time.Millisecond)
	start := time.Now()
	require.NoError(b, pub.Publish(topic, inOrder(quiet, message.NewMessage(quiet, payload(256)))))
	return brokertest.Receive(b, arrivals).Sub(start)
}

// probeQuietKey does so n times, and sums the times up.
func probeQuietKey(b *testing.B, pub *millpond.Publisher, topic string, arrivals <-chan time.Time, n int) string {
	times := make([]time.Duration, n)
	for i := range times {
		times[i] = timeQuietKey(b, pub, topic, arrivals)
	}
	return measure.Summary(times)
}

// meanwhile takes samples, at least one, for as long as some work lasts.
func meanwhile[T time.Duration | uint64](sample func() T, work func()) []T {
	var done atomic.Bool
	go func() {
		defer done.Store(true)
		work()
	}()
	samples := []T{sample()}
	for !done.Load() {
		samples = append(samples, sample())
	}
	return samples
}
