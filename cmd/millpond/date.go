package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	// Dates are rewritten first, so these have no commas, weekdays or ordinals.
	dateLayouts = []string{
		"2/1/2006", "2.1.2006", "2-1-2006", "1/2/2006", "1.2.2006", "1-2-2006",
		"2006-1-2", "2006/1/2", "2006.1.2", "20060102",
		"2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2 2006", "January 2 2006",
	}
	clockLayouts = []string{"", " 15:04", " 15:04:05", " 150405", " 3:04PM", " 3:04:05PM", " 3PM"}
	zoneLayouts  = []string{"", "Z07:00", "Z0700", "Z07"}

	unixTime  = regexp.MustCompile(`^(\d{10}|\d{13})$`)
	weekday   = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? `)
	shortYear = regexp.MustCompile(`^\d\d?[/.-]\d\d?[/.-]\d\d( |$)`)
	zoneName  = regexp.MustCompile(`:\d\d(?:[AP]M)? ([A-Z]{2,5})\b|\d[AP]M ([A-Z]{2,5})\b`)
	rewrites  = []struct {
		from *regexp.Regexp
		to   string
	}{
		{regexp.MustCompile(`(\d)T(\d)`), "$1 $2"},
		{regexp.MustCompile(`(\d)(ST|ND|RD|TH)\b`), "$1"},
		{regexp.MustCompile(`,? AT |, `), " "},
		{regexp.MustCompile(`\bSEPT\b`), "SEP"},
		{regexp.MustCompile(` ([AP]M)\b`), "$1"},
		// The output of date(1) has the year last.
		{regexp.MustCompile(`^([A-Z]+ \d+) (\d+:.*) (\d{4})$`), "$1 $3 $2"},
		// Go prints an offset and then its name.
		{regexp.MustCompile(`( [+-]\d{4}) [A-Z]+$`), "$1"},
		{regexp.MustCompile(` ?(UTC|GMT|Z)$`), "Z"},
		{regexp.MustCompile(` (?:UTC|GMT)?([+-][\d:]+)$`), "$1"},
	}
)

// parseTime reads a date and a time of day, in now's zone unless it has an
// offset. It refuses whatever has two meanings.
func parseTime(text string, now time.Time) (time.Time, error) {
	tidy := strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if unixTime.MatchString(tidy) {
		ms, err := strconv.ParseInt((tidy + "000")[:13], 10, 64)
		return time.UnixMilli(ms), err
	}
	named := weekday.FindStringSubmatch(tidy)
	tidy = weekday.ReplaceAllString(tidy, "")
	tidy = strings.NewReplacer("TODAY", now.Format(time.DateOnly), "TOMORROW", now.AddDate(0, 0, 1).Format(time.DateOnly)).Replace(tidy)
	for _, rewrite := range rewrites {
		tidy = rewrite.from.ReplaceAllString(tidy, rewrite.to)
	}

	found, err := readings(tidy, now.Location())
	if len(found) == 0 && err == nil && named == nil && strings.ContainsAny(tidy, ":M") {
		// A time of day alone is the next such time.
		for days := 0; days < 4 && err == nil && (len(found) == 0 || !found[0].After(now)); days++ {
			found, err = readings(now.UTC().AddDate(0, 0, days-1).Format(time.DateOnly)+" "+tidy, now.Location())
		}
	}
	const example = "2030-01-31 09:00"
	switch zone := zoneName.FindStringSubmatch(tidy); {
	case err != nil:
		return time.Time{}, fmt.Errorf("%q %w; add an offset such as +01:00", text, err)
	case len(found) > 1:
		return time.Time{}, fmt.Errorf("%q is ambiguous: the day and the month could be either way round; write %s or %s",
			text, found[0].Format(time.DateOnly), found[1].Format(time.DateOnly))
	case len(found) == 1 && named != nil && !strings.EqualFold(named[1], found[0].Format("Mon")):
		return time.Time{}, fmt.Errorf("%q names the wrong weekday: that date is a %s", text, found[0].Weekday())
	case len(found) == 1:
		return found[0], nil
	case shortYear.MatchString(tidy):
		return time.Time{}, fmt.Errorf("%q is ambiguous: its year has two digits; write it like %s", text, example)
	case zone != nil:
		return time.Time{}, fmt.Errorf("%q is ambiguous: a zone's name such as %s can mean several offsets; write UTC, or an offset such as -05:00",
			text, zone[1]+zone[2])
	}
	return time.Time{}, fmt.Errorf("%q is not a date that exists, in a form such as %q, \"31 Jan 2030 9am\" or RFC 3339", text, example)
}

// readings lists the different instants that a tidy text can mean.
func readings(tidy string, zone *time.Location) (found []time.Time, err error) {
	for _, date := range dateLayouts {
		for _, clock := range clockLayouts {
			for _, offset := range zoneLayouts {
				t, parseErr := time.Parse(date+clock+offset, tidy)
				if parseErr != nil {
					continue
				}
				if offset == "" {
					if t, err = onClock(t, zone); err != nil {
						return nil, err
					}
				}
				if !slices.ContainsFunc(found, t.Equal) {
					found = append(found, t)
				}
			}
		}
	}
	return found, nil
}

// onClock returns the one instant at which a zone's clocks show wall.
func onClock(wall time.Time, zone *time.Location) (time.Time, error) {
	var instants []time.Time
	for _, near := range []time.Time{wall.Add(-day), wall.Add(day)} {
		_, offset := near.In(zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, actual := t.Zone(); actual == offset && !slices.ContainsFunc(instants, t.Equal) {
			instants = append(instants, t)
		}
	}
	if len(instants) != 1 {
		return time.Time{}, fmt.Errorf("is ambiguous: the clocks change then, and show it %d times", len(instants))
	}
	return instants[0], nil
}
