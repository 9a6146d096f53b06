package bench

import (
	"flag"
	"fmt"
	"os"
	"runtime/metrics"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/schedule"
)

// These loads show what one destination's or one key's trouble costs everyone else.

var (
	watch     = flag.Duration("watch", 20*time.Second, "how long to count a broker's writes")
	wholeLine = flag.Bool("whole-line", false, "have LoadKeyDown drain its whole line, and not a fiftieth")
)

// diskWrites returns a function that gives the megabytes which a private broker has written so far.
func diskWrites(b *testing.B, env *brokertest.Env) func() float64 {
	pid, err := env.Broker.Nodes[0].Ctl(b.Context(), "eval", "list_to_integer(os:getpid()).")
	require.NoError(b, err)
	return func() float64 {
		counters, err := os.ReadFile("/proc/" + strings.TrimSpace(pid) + "/io")
		require.NoError(b, err, "this load needs Linux")
		_, rest, _ := strings.Cut(string(counters), "\nwrite_bytes:")
		var written float64
		_, err = fmt.Sscan(rest, &written)
		require.NoError(b, err)
		require.Positive(b, written, "this file system does not count writes")
		return written / 1e6
	}
}

// watchWrites describes a broker's writes over the time of -watch, and over each quarter of it.
func watchWrites(written func() float64) string {
	var quarters [4]float64
	var mean float64
	for i := range quarters {
		before := written()
		time.Sleep(*watch / 4)
		quarters[i] = (written() - before) / (*watch / 4).Seconds()
		mean += quarters[i] / 4
	}
	return fmt.Sprintf("%.2f MB/s over %s, by quarters %.2f", mean, *watch, quarters)
}

// BenchmarkLoadHeldKeys has keyed messages fall due with no queue to take them.
func BenchmarkLoadHeldKeys(b *testing.B) {
	env := brokertest.Private(b, broker.Options{})
	written := diskWrites(b, env)
	config := millpond.NewPubSubConfig(env.URL, "g")
	pub := publisher(b, config)
	n := count(5000, 1)
	measure.InCalls(b, n, 100, 4, withKeys(pub, "orders", payload(2000)))
	env.Eventually("all are held", func() bool {
		held := 0
		for entry, err := range pub.Pending(b.Context(), "orders", "") {
			require.NoError(b, err)
			if entry.State == schedule.Held {
				held++
			}
		}
		return held == n
	})
	fmt.Printf("\n%d keyed messages of 2 KB held with no queue: the broker writes %s\n", n, watchWrites(written))

	require.NoError(b, subscriber(b, config).SubscribeInitialize("orders"))
	await := counter(b, env, "orders_g")
	fmt.Printf("  all arrived %s after a queue was bound\n", measure.Took(func() { await(n) }))
	b.ReportMetric(0, "ns/op")
}

// BenchmarkLoadKeysDueAtOnce cancels keys of another topic of the exchange, which has the same dispatcher.
func BenchmarkLoadKeysDueAtOnce(b *testing.B) {
	env := brokertest.Managed(b)
	config := millpond.NewTopicConfig(env.URL, "events", "g")
	require.NoError(b, subscriber(b, config).SubscribeInitialize("orders"))
	await := counter(b, env, "events_orders_g")
	pub := publisher(b, config, millpond.WithTimeout(measure.Patience))
	body := payload(256)
	cancel := func() time.Duration {
		time.Sleep(10 * time.Millisecond)
		require.NoError(b, pub.Publish("reminders", keyedMessage(body, time.Hour, schedule.Latest("meeting"))))
		return measure.Took(func() {
			cancelled, err := pub.Cancel(b.Context(), "reminders", "meeting")
			require.NoError(b, err)
			require.True(b, cancelled)
		})
	}
	cancel()

	n := count(200_000, 1)
	due := time.Now().Add(5*time.Second + time.Duration(n)*100*time.Microsecond)
	publishEach(b, pub, "orders", n, 500, 2, func(i int) *message.Message {
		return keyedMessage(body, time.Until(due), schedule.Latest(measure.OrderKey(i)))
	})
	cancel()
	require.True(b, time.Now().Before(due), "publishing outlasted the delay")
	time.Sleep(time.Until(due))
	cancels := meanwhile(cancel, func() { await(n) })
	fmt.Printf("\n%d keys due at once: the last arrived after %s\n", n, time.Since(due).Round(time.Millisecond))
	fmt.Printf("  %d Cancels on another topic meanwhile: %s\n", len(cancels), measure.Summary(cancels))
	b.ReportMetric(0, "ns/op")
}

