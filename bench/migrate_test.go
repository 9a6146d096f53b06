package bench

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// BenchmarkLoadMigrate publishes delays, and moves them to another vhost of the same broker.
func BenchmarkLoadMigrate(b *testing.B) {
	n := count(100_000, 1)
	var (
		ends    [2]*admin.Client
		configs [2]amqp.Config
	)
	for i := range ends {
		env := brokertest.Managed(b)
		configs[i] = millpond.NewQueueConfig(env.URL)
		require.NoError(b, subscriber(b, configs[i]).SubscribeInitialize("orders"))
		client, err := admin.NewClient(admin.Config{Connection: configs[i].Connection, ManagementURL: env.ManagementURL})
		require.NoError(b, err)
		defer client.Close()
		ends[i] = client
	}
	pub := publisher(b, configs[0])
	scattered := func(i int) time.Duration { return 48*time.Hour + time.Duration(i*7919%(7*24*3600))*time.Second }
	published := measure.Rate(n, func() { measure.InCalls(b, n, 100, 4, through(pub, "orders", payload(256), scattered)) })
	require.NoError(b, pub.Close())

	var peak uint64
	ctx := millpond.ReportProgress(context.Background(), func(millpond.Progress) {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		peak = max(peak, stats.HeapInuse)
	})
	moved := measure.Rate(n, func() {
		result, err := ends[0].Migrate(ctx, ends[1], admin.MigrateParams{})
		require.NoError(b, err)
		require.Equal(b, n, result.Delays)
	})
	fmt.Printf("\n%d delays: published at %.0f msg/s and moved at %.0f (%.0f%%), with a heap of %d MB at most\n", n, published, moved, 100*moved/published, peak/1e6)
	b.ReportMetric(0, "ns/op")
}
