package rule

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Cron has many dialects, and the library accepts lines that their authors meant
// differently. This file checks a line once, when it is published. It refuses what
// has two readings, and rewrites only what the library would refuse, into a line
// that every release reads alike.

// The positions of a line's fields, counting the optional seconds.
const (
	secondField = iota
	minuteField
	hourField
	dayField
	monthField
	weekdayField
	fieldCount
)

// fieldRanges has each field's name, its lowest value and how many values it has.
var fieldRanges = [fieldCount]struct {
	name         string
	lowest, size int
}{
	{"second", 0, 60}, {"minute", 0, 60}, {"hour", 0, 24}, {"day", 1, 31}, {"month", 1, 12}, {"weekday", 0, 7},
}

var weekdayNames = []string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}

// checkDialect takes a line from [tidy], and returns the line to store. Its error
// continues a sentence whose subject is the line. Plain mistakes are left to the parser.
func checkDialect(line string) (string, error) {
	if strings.HasPrefix(line, "@") || strings.Contains(line, "tz=") || len(line) > maxLine {
		return line, nil
	}
	if strings.Contains(line, ", ") || strings.Contains(line, " ,") {
		return "", errors.New(`has a space beside a comma, which starts a new field: write a list as in "1,3"`)
	}
	typed := strings.Fields(line)
	if err := checkYear(typed); err != nil {
		return "", err
	}
	hasSeconds := len(typed) == fieldCount
	fields := typed
	if !hasSeconds {
		fields = slices.Concat([]string{"0"}, typed)
	}
	if len(fields) != fieldCount {
		return line, nil
	}
	if hasSeconds && fields[dayField] == "?" && hasAmbiguousWeekday(fields[weekdayField]) {
		return "", errors.New(`numbers its weekday, and 1 is Sunday in Quartz but Monday in crontab: write its name, as in "MON" or "FRI#3"`)
	}
	if err := checkDayAndWeekday(fields[dayField], fields[weekdayField]); err != nil {
		return "", err
	}
	for position, field := range fields {
		terms := strings.Split(field, ",")
		for i, term := range terms {
			var err error
			terms[i], err = checkTerm(position, term)
			if err != nil {
				return "", err
			}
		}
		fields[position] = strings.Join(terms, ",")
	}
	return strings.Join(fields[fieldCount-len(typed):], " "), nil
}

// checkYear refuses the dialects that end in a year. AWS's has six fields, as a line
// with seconds does, but its "?" then falls on our hour or month.
func checkYear(fields []string) error {
	switch {
	case len(fields) == fieldCount && (fields[hourField] == "?" || fields[monthField] == "?"):
		return errors.New(`is in AWS's dialect, which ends in a year, while six fields here start with seconds: ` +
			`leave the year out and write weekdays by name, as in "0 12 * * MON"`)
	case len(fields) == fieldCount+1 && slices.Contains(fields, "?"):
		return errors.New("is in Quartz's dialect and ends in a year: leave the year out, and write weekdays by name")
	}
	return nil
}

// hasAmbiguousWeekday tells whether the field has a number that Quartz would read as the day before.
func hasAmbiguousWeekday(field string) bool {
	for term := range strings.SplitSeq(field, ",") {
		days, _, _ := strings.Cut(term, "/")
		days, _, _ = strings.Cut(days, "#")
		// Quartz has no day 0.
		if strings.ContainsAny(days, "1234567") && !strings.HasPrefix(days, "0") {
			return true
		}
	}
	return false
}

// checkDayAndWeekday refuses a pair that crontab and the library combine differently.
// Each wants both fields to match if one is a wildcard, and otherwise either. But crontab
// looks only at a field's first character, and the library for a "*" with no step.
func checkDayAndWeekday(day, weekday string) error {
	bothInCrontab := strings.HasPrefix(day, "*") || strings.HasPrefix(weekday, "*")
	bothHere := slices.ContainsFunc(strings.Split(day+","+weekday, ","), func(term string) bool {
		return term == "*" || term == "*/1" || term == "?"
	})
	switch {
	case bothInCrontab && !bothHere:
		return fmt.Errorf(`has two readings: days that match both %q and %q, as in crontab, or days that match either. `+
			`For either, write the day as %q and the weekday as %q. `+
			`For both, write the day as "*" and let the handler skip the other dates, or name the week, as in "MON#1"`,
			day, weekday, strings.ReplaceAll(day, "*", "1-31"), strings.ReplaceAll(weekday, "*", "0-7"))
	case !bothInCrontab && strings.Contains(day+weekday, "*") && bothHere && day != "?" && weekday != "?":
		return errors.New(`has "*" inside a list of days, which has two readings: write "*" alone, or leave it out`)
	}
	return nil
}

// checkTerm checks one member of a field's list, such as "5", "1-5" or "*/15".
func checkTerm(position int, term string) (string, error) {
	field := fieldRanges[position]
	values, stepText, _ := strings.Cut(term, "/")
	first, last, isRange := strings.Cut(values, "-")
	switch {
	case term == "":
		return "", fmt.Errorf("has a comma too many in its %s", field.name)
	case first == "?" && (term != "?" || position != dayField && position != weekdayField):
		return "", fmt.Errorf(`has %q as its %s, and "?" only stands for a whole day or weekday: write "*"`, term, field.name)
	case first == "*" && isRange:
		return "", fmt.Errorf(`has the range %q in its %s: start it with a number`, values, field.name)
	}
	step, _ := strconv.Atoi(stepText)
	switch {
	case step <= 1 || first == "":
		return term, nil
	case step > field.size:
		return "", fmt.Errorf("has a step of %d, but the %s starts again after %d: for a longer interval use schedule.Every", step, field.name, field.size)
	case position == weekdayField && isRange && weekdayNumber(last) > 0 && weekdayNumber(first) > weekdayNumber(last):
		// The library counts Sunday twice, as 7 and as 0.
		return "", fmt.Errorf(`steps over the end of the week in %q: list the days, as in "SAT,MON"`, term)
	case parses(position, term) || !parses(position, values):
		return term, nil
	case first == "*":
		// The library refuses a step that passes the end of its range, as in "*/60".
		// In crontab that leaves the first value.
		return strconv.Itoa(field.lowest), nil
	}
	return first, nil
}

func weekdayNumber(text string) int {
	if number, err := strconv.Atoi(text); err == nil {
		return number
	}
	return slices.Index(weekdayNames, text)
}

// parses tells whether the library accepts a term in this field.
func parses(position int, term string) bool {
	fields := slices.Repeat([]string{"*"}, fieldCount)
	fields[position] = term
	_, err := parser.Parse(strings.Join(fields, " "))
	return err == nil
}
