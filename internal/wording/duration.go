package wording

import (
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	durationShape = regexp.MustCompile(`^(?:(?:\d+\.?\d*|\.\d+)[a-zµ]+)+$`)
	durationPart  = regexp.MustCompile(`([\d.]+)([a-zµ]+)`)
	hoursIn       = map[string]int64{"d": 24, "w": 7 * 24}
)

// ParseDuration reads Go's durations, and days and weeks too.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if text == "0" {
		return 0, nil
	}
	invalid := fmt.Errorf("%q is not a duration such as 90s, 1h30m or 7d; the units are ms, s, m, h, d and w", text)
	if strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("%q is negative", text)
	}
	if !durationShape.MatchString(text) {
		return 0, invalid
	}
	var total time.Duration
	for _, part := range durationPart.FindAllStringSubmatch(text, -1) {
		unit := part[2]
		scale := int64(1)
		if hours, long := hoursIn[unit]; long {
			unit = "h"
			scale = hours
		}
		d, err := time.ParseDuration(part[1] + unit)
		if err != nil {
			return 0, invalid
		}
		if int64(d) > int64(math.MaxInt64-total)/scale {
			return 0, fmt.Errorf("%q is too long", text)
		}
		total += time.Duration(int64(d) * scale)
	}
	return total, nil
}

// FormatDuration writes what ParseDuration reads, with no part that is zero.
func FormatDuration(d time.Duration) string {
	var b strings.Builder
	for _, unit := range []struct {
		size time.Duration
		name string
	}{{day, "d"}, {time.Hour, "h"}, {time.Minute, "m"}} {
		if d >= unit.size {
			fmt.Fprintf(&b, "%d%s", d/unit.size, unit.name)
			d %= unit.size
		}
	}
	if d > 0 || b.Len() == 0 {
		b.WriteString(d.String())
	}
	return b.String()
}

// FromNow is such as "in 12m" or "3s ago".
func FromNow(t time.Time) string {
	left := time.Until(t).Round(time.Second)
	if left.Abs() >= time.Hour {
		left = left.Round(time.Minute)
	}
	if left < 0 {
		return FormatDuration(-left) + " ago"
	}
	return "in " + FormatDuration(left)
}
