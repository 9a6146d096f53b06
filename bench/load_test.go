package bench

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func heap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first leaves pools half emptied.
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1e6
}

// tenfold runs at a tenth of a size and at the whole, to show how cost grows.
func tenfold(b *testing.B, usual int, run func(b *testing.B, n int)) {
	for _, n := range []int{count(usual, 0.1), count(usual, 1)} {
		b.Run(strconv.Itoa(n), func(b *testing.B) { run(b, n); b.ReportMetric(0, "ns/op") })
	}
}

func BenchmarkLoadFirstPublish(b *testing.B) {
	var first, second []time.Duration
	for range *measure.Rounds {
		call := through(publisher(b, millpond.NewQueueConfig(brokertest.Managed(b).URL)), "orders", payload(256), func(int) time.Duration { return time.Hour })
		first = append(first, measure.Took(func() { measure.InCalls(b, 1, 1, 1, call) }))
		second = append(second, measure.Took(func() { measure.InCalls(b, 1, 1, 1, call) }))
	}
	fmt.Printf("\nFirst delayed Publish on an empty vhost %s, the next %s\n", measure.Median(first), measure.Median(second))
	b.ReportMetric(0, "ns/op")
}

func BenchmarkLoadSameInstant(b *testing.B) {
	tenfold(b, 100_000, func(b *testing.B, n int) {
		env := brokertest.Managed(b)
		config := amqp.NewDurableQueueConfig(env.URL)
		require.NoError(b, subscriber(b, config).SubscribeInitialize("orders"))
		await := counter(b, env, "orders")
		due := time.Now().Add(3*time.Second + time.Duration(n)*300*time.Microsecond)
		measure.InCalls(b, n, 100, 4, through(publisher(b, config), "orders", payload(256), func(int) time.Duration { return time.Until(due) }))
		require.True(b, time.Now().Before(due), "publishing outlasted the delay")
		await(n)
		fmt.Printf("\n%d messages due at one instant: the last arrived after %s\n", n, time.Since(due).Round(time.Millisecond))
	})
}

func BenchmarkLoadDestinations(b *testing.B) {
	tenfold(b, 1000, func(b *testing.B, n int) {
		env := brokertest.Managed(b)
		config := millpond.NewTopicConfig(env.URL, "events", "g")
		require.NoError(b, subscriber(b, config).SubscribeInitialize("#"))
		await := counter(b, env, "events_#_g")
		pub := publisher(b, config, millpond.WithMaxDestinations(n))
		body := payload(256)
		send := func(total, size int) {
			measure.InCalls(b, total, size, 16, func(g, from, to int) error {
				return through(pub, "key"+strconv.Itoa(from/size%n), body, func(int) time.Duration { return 10 * time.Millisecond })(g, from, to)
			})
			await(total)
		}
		first := measure.Took(func() { send(n, 1) })
		fmt.Printf("\n%d destinations: first use of all %s, then %.0f msg/s end to end\n", n, first, measure.Rate(20_000, func() { send(20_000, 10) }))
	})
}

func BenchmarkLoadRequeue(b *testing.B) {
	tenfold(b, 100_000, func(b *testing.B, n int) {
		config := millpond.NewQueueConfig(brokertest.Managed(b).URL)
		require.NoError(b, subscriber(b, config).SubscribeInitialize("orders"))
		dead, err := millpond.NewDeadLetters(config, nil)
		require.NoError(b, err)
		defer dead.Close()
		letter := millpond.DeadLetter{Cause: "failed", At: time.Now(), Delivery: amqp091.Delivery{Body: payload(256), DeliveryMode: amqp091.Persistent}}
		measure.InCalls(b, n, 500, 2, func(_, from, to int) error {
			page := make([]millpond.DeadLetter, to-from)
			for i := range page {
				page[i] = letter
			}
			return dead.Add(b.Context(), "orders", page...)
		})

		listed := 0
		held := 0.0
		listing := measure.Took(func() {
			for _, err := range dead.List(b.Context(), "orders", millpond.DeadLetterFilter{}) {
				require.NoError(b, err)
				listed++
				if listed == n {
					held = heap()
				}
			}
		})
		requeueing := measure.Took(func() {
			requeued, err := dead.Requeue(b.Context(), "orders", millpond.RequeueParams{})
			require.NoError(b, err)
			require.Equal(b, []int{n, n}, []int{listed, requeued})
		})
		fmt.Printf("\n%d dead letters: list %s with %.1f MB of heap at the last, requeue %s\n", n, listing, held, requeueing)
	})
}

// footprint is the memory of a node's quorum queues and of all of it, and its disk, in bytes.
func footprint(b *testing.B, node *broker.Node) (queues, total, disk float64) {
	out, err := node.Ctl(b.Context(), "eval", `ra_log_wal:force_roll_over(ra_log_wal), timer:sleep(8000),
		[erlang:garbage_collect(P) || P <- processes()], M = rabbit_vm:memory(),
		{proplists:get_value(quorum_queue_procs, M) + proplists:get_value(quorum_ets, M), erlang:memory(total)}.`)
	require.NoError(b, err)
	_, err = fmt.Sscanf(strings.TrimSpace(out), "{%f,%f}", &queues, &total)
	require.NoError(b, err, out)
	_ = filepath.WalkDir(node.Dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			if info, err := entry.Info(); err == nil {
				disk += float64(info.Size())
			}
		}
		return nil
	})
	return queues, total, disk
}

func BenchmarkLoadBacklog(b *testing.B) {
	env := brokertest.Private(b, broker.Options{})
	n := count(1_000_000, 1)
	p := newPunctuality(b, env)
	node := env.Broker.Nodes[0]
	const low, high = 10 * time.Millisecond, 2 * time.Second
	fmt.Printf("\nShort delays at 500 msg/s on an empty broker: %s\n", p.usual(low, high))

	call := through(publisher(b, millpond.NewQueueConfig(env.URL)), "reminders", payload(256), measure.Uniform(3, n, time.Hour, 365*day))
	measure.InCalls(b, n/100, 100, 4, call) // Declares the rungs.
	queuesBefore, totalBefore, diskBefore := footprint(b, node)
	heapBefore := heap()

	var done atomic.Bool
	during := make(chan []time.Duration)
	go func() { during <- p.sample(100, low, high, func(int) bool { return !done.Load() }) }()
	imported := func() float64 {
		defer done.Store(true)
		return measure.Rate(n, func() { measure.InCalls(b, n, 100, 1, call) })
	}()
	fmt.Printf("Import of %d reminders, 1 h to 1 year: %.0f msg/s\n", n, imported)
	fmt.Printf("Short delays at 100 msg/s meanwhile: %s\n", measure.Summary(<-during))

	queues, total, disk := footprint(b, node)
	each := func(after, before float64) float64 { return (after - before) / float64(n) }
	fmt.Printf("Per waiting message: %.0f B of queue memory, %.0f B of all the node's, %.0f B of disk\n",
		each(queues, queuesBefore), each(total, totalBefore), each(disk, diskBefore))
	fmt.Printf("Client heap: %.1f MB before, %.1f MB after\n", heapBefore, heap())
	runtime.KeepAlive(call) // Its table of delays counts in both figures.
	fmt.Printf("Short delays at 500 msg/s beside that backlog: %s\n", p.usual(low, high))
	b.ReportMetric(0, "ns/op")
}
