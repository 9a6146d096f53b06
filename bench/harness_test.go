// Package bench measures millpond beside its peers. `make bench` runs the
// comparisons, and `make load` the large loads. docs/performance.md has the method.
package bench

import (
	"os"
	"strings"
	"testing"

	"github.com/millpond-go/millpond/bench/internal/measure"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

var payloads = []struct {
	name string
	size int
	// share scales counts down, so that rounds take about as long.
	share float64
}{{"256B", 256, 1}, {"64KiB", 64 << 10, 0.1}}

func count(usual int, share float64) int { return max(int(float64(usual)*share**measure.Scale), 1) }

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

// place is an empty vhost, on a broker with the plugin if there is one.
func place(b *testing.B) (env *brokertest.Env, hasPlugin bool) {
	if where := os.Getenv(broker.EnvPlugin); where != "" && !strings.Contains(where, "://") {
		return brokertest.Plugin(b), true
	}
	return brokertest.Managed(b), false
}

// charted is the label of a ratio in the chart, which shows the small payload alone.
func charted(size int, label string) string {
	if size != payloads[0].size {
		return ""
	}
	return label
}