// BenchmarkLoadLargeInbox elects a subscriber when large messages are waiting for a dispatcher.
func BenchmarkLoadLargeInbox(b *testing.B) {
	const size = 2 << 20
	config := millpond.NewQueueConfig(brokertest.Managed(b).URL)
	pub := publisher(b, config, millpond.WithoutDispatching())
	n := count(300, 1)
	measure.InCalls(b, n, 1, 4, withKeys(pub, "videos", payload(size)))
	require.NoError(b, pub.Close())

	before := heap()
	objects := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	heapWithGarbage := func() uint64 {
		time.Sleep(time.Millisecond)
		metrics.Read(objects)
		return objects[0].Value.Uint64()
	}
	start := time.Now()
	heaps := meanwhile(heapWithGarbage, func() {
		messages, err := subscriber(b, config).Subscribe(b.Context(), "videos")
		require.NoError(b, err)
		for range n {
			msg := brokertest.Receive(b, messages)
			require.Len(b, msg.Payload, size)
			msg.Ack()
		}
	})
	fmt.Printf("\n%d keyed messages of 2 MiB in the inbox: handled in %s\n", n, time.Since(start).Round(time.Millisecond))
	fmt.Printf("  heap of %.0f MB before, and a peak of %d MiB with garbage\n", before, slices.Max(heaps)>>20)
	b.ReportMetric(0, "ns/op")
}

// BenchmarkLoadKeyDown has a long line behind an ordered key whose handler snoozes, and then recovers.
func BenchmarkLoadKeyDown(b *testing.B) {
	env := brokertest.Private(b, broker.Options{})
	written := diskWrites(b, env)
	config := millpond.NewQueueConfig(env.URL)
	retries, err := retry.New(retry.Config{})
	require.NoError(b, err)
	var (
		up      atomic.Bool
		handled atomic.Int64
	)
	arrivals := make(chan time.Time, 1)
	router := message.NewDefaultRouter(nil)
	router.AddMiddleware(retries)
	router.AddConsumerHandler("send", "webhooks", subscriber(b, config), func(msg *message.Message) error {
		if msg.UUID == quiet {
			arrivals <- time.Now()
			return nil
		}
		if !up.Load() {
			return retry.Snooze(time.Second)
		}
		assert.Equal(b, strconv.FormatInt(handled.Add(1)-1, 10), msg.UUID)
		return nil
	})
	go func() { assert.NoError(b, router.Run(b.Context())) }()
	defer router.Close()
	<-router.Running()

	before := heap()
	n := count(100_000, 1)
	pub := publisher(b, config)
	publishLine(b, pub, "webhooks", "tenant", n, payload(1000))
	fmt.Printf("\n%d messages of 1 KB behind a key that is down: the broker writes %s\n", n, watchWrites(written))
	fmt.Printf("  %.0f MB of heap\n", heap()-before)
	fmt.Printf("  another key, from Publish to the handler: %s\n", probeQuietKey(b, pub, "webhooks", arrivals, 200))

	wanted := max(n/50, 1)
	if *wholeLine {
		wanted = n
	}
	up.Store(true)
	start := time.Now()
	// Payloads that have no copy are on the ladder, and the deepest rest there for 15 minutes.
	const longestRest = 15 * time.Minute
	var longestPause time.Duration
	for seen := handled.Load(); seen < int64(wanted); seen = handled.Load() {
		pause := measure.Took(func() {
			require.Eventually(b, func() bool { return handled.Load() > seen }, longestRest+time.Minute, 100*time.Millisecond, "%d were handled", seen)
		})
		longestPause = max(longestPause, pause)
	}
	fmt.Printf("  once it is up, the first %d are handled in order in %s, with pauses of up to %s\n", wanted, time.Since(start).Round(time.Millisecond), longestPause)
	b.ReportMetric(0, "ns/op")
}
