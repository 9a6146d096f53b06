// Package measure is what the benchmarks share with those of the peers' module.
package measure

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	// Rounds is how often each peer is timed.
	Rounds = flag.Int("rounds", 5, "timed rounds of each peer")
	// Scale shrinks or enlarges every workload.
	Scale = flag.Float64("scale", 1, "multiplies every count of messages")

	ratiosFile = flag.String("ratios", "", "add the ratios for the chart to this file")
)

// Ours is the name of millpond in every comparison.
const Ours = "millpond"

// Peer is one contender.
type Peer struct {
	Name string
	// Run does one round, and returns messages a second.
	Run func() float64
	// Chart, if not empty, is the label of this peer's ratio in the chart.
	Chart string
}

// Compare runs the peers in turn, once to warm up and then -rounds times. The
// first is millpond. A ratio is the median of the rounds' ratios, so a slow
// spell hits both sides.
func Compare(b *testing.B, peers ...Peer) {
	for _, p := range peers {
		p.Run()
	}
	CompareWarm(b, peers...)
}

// CompareWarm is Compare for peers that have warmed up.
func CompareWarm(b *testing.B, peers ...Peer) {
	require.Equal(b, Ours, peers[0].Name)
	rates := make([][]float64, len(peers))
	for round := range *Rounds {
		for turn := range peers {
			i := (turn + round) % len(peers)
			runtime.GC()
			rates[i] = append(rates[i], peers[i].Run())
		}
	}

	fmt.Printf("\n%s\n", strings.ReplaceAll(strings.TrimPrefix(b.Name(), "Benchmark"), "_", " "))
	for i, p := range peers {
		fmt.Printf("  %-28s %8.0f msg/s (%.0f to %.0f)", p.Name, Median(rates[i]), slices.Min(rates[i]), slices.Max(rates[i]))
		if i > 0 {
			ratios := make([]float64, *Rounds)
			for round := range ratios {
				ratios[round] = rates[0][round] / rates[i][round]
			}
			fmt.Printf("  ratio %.2f (%.2f to %.2f)", Median(ratios), slices.Min(ratios), slices.Max(ratios))
			if p.Chart != "" && *ratiosFile != "" {
				require.NoError(b, Ratio{Label: p.Chart, Times: Median(ratios)}.appendTo(*ratiosFile))
			}
		}
		fmt.Println()
	}
	b.ReportMetric(0, "ns/op")
}
