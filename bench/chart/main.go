// Command chart turns the file that the benchmarks write with -ratios, on its
// standard input, into an SVG.
package main

import (
	"encoding/json"
	"fmt"
	"html"
	"log"
	"math"
	"os"

	"github.com/millpond-go/millpond/bench/internal/measure"
)

// The layout, in pixels. The scale is logarithmic, from lowest to highest.
const (
	width, left, top, row = 900, 380, 50, 20
	perDoubling           = 65
	lowest, highest       = 0.25, 32
)

func main() {
	var ratios []measure.Ratio
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var r measure.Ratio
		if err := input.Decode(&r); err != nil {
			log.Fatal(err)
		}
		ratios = append(ratios, r)
	}
	draw(ratios)
}

func x(times float64) float64 {
	return left + perDoubling*math.Log2(min(max(times, lowest), highest)/lowest)
}

// draw starts each bar at 1, so that it points left where the peer is faster.
func draw(ratios []measure.Ratio) {
	bottom := top + row*len(ratios)
	fmt.Printf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">`+"\n", width, bottom+30)
	fmt.Println(`<rect width="100%" height="100%" fill="white"/>`)
	fmt.Println(`<text x="10" y="24" font-size="15">millpond's throughput as a multiple of each peer's, at 256 B</text>`)
	for times := lowest; times <= highest; times *= 2 {
		fmt.Printf(`<path d="M%.1f %dV%d" stroke="#ccc"/>`, x(times), top-5, bottom)
		fmt.Printf(`<text x="%.1f" y="%d" text-anchor="middle">%g×</text>`+"\n", x(times), bottom+16, times)
	}
	for i, r := range ratios {
		y := top + row*i
		from, to := x(min(r.Times, 1)), x(max(r.Times, 1))
		colour := "#2b7a9b"
		if r.Times < 1 {
			colour = "#d98c2b"
		}
		decimals := 1
		if r.Times < 2 {
			decimals = 2
		}
		fmt.Printf(`<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y+12, html.EscapeString(r.Label))
		fmt.Printf(`<rect x="%.1f" y="%d" width="%.1f" height="14" fill="%s"/>`, from, y+1, to-from, colour)
		fmt.Printf(`<text x="%.1f" y="%d">%.*f×</text>`+"\n", to+6, y+12, decimals, r.Times)
	}
	fmt.Println("</svg>")
}
