package wording

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	// durationPart is a number and its unit, and what joins them to the next.
	durationPart = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)[\s\pZ]*(\pL+)(?:,?[\s\pZ]+(?:and )?)?`)
	// units has each spelling in lower case and in the singular.
	units = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond, "millisecond": time.Millisecond,
		"s": time.Second, "sec": time.Second, "second": time.Second,
		"m": time.Minute, "min": time.Minute, "minute": time.Minute,
		"h": time.Hour, "hr": time.Hour, "hour": time.Hour,
		"d": day, "day": day, "w": 7 * day, "week": 7 * day,
	}
)

// ParseDuration reads Go's durations, days and weeks, and units in words: "1h30m", "7d", "10 minutes".
func ParseDuration(text string) (time.Duration, error) {
	text = strings.TrimSpace(text)
	if text == "0" {
		return 0, nil
	}
	if strings.HasPrefix(text, "-") {
		return 0, fmt.Errorf("%q is negative", text)
	}
	var total time.Duration
	for rest := text; ; {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil || unitOf(part[2]) == 0 {
			return 0, fmt.Errorf("%q is not a duration such as 90s, 1h30m or 10 minutes; the units are ms, s, m, h, d and w", text)
		}
		length, fits := multiply(part[1], unitOf(part[2]))
		if !fits || length > math.MaxInt64-total {
			return 0, fmt.Errorf("%q is too long", text)
		}
		total += length
		rest = rest[len(part[0]):]
		if rest == "" {
			return total, nil
		}
	}
}

// unitOf returns 0 for what is no unit. That includes "M", which could mean months.
func unitOf(word string) time.Duration {
	if word == "M" {
		return 0
	}
	word = strings.ToLower(word)
	if len(word) > len("ms") {
		word = strings.TrimSuffix(word, "s")
	}
	return units[word]
}

// multiply takes a decimal number as text, so that no digit is rounded away.
func multiply(number string, unit time.Duration) (product time.Duration, fits bool) {
	exact, _ := new(big.Rat).SetString(number) // durationPart has matched it.
	exact.Mul(exact, big.NewRat(int64(unit), 1))
	whole := new(big.Int).Quo(exact.Num(), exact.Denom())
	return time.Duration(whole.Int64()), whole.IsInt64()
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

// Relative is "in 12 min" for a time that far ahead, or "12 min ago".
func Relative(ahead time.Duration) string {
	span := ahead.Abs()
	var amount string
	switch in := func(unit time.Duration) int { return int(span.Round(unit) / unit) }; {
	case span < time.Second:
		return "now"
	case in(time.Second) < 60:
		amount = fmt.Sprintf("%d s", in(time.Second))
	case in(time.Minute) < 120:
		amount = fmt.Sprintf("%d min", in(time.Minute))
	case in(time.Hour) < 48:
		amount = fmt.Sprintf("%d h", in(time.Hour))
	default:
		amount = Counted(in(day), "day")
	}
	if ahead < 0 {
		return amount + " ago"
	}
	return "in " + amount
}
