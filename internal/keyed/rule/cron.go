package rule

import (
	"fmt"
	"strings"
	"time"

	"github.com/netresearch/go-cron"

	"github.com/millpond-go/millpond/internal/plan"
)

const (
	// searchYears covers the longest gap between two 29ths of February.
	searchYears = 9
	// everyHour is the library's bit set for all 24 hours.
	everyHour = 1<<24 - 1
	// maxLine is the most bytes in a line.
	maxLine = 1000
)

// parser reads stored lines, so its options must not change. A day of the month
// and a day of the week mean either of them.
var parser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Descriptor | cron.Extended | cron.DowOrDom).WithMaxSearchYears(searchYears)

// Cron is the text of a rule that follows a cron line.
func Cron(line string, location *time.Location) string {
	return "cron " + zoneName(location) + " " + line
}

// calendar is a cron line in a time zone. The library matches times on the
// wall clock, and the calendar says what a change of that clock does to them.
type calendar struct {
	text     string
	wall     *cron.SpecSchedule
	location *time.Location
}

// tidy gives the ways of typing one line the same text.
func tidy(line string) string { return strings.ToLower(strings.Join(strings.Fields(line), " ")) }

func refuseLine(line, why string) error {
	return fmt.Errorf("%w: cron line %s %s", ErrInvalid, plan.Quote(line), why)
}

func parseCron(zone, line string) (Series, error) {
	location, err := loadZone(zone)
	if err != nil {
		return nil, err
	}
	line = tidy(line)
	if interval, found := strings.CutPrefix(line, "@every "); found {
		return parseInterval(interval)
	}
	if strings.Contains(line, "tz=") {
		return nil, refuseLine(line, "names a time zone: pass that as the location")
	}
	if len(line) > maxLine {
		return nil, refuseLine(line, fmt.Sprintf("has %d bytes: use at most %d", len(line), maxLine))
	}
	parsed, err := parser.Parse(line)
	if err != nil {
		return nil, refuseLine(line, fmt.Sprintf(`does not parse (%v): write minute, hour, day, month and weekday, as in "0 2 * * *"`, err))
	}
	wall, recurs := parsed.(*cron.SpecSchedule)
	if !recurs || wall.Next(time.Unix(0, 0).UTC()).IsZero() {
		return nil, refuseLine(line, "never fires: check its day against its month")
	}
	wall.Location = time.UTC
	return calendar{text: "cron " + zone + " " + line, wall: wall, location: location}, nil
}

func (c calendar) String() string { return c.text }

func (c calendar) First(now, start time.Time) time.Time {
	if start.After(now) {
		return c.Next(now, start)
	}
	return c.Next(now, now)
}

// Next searches one period of constant UTC offset after another. Within a period
// the library matches the wall clock as if it were UTC, so it never meets a change.
func (c calendar) Next(_, after time.Time) time.Time {
	for within := after; ; {
		start, end := within.In(c.location).ZoneBounds()
		if !end.IsZero() && !end.After(within) {
			end = within.Add(24 * time.Hour) // Go ends a leap year's last period a day too soon.
		}
		offset := c.offsetAt(within)
		if !start.IsZero() && c.wall.Hour&everyHour != everyHour {
			// A time of day runs once, so not in the hour that a clock set back repeats.
			repeatEnds := start.Add(c.offsetAt(start.Add(-time.Second)) - offset)
			if after.Before(repeatEnds) {
				after = repeatEnds.Add(-time.Nanosecond)
			}
		}
		onWall := c.wall.Next(after.UTC().Add(offset))
		if onWall.IsZero() {
			return time.Time{}
		}
		tick := onWall.Add(-offset)
		if end.IsZero() || tick.Before(end) {
			return tick
		}
		if skipped := c.offsetAt(end) - offset; tick.Before(end.Add(skipped)) {
			return end.UTC() // The clock jumps over the tick, which runs just after.
		}
		within = end
		after = end.Add(-time.Nanosecond)
	}
}

func (c calendar) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(c.location).Zone()
	return time.Duration(seconds) * time.Second
}
