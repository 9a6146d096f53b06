// Package wording is the text for people that the command and the dashboard
// share: counts, names, durations, and users' text made safe. It does no I/O, and
// decides nothing. Only Safe makes text harmless, so every writer calls it last.
package wording

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/millpond-go/millpond/internal/plan"
)

// Counted is "1 message" or "2 messages".
func Counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}

// Some names the first few items, and counts the rest.
func Some(items []string) string {
	const few = 4
	if len(items) <= few {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:few-1], ", "), len(items)-few+1)
}

// Brief puts a reason on one line of about most characters. Each of its first
// lines gets a share, since errors.Join gives each cause a line. A panic's stack is left out.
func Brief(reason string, most int) string {
	const mostLines, leastShare = 6, 40
	message, _, omitted := strings.Cut(reason, "\ngoroutine ")
	var lines []string
	for line := range strings.Lines(message) {
		line = strings.TrimSpace(line)
		if line != "" {
			lines = append(lines, line)
		}
	}
	if len(lines) > mostLines {
		lines = lines[:mostLines]
		omitted = true
	}
	brief := strings.Join(lines, "; ")
	if utf8.RuneCountInString(brief) > most {
		for i, line := range lines {
			lines[i] = cutMiddle(line, max(most/len(lines), leastShare))
		}
		brief = strings.Join(lines, "; ")
	}
	if omitted {
		return brief + ellipsis
	}
	return brief
}

const ellipsis = "..."

// cutMiddle keeps more of the end, where a Go error has its cause.
func cutMiddle(line string, most int) string {
	runes := []rune(line)
	if len(runes) <= most {
		return line
	}
	head := most / 3
	return string(runes[:head]) + ellipsis + string(runes[len(runes)-(most-head):])
}

// Quoted is Some for names on a broker.
func Quoted(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = plan.Quote(name)
	}
	return Some(quoted)
}

// Destination says where messages go.
func Destination(to plan.Destination) string {
	switch {
	case to.Mode == plan.ToTemporary:
		return "retries of temporary queues"
	case to.IsQueue():
		return "retries of queue " + plan.Quote(to.Key)
	case to.Exchange == "":
		return "queue " + plan.Quote(to.Key)
	case to.Key == "":
		return "exchange " + plan.Quote(to.Exchange)
	}
	return "exchange " + plan.Quote(to.Exchange) + " with key " + plan.Quote(to.Key)
}
