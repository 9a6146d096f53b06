package bench

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func adminConfig(env *brokertest.Env) admin.Config {
	return admin.Config{Connection: millpond.NewQueueConfig(env.URL).Connection, ManagementURL: env.ManagementURL}
}

// untilShown asks for a page, as a browser's refresh does, until it has a text.
func untilShown(b *testing.B, pages http.Handler, path, text string, each func()) time.Duration {
	for began := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		response := httptest.NewRecorder()
		pages.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		require.Equal(b, http.StatusOK, response.Code, response.Body.String())
		if strings.Contains(response.Body.String(), text) {
			return time.Since(began).Round(time.Millisecond)
		}
		require.Less(b, time.Since(began), measure.Patience, response.Body.String())
		each()
	}
}

// BenchmarkLoadDashboard asks a new dashboard, with no connection yet, for each first page.
func BenchmarkLoadDashboard(b *testing.B) {
	tenfold(b, 100_000, func(b *testing.B, n int) { loadDashboard(b, n, 10*n) })
}

func loadDashboard(b *testing.B, letters, keys int) {
	env := brokertest.Managed(b)
	config := millpond.NewQueueConfig(env.URL)
	require.NoError(b, subscriber(b, config).SubscribeInitialize("orders"))
	store, err := millpond.NewDeadLetters(config, nil, millpond.WithTimeout(measure.Patience))
	require.NoError(b, err)
	defer store.Close()
	body := payload(256)
	measure.InCalls(b, letters, 500, 2, func(_, from, to int) error {
		var batch []millpond.DeadLetter
		for i := from; i < to; i++ {
			batch = append(batch, millpond.DeadLetter{
				Cause: millpond.CauseFailed, Reason: fmt.Sprintf("order %d: connection refused", i), Attempts: 5, At: time.Now(),
				Delivery: amqp091.Delivery{Headers: amqp091.Table{"_watermill_message_uuid": watermill.NewUUID()}, Body: body},
			})
		}
		return store.Add(b.Context(), "orders", batch...)
	})
	open := func() *dashboard.Dashboard {
		pages, err := dashboard.New(dashboard.Config{Broker: adminConfig(env)})
		require.NoError(b, err)
		return pages
	}

	// Memory comes first, since the keys' dispatcher will share this heap.
	before := heap()
	most := before
	pages := open()
	whole := untilShown(b, pages, "/dead/orders", "order *: connection refused", func() { most = max(most, heap()) })
	fmt.Printf("\n%d dead letters: grouped after %s, in %.1f MB of heap at most\n", letters, whole, max(most, heap())-before)
	require.NoError(b, pages.Close())

	scheduleKeys(b, publisher(b, config, millpond.WithTimeout(measure.Patience)), keys)
	for _, first := range []struct{ path, text, whole string }{
		{"/", "What waits", " keys</span>"},
		{"/scheduled", "1 to 50", "1 to 50"},
		{"/dead/orders", "1 to 50", "1 to 50"},
	} {
		pages := open()
		took := untilShown(b, pages, first.path, first.text, func() {})
		fmt.Printf("  with %d keys, %s came after %s\n", keys, first.path, took)
		untilShown(b, pages, first.path, first.whole, func() {})
		require.NoError(b, pages.Close())
	}
}

// BenchmarkLoadRelease holds 40 unroutable messages, binds a queue, and times a
// new delay of 100 ms. Its broker tries held messages by itself after 180 s.
func BenchmarkLoadRelease(b *testing.B) {
	env := brokertest.Private(b, broker.Options{})
	client, err := admin.NewClient(adminConfig(env))
	require.NoError(b, err)
	defer client.Close()
	var upkeep sync.WaitGroup
	defer upkeep.Wait()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	upkeep.Go(func() { client.Maintain(ctx, admin.MaintainParams{Release: true}) })

	config := millpond.NewPubSubConfig(env.URL, "g")
	pub := publisher(b, config)
	sub := subscriber(b, config)
	fmt.Println()
	for i, outage := range []time.Duration{500 * time.Millisecond, 3 * time.Second, 8 * time.Second, 8700 * time.Millisecond, 9400 * time.Millisecond} {
		topic := fmt.Sprint("orders", i)
		send := through(pub, topic, payload(256), func(int) time.Duration { return 100 * time.Millisecond })
		require.NoError(b, send(0, 0, 40))
		time.Sleep(outage)
		require.NoError(b, sub.SubscribeInitialize(topic))
		took := measure.Took(func() {
			require.NoError(b, send(0, 0, 1))
			env.AwaitReady(topic+"_g", 41)
		})
		fmt.Printf("unroutable for %s: all 41 arrived %s after the binding\n", outage, took.Round(10*time.Millisecond))
	}
}
