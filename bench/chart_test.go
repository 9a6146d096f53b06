package bench

import (
	"bytes"
	"fmt"
	"html"
	"math"
)

type bar struct {
	label         string
	ratio, target float64
}

// bars collects every ratio that has a target.
var bars []bar

// draw plots ratios on a log scale, each with a tick at its target.
func draw(bars []bar) []byte {
	const left, top, row, perDecade, width = 470, 50, 20, 105, 960
	x := func(ratio float64) float64 { return left + perDecade*math.Log10(min(max(ratio, 0.25), 2000)/0.25) }
	bottom := top + row*len(bars)

	var svg bytes.Buffer
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", width, bottom+30)
	svg.WriteString(`<rect width="100%" height="100%" fill="white"/>` + "\n")
	svg.WriteString(`<text x="10" y="24" font-size="15">millpond's throughput as a multiple of its peer's. The black tick is the target.</text>` + "\n")
	for _, grid := range []float64{1, 3, 10, 100, 1000} {
		fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="#ccc"/><text x="%.1[1]f" y="%[4]d" text-anchor="middle">%g×</text>`+"\n", x(grid), top-5, bottom, bottom+16, grid)
	}
	for i, b := range bars {
		y, colour, decimals := top+row*i, "#2b7a9b", min(max(2-int(math.Log10(b.ratio)), 0), 2)
		if b.ratio < b.target {
			colour = "#d98c2b"
		}
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+12, html.EscapeString(b.label))
		fmt.Fprintf(&svg, `<rect x="%d" y="%d" width="%.1f" height="14" fill="%s"/>`, left, y+1, x(b.ratio)-left, colour)
		fmt.Fprintf(&svg, `<path d="M%.1f %dv18" stroke="black" stroke-width="2"/>`, x(b.target), y-1)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%.*f×</text>`+"\n", x(max(b.ratio, b.target))+6, y+12, decimals, b.ratio)
	}
	svg.WriteString("</svg>\n")
	return svg.Bytes()
}
