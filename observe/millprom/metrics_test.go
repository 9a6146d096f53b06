package millprom_test

import (
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/observe/millprom"
)

// The test in deploy checks the metrics of a program on a real broker.

func TestHooksOnOneRegistryShareTheirMetrics(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	for _, last := range []observe.State{observe.Blocked, observe.Closed} {
		hooks, err := millprom.Hooks(registry)
		require.NoError(t, err)
		hooks.Scheduled(observe.Scheduled{Topic: "not UTF-8 \xff"})
		hooks.Connection(observe.Connection{Role: "publish", State: observe.Connected})
		hooks.Connection(observe.Connection{Role: "publish", Previous: observe.Connected, State: last})
	}
	assert.NoError(t, testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP millpond_connections Connections that are connected, blocked or disconnected.
# TYPE millpond_connections gauge
millpond_connections{role="publish",state="blocked"} 1
millpond_connections{role="publish",state="connected"} 0
# HELP millpond_scheduled_total Delayed messages that the broker confirmed.
# TYPE millpond_scheduled_total counter
millpond_scheduled_total{topic="not UTF-8 `+"\uFFFD"+`"} 2
`), "millpond_connections", "millpond_scheduled_total"))
}

func TestANameThatIsTakenIsAnError(t *testing.T) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(prometheus.NewGauge(prometheus.GaugeOpts{Name: "millpond_connections"}))
	_, err := millprom.Hooks(registry)
	assert.ErrorContains(t, err, "millpond_connections")
}
