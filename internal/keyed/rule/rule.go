// Package rule is what a message says about its key: how that is written in
// metadata and on the wire, and when a recurring message ticks.
//
// A recurring rule is stored as text, and dispatchers of several releases read it
// for years. So there are two parsers. [ParseSeries] reads stored texts, and never
// changes what one means. [ParsePublished] reads what users write. It may become
// stricter, and gives only texts that every release's ParseSeries reads alike.
package rule

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/millpond-go/millpond/internal/plan"
)

// The texts of the rules that take no argument.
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

// Repeats tells whether the rule is that of a schedule.
func (r Rule) Repeats() bool {
	text := CutUntilDone(r.Text)
	return text != Latest && text != First && text != Cancel && !Queues(text)
}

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

// CheckCancellation refuses a cancellation that has a delay. It would act at once,
// and not at the end date that its sender had in mind.
func CheckCancellation(key string, delay time.Duration) error {
	if delay > 0 {
		return fmt.Errorf("%w: the cancellation of key %s has a delay, but a cancellation acts at once: publish it with none, when it is time",
			ErrInvalid, plan.Quote(key))
	}
	return CheckKey(key)
}

// Series is when a recurring message ticks.
type Series interface {
	// String is the rule's text. Two ways of typing one rule give the same.
	String() string
	// First is the first tick of a series that is published at now, with a delay that ends
	// at start. That is zero if it has none, and may be past. First ignores the series' end.
	First(now, start time.Time) time.Time
	// Next is the first tick later than after, of a series that has a tick at
	// beat. It is zero if there is none.
	Next(beat, after time.Time) time.Time
}

// Every is the text of a rule that repeats at an interval.
func Every(interval time.Duration) string { return "every " + interval.String() }

// ParsePublished reads a recurring rule as a user wrote it, and refuses one that
// could be meant in two ways. The series' String is the text to store.
func ParsePublished(text string) (Series, error) { return parseEnding(text, parsePublished) }

func parsePublished(text string) (Series, error) {
	rest, isCron := strings.CutPrefix(text, "cron ")
	if !isCron {
		return parseStored(text)
	}
	zone, typed, _ := strings.Cut(rest, " ")
	line, err := checkDialect(tidy(typed))
	if err != nil {
		return nil, refuseLine(tidy(typed), err.Error())
	}
	return parseCron(zone, line)
}

// ParseSeries reads the stored text of a recurring rule. testdata/stored.txt pins its meaning.
func ParseSeries(text string) (Series, error) { return parseEnding(text, parseStored) }

func parseStored(text string) (Series, error) {
	kind, rest, _ := strings.Cut(text, " ")
	switch kind {
	case "every":
		return parseInterval(rest)
	case "cron":
		zone, line, _ := strings.Cut(rest, " ")
		return parseCron(zone, line)
	}
	return nil, fmt.Errorf(`%w: the rule is %s: use "latest", "first", "cancel", "in-order", "limit <in flight> <per second>", "every <duration>" or "cron <zone> <line>"`, ErrInvalid, plan.Quote(text))
}

// Interval is the time between the ticks of an Every rule, and 0 for any other series.
func Interval(series Series) time.Duration {
	if limited, hasEnd := series.(ending); hasEnd {
		series = limited.Series
	}
	every, _ := series.(interval)
	return time.Duration(every)
}

// interval is a Series that ticks a whole number of milliseconds apart.
type interval time.Duration

func parseInterval(text string) (Series, error) {
	every, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil || every < MinInterval || every > plan.MaxDelay {
		return nil, fmt.Errorf("%w: the interval is %s: use a duration from %s to 3650 days", ErrInvalid, plan.Quote(text), MinInterval)
	}
	return interval((every + time.Millisecond - 1).Truncate(time.Millisecond)), nil
}

func (i interval) String() string { return Every(time.Duration(i)) }

func (i interval) First(now, start time.Time) time.Time {
	if start.IsZero() {
		return now.Add(time.Duration(i))
	}
	// A start far in the past only sets the beat.
	return start.Add(max(now.Sub(start), 0).Truncate(time.Duration(i)))
}

func (i interval) Next(beat, after time.Time) time.Time {
	every := time.Duration(i)
	tick := beat.Add(after.Sub(beat).Truncate(every))
	if tick.After(after) {
		return tick // Truncate has rounded up, since after is before the beat.
	}
	return tick.Add(every)
}
