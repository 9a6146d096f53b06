package dashboard

import (
	"fmt"
	"slices"

	"github.com/millpond-go/millpond/admin"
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
	counts := make([]int, len(s.Due))
	for i, due := range s.Due {
		counts[i] = due.Plain + due.Keyed
	}

	const plot = chartFloor - chartTop
	c := chart{Floor: chartFloor, Height: chartHeight, LabelY: chartHeight - 4, Grid: []int{chartTop, chartTop + plot/3, chartTop + 2*plot/3}}
	share := func(columns float64) string { return fmt.Sprintf("%.2f%%", 100*columns/float64(len(counts))) }
	for i, due := range s.Due {
		height := max(counts[i]*plot/max(slices.Max(counts), 1), thinnestBar)
		tick := wording.FormatDuration(due.Within) // Short enough for a phone.
		when := "within " + tick
		if due.Within == 0 {
			tick = "later"
			when = tick
		}
		c.Bars = append(c.Bars, bar{
			Label: tick, Title: counted(counts[i], "message") + " due " + when, Short: compact(counts[i]), Count: counts[i],
			X: share(float64(i) + 0.17), Middle: share(float64(i) + 0.5), Width: share(0.66),
			Y: chartFloor - height, Height: height, CountY: chartFloor - height - 7,
		})
	}
	return c
}
