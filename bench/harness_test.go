// Package bench measures millpond beside its peers. `make bench` runs the
// comparisons, and `make load` the large loads. docs/performance.md has the method.
package bench

import (
	"flag"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

var (
	rounds = flag.Int("rounds", 5, "timed rounds of each peer")
	scale  = flag.Float64("scale", 1, "multiplies every count of messages")
	chart  = flag.String("chart", "", "draw the ratios into this SVG file")
)

// ours is the name of millpond in every comparison.
const ours = "millpond"

var payloads = []struct {
	name string
	size int
	// share scales counts down, so that rounds take about as long.
	share float64
}{{"256B", 256, 1}, {"64KiB", 64 << 10, 0.1}}

func count(usual int, share float64) int { return max(int(float64(usual)*share**scale), 1) }

func TestMain(m *testing.M) {
	code := brokertest.Run(m)
	if *chart != "" && len(bars) > 0 {
		if err := os.WriteFile(*chart, draw(bars), 0o644); err != nil {
			fmt.Println(err)
			code = 1
		}
	}
	os.Exit(code)
}

// place is an empty vhost, on a broker with the plugin if there is one.
func place(b *testing.B) (env *brokertest.Env, hasPlugin bool) {
	if where := os.Getenv(broker.EnvPlugin); where != "" && !strings.Contains(where, "://") {
		return brokertest.Plugin(b), true
	}
	return brokertest.Managed(b), false
}

// peer is one contender. run does one round and returns messages per second.
type peer struct {
	name string
	run  func() float64
	// target is the ratio that millpond aims for against this peer, or 0.
	target float64
}

// compare runs the peers in turn, once to warm up and then -rounds times. A
// ratio is the median of the rounds' ratios, so a slow spell hits both sides.
func compare(b *testing.B, peers ...peer) {
	require.Equal(b, ours, peers[0].name)
	rates := make([][]float64, len(peers))
	for round := range *rounds + 1 {
		for i := range peers {
			i = (i + round) % len(peers)
			runtime.GC()
			if rate := peers[i].run(); round > 0 {
				rates[i] = append(rates[i], rate)
			}
		}
	}

	title := strings.ReplaceAll(strings.TrimPrefix(b.Name(), "Benchmark"), "_", " ")
	fmt.Printf("\n%s\n", title)
	for i, p := range peers {
		fmt.Printf("  %-26s %8.0f msg/s (%.0f to %.0f)", p.name, quantile(rates[i], 0.5), slices.Min(rates[i]), slices.Max(rates[i]))
		if i > 0 {
			ratios := make([]float64, *rounds)
			for round := range ratios {
				ratios[round] = rates[0][round] / rates[i][round]
			}
			ratio := quantile(ratios, 0.5)
			fmt.Printf("  ratio %.2f (%.2f to %.2f)", ratio, slices.Min(ratios), slices.Max(ratios))
			if p.target > 0 {
				fmt.Printf("  target %g: %s", p.target, map[bool]string{true: "met", false: "MISSED"}[ratio >= p.target])
				bars = append(bars, bar{label: title + " against " + p.name, ratio: ratio, target: p.target})
			}
		}
		fmt.Println()
	}
	b.ReportMetric(0, "ns/op")
}

func quantile[T float64 | time.Duration](values []T, q float64) T {
	sorted := slices.Sorted(slices.Values(values))
	return sorted[min(int(q*float64(len(sorted))), len(sorted)-1)]
}

func rate(n int, work func()) float64 {
	start := time.Now()
	work()
	return float64(n) / time.Since(start).Seconds()
}
