package dashboard

import (
	"fmt"
	"html/template"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/wording"
)

var functions = template.FuncMap{
	"text":     wording.Safe,
	"lines":    wording.SafeLines,
	"number":   number,
	"compact":  compact,
	"counted":  counted,
	"relative": func(t time.Time) string { return wording.Relative(time.Until(t)) },
	"machine":  func(t time.Time) string { return t.UTC().Format(time.RFC3339) },
	"utc":      func(t time.Time) string { return t.UTC().Format("2 Jan 2006, 15:04:05 UTC") },
	"prose":    prose,
	"sentence": sentence,
	"words":    words,
	"rule":     rule,
}

// wordOfName is a word of a routing key or another name, with the marks that follow it.
var wordOfName = regexp.MustCompile(`[^._/:]*[._/:]*`)

// words splits a name where a line may break.
func words(name string) []string { return wordOfName.FindAllString(wording.Safe(name), -1) }

// sentence gives one of our own phrases its capital.
func sentence(text string) string {
	if text == "" || text[0] < 'a' || text[0] > 'z' {
		return text
	}
	return strings.ToUpper(text[:1]) + text[1:]
}

// rule writes "every 1h0m0s" as "every 1h".
func rule(repeats string) string {
	words := append(strings.Split(repeats, " "), "")
	if interval, err := time.ParseDuration(words[1]); err == nil && words[0] == "every" {
		return strings.Replace(repeats, words[1], wording.FormatDuration(interval), 1)
	}
	return repeats
}

// number groups the thousands of a count.
func number(n int) string {
	digits := strconv.Itoa(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// counted is wording.Counted with its thousands grouped.
func counted(n int, noun string) string {
	return number(n) + strings.TrimPrefix(wording.Counted(n, noun), strconv.Itoa(n))
}

// compact is a count in at most four characters.
func compact(n int) string {
	value := float64(n)
	unit := ""
	for _, larger := range []string{"k", "M", "G"} {
		if value >= 999.5 {
			value /= 1000
			unit = larger
		}
	}
	if unit != "" && value < 9.95 {
		return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + unit
	}
	return fmt.Sprintf("%.0f%s", value, unit)
}

// span is a piece of text, and the style to show it in.
type span struct {
	Class, Text string
}

// prose finds the `commands` in a sentence that was written for a terminal.
func prose(text string) []span {
	parts := strings.Split(wording.Safe(text), "`")
	if len(parts)%2 == 0 {
		return []span{{Text: wording.Safe(text)}}
	}
	spans := make([]span, len(parts))
	for i, part := range parts {
		spans[i].Text = part
		if i%2 == 1 {
			spans[i].Class = "code"
		}
	}
	return spans
}
