package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// footprint is what all the programs hold together.
type footprint struct{ goroutines, heap, channels, connections int }

func (r *rig) footprint() (f footprint) {
	for _, c := range r.children() {
		answer := r.must(c, order{Verb: measure})
		f.goroutines += answer.Goroutines
		f.heap += answer.Heap
	}
	f.channels = len(r.ctl(r.env.Broker.Nodes[0], "list_channels", "number"))
	for _, proxy := range r.allProxies() {
		f.connections += proxy.Connections()
	}
	return f
}

func median(samples []footprint, of func(footprint) int) int {
	values := make([]int, len(samples))
	for i, sample := range samples {
		values[i] = of(sample)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

func TestASoakWithReconnectsLeaksNothing(t *testing.T) {
	if *soak == 0 {
		t.Skip("takes long: pass -soak 20m")
	}
	const calm, faultsPerSample, parts = 4 * time.Second, 3, 5
	r := newRig(t, run{nodes: 1, rate: 50, keyedRate: 20, longest: usualDelay})
	stop := r.flow()
	counts := map[string]int{}
	var samples []footprint
	end := time.Now().Add(*soak)
	for i := 0; time.Now().Before(end); i++ {
		f := pick(r, networkFaults)
		r.suffer(i, f)
		counts[f.name]++
		time.Sleep(calm)
		if i%faultsPerSample == 0 {
			samples = append(samples, r.footprint())
			t.Logf("%+v", samples[len(samples)-1])
		}
	}
	stop()
	r.judge()
	t.Log(tally(counts))

	// The first part is the warm-up. Over 20 minutes, a leak of one goroutine or
	// channel for each fault is several times the slack.
	part := len(samples) / parts
	require.Positive(t, part, "the soak is too short to compare its start with its end")
	for _, gauge := range []struct {
		name  string
		of    func(footprint) int
		slack int
	}{
		{"goroutines", func(f footprint) int { return f.goroutines }, 15},
		{"heap bytes", func(f footprint) int { return f.heap }, 1 << 20},
		{"channels", func(f footprint) int { return f.channels }, 6},
		{"connections", func(f footprint) int { return f.connections }, 2},
	} {
		before, after := median(samples[part:2*part], gauge.of), median(samples[len(samples)-part:], gauge.of)
		t.Logf("%s: %d in the second fifth, %d in the last", gauge.name, before, after)
		assert.LessOrEqual(t, after, before+gauge.slack, gauge.name)
	}
}
