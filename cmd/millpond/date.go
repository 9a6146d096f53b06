package main

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

var (
	unixTime = regexp.MustCompile(`^(\d{10}|\d{13})$`)
	// clockAndZone finds a time of day, a zone's name and an offset. Go prints the name after the offset.
	clockAndZone = regexp.MustCompile(`(?:^|[ T])(\d\d?(?::\d\d){1,2}(?:\.\d+)?(?: ?[AP]M)?|\d\d? ?[AP]M) ?(Z|[A-Z]{2,5}\b)?(?:([+-][\d:]+)(?: [A-Z]+$)?)?`)

	errNoDate = errors.New(`is not a date that exists, in a form such as "2030-01-31 09:00", "31 Jan 2030 9am" or RFC 3339`)
)

// parseTime reads a date and a time of day, in now's zone unless it has an
// offset. It refuses whatever has two meanings.
func parseTime(text string, now time.Time) (time.Time, error) {
	t, err := readTime(strings.ToUpper(strings.Join(strings.Fields(text), " ")), now)
	if err != nil {
		return time.Time{}, fmt.Errorf("%q %w", text, err)
	}
	return t, nil
}

func readTime(text string, now time.Time) (time.Time, error) {
	if unixTime.MatchString(text) {
		ms, err := strconv.ParseInt((text + "000")[:13], 10, 64)
		return time.UnixMilli(ms), err
	}
	if compact, err := time.Parse("20060102T150405Z0700", text); err == nil {
		return compact, nil
	}
	text = strings.NewReplacer("TODAY", now.Format(time.DateOnly), "TOMORROW", now.AddDate(0, 0, 1).Format(time.DateOnly)).Replace(text)
	found := clockAndZone.FindStringSubmatch(text)
	if found == nil {
		found = []string{"", "0:00", "", ""}
	}
	clock := readings(strings.ReplaceAll(found[1], " ", ""), "15:04", "15:04:05", "3:04PM", "3:04:05PM", "3PM")
	zone, err := readZone(found[2], found[3], now.Location())
	if err != nil || len(clock) == 0 || text == "" {
		return time.Time{}, cmp.Or(err, errNoDate)
	}
	if rest := strings.Replace(text, found[0], " ", 1); rest != " " {
		date, err := readDate(rest)
		if err != nil {
			return time.Time{}, err
		}
		return onClock(date, clock[0], zone)
	}
	// A time of day alone is the next such time.
	if today, err := onClock(now.In(zone), clock[0], zone); today.After(now) {
		return today, err
	}
	return onClock(now.In(zone).AddDate(0, 0, 1), clock[0], zone)
}

func readZone(name, offset string, local *time.Location) (*time.Location, error) {
	if name+offset == "" {
		return local, nil
	}
	if !slices.Contains([]string{"", "Z", "UTC", "GMT"}, name) {
		return nil, fmt.Errorf("is ambiguous: a zone's name such as %s can mean several offsets; write UTC, or an offset such as -05:00", name)
	}
	found := readings(cmp.Or(offset, "Z"), "Z07:00", "Z0700", "Z07")
	if len(found) == 0 {
		return nil, errNoDate
	}
	_, seconds := found[0].Zone()
	return time.FixedZone("", seconds), nil
}

func readDate(text string) (time.Time, error) {
	var weekday string
	var words []string
	for word := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(" ,./-", r) }) {
		switch {
		case unicode.IsDigit(rune(word[0])):
			words = append(words, strings.TrimRight(word, "STNDRH")) // 1st, 2nd, 3rd, 4th
		case len(word) >= 3 && len(readings(word[:3], "Mon")) > 0:
			weekday = word[:3]
		case word == "SEPT":
			words = append(words, "SEP")
		case word != "AT":
			words = append(words, word)
		}
	}
	text = strings.Join(words, " ")
	dates := readings(text, "2 1 2006", "1 2 2006", "2006 1 2", "20060102", "2 Jan 2006", "2 January 2006", "Jan 2 2006", "January 2 2006")
	switch {
	case len(dates) == 0 && len(readings(text, "2 1 06", "1 2 06")) > 0:
		return time.Time{}, errors.New("is ambiguous: its year has two digits; write it like 2030-01-31 09:00")
	case len(dates) == 0:
		return time.Time{}, errNoDate
	case len(dates) > 1:
		return time.Time{}, fmt.Errorf("is ambiguous: the day and the month could be either way round; write %s or %s",
			dates[0].Format(time.DateOnly), dates[1].Format(time.DateOnly))
	case weekday != "" && !strings.EqualFold(weekday, dates[0].Format("Mon")):
		return time.Time{}, fmt.Errorf("names the wrong weekday: that date is a %s", dates[0].Weekday())
	}
	return dates[0], nil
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

// onClock returns the instant at which a zone's clocks show that date and
// time, and an error too unless they do so exactly once.
func onClock(date, clock time.Time, zone *time.Location) (time.Time, error) {
	t := time.Date(date.Year(), date.Month(), date.Day(), clock.Hour(), clock.Minute(), clock.Second(), clock.Nanosecond(), zone)
	shown := 0
	for near := t.Add(-2 * time.Hour); near.Before(t.Add(3 * time.Hour)); near = near.Add(30 * time.Minute) {
		if near.Format("15:04") == clock.Format("15:04") {
			shown++
		}
	}
	if shown != 1 {
		return t, fmt.Errorf("is ambiguous: the clocks change then, and show it %d times; add an offset such as +01:00", shown)
	}
	return t, nil
}
