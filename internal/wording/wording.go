// Package wording is the text for people that the command and the dashboard
// share: findings and their cures, durations, and users' text made safe. It decides nothing.
package wording

import (
	"fmt"
	"strings"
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

// Brief shortens the first line of a reason to about most characters. It cuts
// the middle, since a Go error has its cause at the end.
func Brief(reason string, most int) string {
	const cut = "..."
	first, rest, _ := strings.Cut(strings.TrimSpace(reason), "\n")
	if runes := []rune(first); len(runes) > most {
		head := most / 3
		return string(runes[:head]) + cut + string(runes[len(runes)-(most-head):])
	}
	if rest != "" {
		return first + cut
	}
	return first
}
