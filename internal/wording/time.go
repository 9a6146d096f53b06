package wording

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	unixTime = regexp.MustCompile(`^(\d{10}|\d{13})$`)
	// timeParts finds a weekday, a date, a time of day and an offset. Each may be left out.
	timeParts = regexp.MustCompile(`^(?:(MON|TUE|WED|THU|FRI|SAT|SUN)\w*,? )?(.*?)` +
		`(?:(?:^|T|,? AT |,? )(\d\d?:[\d:.]+ ?(?:[AP]M)?|\d\d? ?[AP]M) ?(?:(Z|UTC|GMT)|([+-][\d:]+))?)?$`)
	// dateSeparator takes the ending of "31st" with it.
	dateSeparator = regexp.MustCompile(`(?:(\d)(?:ST|ND|RD|TH))?[ ,./-]+`)
)

// ParseTime reads a date and a time of day, in now's zone unless it has an
// offset. It refuses whatever has two meanings.
func ParseTime(text string, now time.Time) (time.Time, error) {
	tidy := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if unixTime.MatchString(tidy) {
		ms, err := strconv.ParseInt((tidy + "000")[:13], 10, 64)
		return time.UnixMilli(ms), err
	}
	tidy = strings.NewReplacer("TODAY", now.Format(time.DateOnly), "TOMORROW", now.AddDate(0, 0, 1).Format(time.DateOnly)).Replace(tidy)
	parts := timeParts.FindStringSubmatch(tidy)
	dates := readings(dateSeparator.ReplaceAllString(parts[2], "$1 "), "2 1 2006", "1 2 2006", "2006 1 2", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006")
	clocks := readings(strings.ReplaceAll(cmp.Or(parts[3], "0:00"), " ", ""), "15:04", "15:04:05", "3:04PM", "3:04:05PM", "3PM")
	offsets := readings(cmp.Or(parts[5], "Z"), "Z07:00", "Z0700", "Z07")
	switch onlyClock := parts[1]+parts[2] == "" && parts[3] != ""; {
	case len(dates) == 0 && !onlyClock || len(clocks) == 0 || len(offsets) == 0:
		return time.Time{}, fmt.Errorf(`%q is not a date that exists, in a form such as "2030-01-31 09:00", "31 Jan 2030 9am" or RFC 3339; `+
			"a year of two digits is ambiguous, and so is a zone's name such as CST: write UTC or an offset", text)
	case len(dates) > 1:
		return time.Time{}, fmt.Errorf("%q is ambiguous: the day and the month could be either way round; write %s or %s",
			text, dates[0].Format(time.DateOnly), dates[1].Format(time.DateOnly))
	case parts[1] != "" && !strings.EqualFold(parts[1], dates[0].Format("Mon")):
		return time.Time{}, fmt.Errorf("%q names the wrong weekday: that date is a %s", text, dates[0].Weekday())
	case parts[4]+parts[5] != "":
		_, seconds := offsets[0].Zone()
		now = now.In(time.FixedZone("", seconds))
	}
	// A time of day alone is the next such time.
	t, shown := onClock(append(dates, now)[0], clocks[0], now.Location())
	if len(dates) == 0 && !t.After(now) {
		t, shown = onClock(now.AddDate(0, 0, 1), clocks[0], now.Location())
	}
	if shown != 1 {
		return time.Time{}, fmt.Errorf("%q is ambiguous: the clocks change then, and show it %d times; add an offset such as +01:00", text, shown)
	}
	return t, nil
}

// readings lists the different times that text is in any of the layouts.
func readings(text string, layouts ...string) (found []time.Time) {
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil && !slices.ContainsFunc(found, t.Equal) {
			found = append(found, t)
		}
	}
	return found
}

// onClock returns when a zone's clocks show that date and time, and how often they do.
func onClock(date, clock time.Time, zone *time.Location) (t time.Time, shown int) {
	t = time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone)
	for near := t.Add(-2 * time.Hour); near.Before(t.Add(3 * time.Hour)); near = near.Add(30 * time.Minute) {
		if near.Format("15:04") == clock.Format("15:04") {
			shown++
		}
	}
	return t, shown
}
