package main

import (
	"errors"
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

// parseDuration reads Go's durations, and days and weeks too.
func parseDuration(text string) (time.Duration, error) {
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

// formatDuration writes what parseDuration reads, with no part that is zero.
func formatDuration(d time.Duration) string {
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

// duration is a flag.
type duration time.Duration

func (d *duration) Type() string { return "duration" }

func (d *duration) String() string {
	if *d == 0 {
		return "0"
	}
	return formatDuration(time.Duration(*d))
}

func (d *duration) Set(text string) error {
	parsed, err := parseDuration(text)
	*d = duration(parsed)
	return err
}

// durations is a flag that takes a list, and may be repeated.
type durations []time.Duration

func (d *durations) Type() string   { return "durations" }
func (d *durations) String() string { return strings.Trim(fmt.Sprint([]time.Duration(*d)), "[]") }

func (d *durations) Set(list string) error {
	var errs []error
	for text := range strings.SplitSeq(list, ",") {
		parsed, err := parseDuration(text)
		*d = append(*d, parsed)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
