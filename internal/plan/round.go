package plan

import "time"

// DefaultMaxRounding is the most by which a delay is rounded up by default.
const DefaultMaxRounding = time.Second

// allowance is how much later than wait a route may end.
func allowance(wait, maxRounding time.Duration) time.Duration {
	return min(max(wait/100, Step), maxRounding)
}

// round returns the time in [wait, wait+slack] with the fewest hops, and of
// those the soonest. Any later time shares its leading digits with wait and
// then has a higher one, so rounding up at each level yields every candidate.
func round(wait, slack time.Duration) time.Duration {
	best := ceil(wait, Step)
	fewest := hops(best)
	for level := levelCount - 2; level > Start; level-- {
		candidate := ceil(wait, levels[level].unit)
		if candidate-wait > slack {
			break
		}
		if n := hops(candidate); n < fewest {
			best = candidate
			fewest = n
		}
	}
	return best
}

// hops counts the rungs of a route, which are the non-zero digits of its delay.
func hops(total time.Duration) (n int) {
	for _, level := range levels[1:] {
		if total >= level.unit {
			n++
			total %= level.unit
		}
	}
	return n
}

func ceil(d, unit time.Duration) time.Duration { return (d + unit - 1).Truncate(unit) }

// WholeMilliseconds rounds a duration up to the broker's precision.
func WholeMilliseconds(d time.Duration) time.Duration { return ceil(d, time.Millisecond) }

// Jitter picks a wait in [low, high] whose route is cheap: a multiple of the
// longest level that still leaves this many choices. pick(n) returns a
// number in [0, n).
func Jitter(low, high time.Duration, choices int64, pick func(n int64) int64) time.Duration {
	for _, level := range levels[1:] {
		first := ceil(low, level.unit)
		if first > high {
			continue
		}
		if n := int64((high-first)/level.unit) + 1; n >= choices || level.unit == Step {
			return first + time.Duration(pick(n))*level.unit
		}
	}
	return high
}
