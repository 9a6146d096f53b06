package dashboard

import (
	"fmt"
	"slices"
	"time"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
)

// The chart's heights, in pixels. Its widths are shares, so text keeps its size on any screen.
const (
	chartTop    = 22
	chartFloor  = 196
	chartHeight = 220
	// thinnestBar keeps one message visible beside a million.
	thinnestBar = 2
)

// nativeWait is all that is known of a message that waits natively: it is due within a day.
const nativeWait = plan.MaxNativeDelay - 1

// horizon is a column of the chart. Each limit is a whole number of every unit
// below it, so a message in a shorter rung is due before the limit.
type horizon struct {
	limit time.Duration
	label string
}

var horizons = []horizon{
	{time.Second, "1 s"}, {10 * time.Second, "10 s"}, {time.Minute, "1 min"}, {10 * time.Minute, "10 min"}, {time.Hour, "1 h"},
	{6 * time.Hour, "6 h"}, {day, "1 d"}, {7 * day, "7 d"}, {30 * day, "30 d"}, {forEver, "later"},
}

// chart is the waiting messages, by how long they have left.
type chart struct {
	Bars                  []bar
	Grid                  []int
	Floor, Height, LabelY int
}

type bar struct {
	Label, Title, Short string
	Count               int
	X, Middle, Width    string
	Y, Height, CountY   int
}

func chartOf(s admin.Status) chart {
	counts := make([]int, len(horizons))
	add := func(wait time.Duration, n int) {
		counts[slices.IndexFunc(horizons, func(h horizon) bool { return wait < h.limit || h.limit == forEver })] += n
	}
	for _, rung := range s.Rungs {
		add(rung.Wait, rung.Waiting)
	}
	for _, lane := range s.Lanes {
		if lane.Native {
			lane.Wait = nativeWait
		}
		add(lane.Wait, lane.Waiting)
	}
	for _, queue := range s.Queues {
		add(nativeWait, queue.Waiting)
	}

	const plot = chartFloor - chartTop
	c := chart{Floor: chartFloor, Height: chartHeight, LabelY: chartHeight - 4, Grid: []int{chartTop, chartTop + plot/3, chartTop + 2*plot/3}}
	share := func(columns float64) string { return fmt.Sprintf("%.2f%%", 100*columns/float64(len(horizons))) }
	for i, h := range horizons {
		height := max(counts[i]*plot/max(slices.Max(counts), 1), thinnestBar)
		when := "within " + h.label
		tick := wording.FormatDuration(h.limit) // Short enough for a phone.
		if h.limit == forEver {
			when = h.label
			tick = h.label
		}
		c.Bars = append(c.Bars, bar{
			Label: tick, Title: counted(counts[i], "message") + " due " + when, Short: compact(counts[i]), Count: counts[i],
			X: share(float64(i) + 0.17), Middle: share(float64(i) + 0.5), Width: share(0.66),
			Y: chartFloor - height, Height: height, CountY: chartFloor - height - 7,
		})
	}
	return c
}
