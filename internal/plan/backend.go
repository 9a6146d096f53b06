package plan

import (
	"math"
	"time"
)

// Backend is a way of waiting in the broker. Every backend ends in a lane.
type Backend interface {
	// Limit is the longest wait, and how to say it.
	Limit() (time.Duration, string)

	route(p *Planner, wait, slack time.Duration, lane *Lane, urgent bool) Route
	// sharedHops and laneHops list every hop that route can return.
	sharedHops(urgent bool) []Hop
	laneHops(lane *Lane) []Hop
}

// Ladder waits in one rung for each non-zero digit of the delay.
type Ladder struct{}

// Limit implements Backend.
func (Ladder) Limit() (time.Duration, string) { return MaxDelay, "3650 days (10 years)" }

// The longest hop comes first, so a bulk import spreads its short hops over
// time, and the rung that a message sits in tells roughly how long is left.
func (Ladder) route(p *Planner, wait, slack time.Duration, lane *Lane, urgent bool) Route {
	route := Route{Exchange: p.entry, Total: round(wait, slack)}
	from, rest := Start, route.Total
	for level := Start + 1; level < levelCount; level++ {
		if unit := levels[level].unit; rest >= unit {
			route.add(Hop{From: from, Rung: Rung{Level: level, Digit: uint8(rest / unit), Urgent: urgent}})
			from, rest = level, rest%unit
		}
	}
	route.add(Hop{From: from, Lane: lane})
	return route
}

func (Ladder) sharedHops(urgent bool) []Hop {
	rungs := Rungs(false)
	if urgent {
		rungs = AllRungs()
	}
	var hops []Hop
	for _, rung := range rungs {
		for from := range rung.Level {
			hops = append(hops, Hop{From: from, Rung: rung})
		}
	}
	return hops
}

func (Ladder) laneHops(lane *Lane) []Hop {
	var hops []Hop
	for from := range levelCount {
		hops = append(hops, Hop{From: from, Lane: lane})
	}
	return hops
}

// Plugin waits in an exchange of the delayed-message plugin.
type Plugin struct{}

// Limit implements Backend. The plugin delivers at once above 2^32-1 ms.
func (Plugin) Limit() (time.Duration, string) {
	return (math.MaxUint32 - 1) * time.Millisecond, "49.7 days of the delayed-message plugin; without WithPlugin it is 10 years"
}

// XDelay is the plugin's header for a wait. The plugin cuts the time of day to
// whole milliseconds, hence one more.
func XDelay(wait time.Duration) int64 { return ceil(wait, time.Millisecond).Milliseconds() + 1 }

func (Plugin) route(p *Planner, wait, _ time.Duration, lane *Lane, _ bool) Route {
	route := Route{Exchange: p.delayed, Total: ceil(wait, time.Millisecond), XDelay: XDelay(wait)}
	route.add(Hop{Lane: lane, Plugin: true})
	return route
}

func (Plugin) sharedHops(bool) []Hop { return nil }

func (Plugin) laneHops(lane *Lane) []Hop { return []Hop{{Lane: lane, Plugin: true}} }
