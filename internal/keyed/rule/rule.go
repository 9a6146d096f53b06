// Package rule is what a message says about its key: how that is written in
// metadata and on the wire, and when a recurring message ticks.
package rule

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millpond-go/millpond/internal/plan"
)

// The texts of the rules that have no more to say than their name.
const (
	Latest = "latest"
	First  = "first"
	Cancel = "cancel"
)

const (
	// MaxKey is the most bytes in a key.
	MaxKey = 255
	// MinInterval is the least time between two ticks.
	MinInterval = 100 * time.Millisecond
)

// ErrInvalid marks a key or rule that cannot be used.
var ErrInvalid = errors.New("invalid key or rule")

// Rule is a key, and the text of what to do with it.
type Rule struct {
	Key, Text string
}

// String names the rule for people.
func (r Rule) String() string { return plan.Quote(r.Text) + " for key " + plan.Quote(r.Key) }

// CheckKey refuses a key that is not 1 to 255 bytes of UTF-8.
func CheckKey(key string) error {
	switch {
	case key == "":
		return fmt.Errorf("%w: the key is empty: name what the message is about, such as an order's id", ErrInvalid)
	case len(key) > MaxKey:
		return fmt.Errorf("%w: key %s has %d bytes: use at most %d, or a hash of it", ErrInvalid, plan.Quote(key), len(key), MaxKey)
	case !utf8.ValidString(key):
		return fmt.Errorf("%w: key %s is not UTF-8: encode it, in hex for example", ErrInvalid, plan.Quote(key))
	}
	return nil
}

// Series is when a recurring message ticks.
type Series interface {
	// String is the rule's text. Two ways of typing one rule give the same.
	String() string
	// First is the first tick of a series that is published at now with this delay.
	First(now time.Time, delay time.Duration) time.Time
	// Next is the first tick later than after, of a series that has a tick at
	// beat. It is zero if there is none.
	Next(beat, after time.Time) time.Time
}

// Every is the text of a rule that repeats at an interval.
func Every(interval time.Duration) string { return "every " + interval.String() }

// ParseSeries reads the text of a recurring rule.
func ParseSeries(text string) (Series, error) {
	kind, rest, _ := strings.Cut(text, " ")
	switch kind {
	case "every":
		return parseInterval(rest)
	case "cron":
		zone, line, _ := strings.Cut(rest, " ")
		return parseCron(zone, line)
	}
	return nil, fmt.Errorf(`%w: the rule is %s: use "latest", "first", "cancel", "every <duration>" or "cron <zone> <line>"`, ErrInvalid, plan.Quote(text))
}

// interval is a whole number of milliseconds.
type interval time.Duration

func parseInterval(text string) (Series, error) {
	every, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || every < MinInterval || every > plan.MaxDelay {
		return nil, fmt.Errorf("%w: the interval is %s: use a duration from %s to 3650 days", ErrInvalid, plan.Quote(text), MinInterval)
	}
	return interval((every + time.Millisecond - 1).Truncate(time.Millisecond)), nil
}

func (i interval) String() string { return Every(time.Duration(i)) }

func (i interval) First(now time.Time, delay time.Duration) time.Time {
	if delay > 0 {
		return now.Add(delay)
	}
	return now.Add(time.Duration(i))
}

func (i interval) Next(beat, after time.Time) time.Time {
	every := time.Duration(i)
	return beat.Add(after.Sub(beat).Truncate(every)).Add(every)
}
