package dashboard

import (
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

// The chart's heights in pixels, as overview.html draws its lines.
const (
	chartFloor = 196
	tallestBar = 174
	// thinnestBar keeps one message visible beside a million.
	thinnestBar = 2
)

// bar is the waiting messages that are due within one span of time.
type bar struct {
	// Within is that span, and empty for the last bar.
	Within string
	Count  int
	// X and Width are percentages, so that text keeps its size on any screen. Y and Height are pixels.
	X, Width  float64
	Y, Height int
}

func chartOf(dues []admin.DueCount) []bar {
	most := 1
	for _, due := range dues {
		most = max(most, due.Plain+due.Keyed)
	}
	width := 100 / float64(len(dues))
	bars := make([]bar, len(dues))
	for i, due := range dues {
		count := due.Plain + due.Keyed
		height := max(count*tallestBar/most, thinnestBar)
		bars[i] = bar{Count: count, X: float64(i) * width, Width: width, Y: chartFloor - height, Height: height}
		if due.Within > 0 {
			bars[i].Within = wording.FormatDuration(due.Within)
		}
	}
	return bars
}
