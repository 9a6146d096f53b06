package bench

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// BenchmarkLoadOneKey moves one key again and again, as a debounce does.
func BenchmarkLoadOneKey(b *testing.B) {
	env := brokertest.Managed(b)
	pub := publisher(b, millpond.NewQueueConfig(env.URL))
	body := payload(256)
	move := func(_, _, _ int) error {
		return pub.Publish("orders", keyedMessage(body, time.Hour, schedule.Latest("hot")))
	}
	measure.InCalls(b, 1, 1, 1, move)
	n := count(100_000, 1)
	perSecond := measure.Rate(n, func() {
		measure.InCalls(b, n, 1, 64, move)
		_, err := pub.Lookup(b.Context(), "orders", "hot")
		require.NoError(b, err)
	})

	cancels := make([]time.Duration, 1000)
	for i := range cancels {
		require.NoError(b, move(0, 0, 0))
		cancels[i] = measure.Took(func() {
			cancelled, err := pub.Cancel(b.Context(), "orders", "hot")
			require.NoError(b, err)
			require.True(b, cancelled)
		})
	}
	fmt.Printf("\nOne key: moved %.0f times a second from 64 goroutines. Cancel: %s\n", perSecond, measure.Summary(cancels))
	b.ReportMetric(0, "ns/op")
}

// BenchmarkLoadTicks has all its schedules tick in the same second, twice.
func BenchmarkLoadTicks(b *testing.B) {
	tenfold(b, 100_000, func(b *testing.B, n int) {
		env := brokertest.Managed(b)
		config := millpond.NewQueueConfig(env.URL)
		require.NoError(b, subscriber(b, config).SubscribeInitialize("reports"))
		await := counter(b, env, "reports")
		pub := publisher(b, config)
		body := payload(256)

		gap := (4*time.Second + time.Duration(n)*100*time.Microsecond).Truncate(time.Second)
		ticks := []time.Time{time.Now().Add(gap).Truncate(time.Second)}
		ticks = append(ticks, ticks[0].Add(gap))
		line := fmt.Sprintf("%d,%d * * * * *", ticks[0].Second(), ticks[1].Second())
		perSecond := measure.Rate(n, func() {
			measure.InCalls(b, n, 100, 4, func(_, from, to int) error {
				messages := make([]*message.Message, 0, to-from)
				for i := from; i < to; i++ {
					messages = append(messages, keyedMessage(body, 0, schedule.Cron(measure.OrderKey(i), line, nil)))
				}
				return pub.Publish("reports", messages...)
			})
		})
		require.True(b, time.Now().Before(ticks[0]), "publishing outlasted the first tick")
		fmt.Printf("\n%d schedules, published at %.0f a second\n", n, perSecond)
		for _, tick := range ticks {
			await(n)
			fmt.Printf("  the last message of a tick arrived after %s\n", time.Since(tick).Round(time.Millisecond))
		}
	})
}

// BenchmarkLoadExchanges has one client dispatch for many exchanges, which all lead to one queue.
func BenchmarkLoadExchanges(b *testing.B) {
	tenfold(b, 1000, func(b *testing.B, n int) {
		env := brokertest.Managed(b)
		topic := func(i int) string { return "topic" + strconv.Itoa(i%n) }
		require.NoError(b, subscriber(b, millpond.NewQueueConfig(env.URL)).SubscribeInitialize("all"))
		ch := env.Channel()
		for i := range n {
			require.NoError(b, ch.ExchangeDeclare(topic(i), "fanout", true, false, false, false, nil))
			require.NoError(b, ch.QueueBind("all", "", topic(i), false, nil))
		}
		await := counter(b, env, "all")
		config := millpond.NewPubSubConfig(env.URL, "g")
		body := payload(256)
		send := func(pub *millpond.Publisher, total int) {
			measure.InCalls(b, total, 1, 64, func(goroutine, from, to int) error {
				return withKeys(pub, topic(from), body)(goroutine, from, to)
			})
			await(total)
		}

		before := heap()
		pub := publisher(b, config)
		first := measure.Took(func() { send(pub, n) })
		fmt.Printf("\n%d exchanges with keys: first use of all %s, %.0f KB of heap each\n", n, first, (heap()-before)*1e3/float64(n))
		const messages = 20_000
		fmt.Printf("  then %.0f msg/s end to end\n", measure.Rate(messages, func() { send(pub, messages) }))
		closing := measure.Took(func() { require.NoError(b, pub.Close()) })
		fmt.Printf("  Close %s, and a successor has served all after %s\n", closing, measure.Took(func() { send(publisher(b, config), n) }))
	})
}

func BenchmarkLoadCluster(b *testing.B) {
	env := brokertest.Private(b, broker.Options{Nodes: 3})
	b.Run("keyed", func(b *testing.B) {
		manyCallers.compareKeyed(b, env, payload(256), count(manyCallers.messages, 0.4))
	})
	// This one is last, since it shortens every rung.
	b.Run("30min", func(b *testing.B) {
		halfHour.compare(b, env, false, payload(256), count(halfHour.messages, 0.4))
	})
}
