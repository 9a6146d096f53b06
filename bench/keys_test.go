package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

func keyedMessage(body []byte, wait time.Duration, rule schedule.Rule) *message.Message {
	msg := newMessage(body, wait)
	msg.UUID = watermill.NewUUID()
	schedule.Message(msg, rule)
	return msg
}

// publishEach publishes n messages in calls of a size. With one goroutine they keep their order.
func publishEach(b *testing.B, pub *millpond.Publisher, topic string, n, size, goroutines int, build func(i int) *message.Message) {
	measure.InCalls(b, n, size, goroutines, func(_, from, to int) error {
		messages := make([]*message.Message, 0, to-from)
		for i := from; i < to; i++ {
			messages = append(messages, build(i))
		}
		return pub.Publish(topic, messages...)
	})
}

// scheduleKeys publishes the keys 0 to n, a day ahead, and waits for the dispatcher.
func scheduleKeys(b *testing.B, pub *millpond.Publisher, n int) {
	body := payload(16)
	publishEach(b, pub, "orders", n, 500, 2, func(i int) *message.Message {
		return keyedMessage(body, 24*time.Hour, schedule.Latest(measure.OrderKey(i)))
	})
	_, err := pub.Lookup(b.Context(), "orders", measure.OrderKey(0))
	require.NoError(b, err)
}

// indexSize reads an index that no dispatcher holds, and puts it back.
func indexSize(b *testing.B, env *brokertest.Env) (chunks int, megabytes float64) {
	index := plan.Prefix(plan.DefaultPrefix).InboxOf(plan.Destination{Key: "orders"}).Index()
	env.Eventually("the index is given back", func() bool {
		chunks = env.Ready(index)
		return chunks > 0
	})
	ch := env.Channel()
	defer ch.Close()
	require.NoError(b, ch.Qos(chunks, 0, false))
	deliveries, err := ch.Consume(index, "", false, false, false, false, nil)
	require.NoError(b, err)
	for range chunks {
		megabytes += float64(len((<-deliveries).Body)) / 1e6
	}
	return chunks, megabytes
}

func BenchmarkLoadKeys(b *testing.B) {
	tenfold(b, 1_000_000, func(b *testing.B, n int) {
		env := brokertest.Managed(b)
		config := millpond.NewQueueConfig(env.URL)
		patient := millpond.WithTimeout(measure.Patience)
		caller := publisher(b, config, patient, millpond.WithoutDispatching())
		// start returns a new dispatcher, and how long its first answer took.
		start := func() (*millpond.Publisher, time.Duration) {
			dispatcher, err := millpond.NewPublisher(config, nil, patient)
			require.NoError(b, err)
			return dispatcher, measure.Took(func() {
				_, err := dispatcher.Cancel(b.Context(), "orders", "none")
				require.NoError(b, err)
			})
		}

		dispatcher, _ := start()
		before := heap()
		perSecond := measure.Rate(n, func() { scheduleKeys(b, caller, n) })
		fmt.Printf("\n%d keys: scheduled at %.0f a second, %.0f B of heap each\n", n, perSecond, (heap()-before)*1e6/float64(n))

		lookups := make([]time.Duration, 2000)
		for i := range lookups {
			lookups[i] = measure.Took(func() {
				_, err := caller.Lookup(b.Context(), "orders", measure.OrderKey(rand.N(n)))
				require.NoError(b, err)
			})
		}
		fmt.Println("  Lookup from another client:", measure.Summary(lookups))
		began := time.Now()
		listed := 0
		var first time.Duration
		for _, err := range caller.Pending(b.Context(), "orders", "") {
			require.NoError(b, err)
			listed++
			if listed == 1 {
				first = time.Since(began)
			}
		}
		require.Equal(b, n, listed)
		fmt.Printf("  Pending: the first after %s, all after %s\n", first.Round(100*time.Microsecond), time.Since(began).Round(time.Millisecond))

		for moves := range 3 {
			if moves > 0 {
				scheduleKeys(b, caller, n)
			}
			require.NoError(b, dispatcher.Close())
			chunks, megabytes := indexSize(b, env)
			var takeOver time.Duration
			dispatcher, takeOver = start()
			fmt.Printf("  each moved %d times: an index of %.0f MB in %d chunks, a successor at work after %s\n", moves, megabytes, chunks, takeOver)
		}
		require.NoError(b, dispatcher.Close())
	})
}

func BenchmarkLoadRoutingKeys(b *testing.B) {
	tenfold(b, 100_000, func(b *testing.B, n int) {
		const restarts = 20
		env := brokertest.Managed(b)
		config := millpond.NewTopicConfig(env.URL, "events", "g")
		require.NoError(b, subscriber(b, config).SubscribeInitialize("#"))
		await := counter(b, env, "events_#_g")
		body := payload(256)
		n -= n % restarts
		perSecond := measure.Rate(n, func() {
			for restart := range restarts {
				pub := publisher(b, config)
				measure.InCalls(b, n/restarts, 1, 64, func(_, i, _ int) error {
					return pub.Publish(fmt.Sprintf("tenant.%d.%d", restart, i), newMessage(body, 100*time.Millisecond))
				})
				if restart == restarts-1 {
					await(n)
				}
				require.NoError(b, pub.Close())
			}
		})
		fmt.Printf("\n%d routing keys over %d restarts: %.0f msg/s end to end, %d lanes\n", n, restarts, perSecond, len(env.Queues(".lane.")))
	})
}

func BenchmarkLoadBoundedQueue(b *testing.B) {
	const n, handling = 3000, 5 * time.Millisecond
	config, err := millpond.QueueLimits{MaxLength: 500, RejectPublish: true}.Apply(millpond.NewQueueConfig(brokertest.Managed(b).URL))
	require.NoError(b, err)
	messages, err := subscriber(b, config).Subscribe(b.Context(), "orders")
	require.NoError(b, err)
	measure.InCalls(b, n, 100, 1, through(publisher(b, config), "orders", payload(256), func(int) time.Duration { return time.Second }))
	(<-messages).Ack()
	var busy time.Duration
	all := measure.Took(func() {
		for range n - 1 {
			msg := <-messages
			busy += measure.Took(func() { time.Sleep(handling) })
			msg.Ack()
		}
	})
	fmt.Printf("\n%d delays into a queue of 500: drained in %s, of which the handler took %s\n", n, all, busy)
	b.ReportMetric(0, "ns/op")
}
