package main

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/millpond-go/millpond"
)

const (
	progressEvery = 200 * time.Millisecond
	eraseLine     = "\r\x1b[K"
	eraseScreen   = "\x1b[H\x1b[2J"
)

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" }

// progressLine is one line that rewrites itself, on a terminal and nowhere else.
type progressLine struct {
	terminal *os.File
	last     time.Time
	shown    bool
}

func newProgressLine(f *os.File) *progressLine {
	if !isTerminal(f) {
		return &progressLine{}
	}
	return &progressLine{terminal: f, last: time.Now()}
}

func (p *progressLine) show(step millpond.Progress) {
	if p.terminal == nil || time.Since(p.last) < progressEvery {
		return
	}
	p.last = time.Now()
	p.shown = true
	fmt.Fprintf(p.terminal, "%s%s: %d", eraseLine, step.Step, step.Done)
	if step.Total > 0 {
		fmt.Fprintf(p.terminal, " of %d", step.Total)
	}
}

func (p *progressLine) clear() {
	if p.shown {
		p.shown = false
		fmt.Fprint(p.terminal, eraseLine)
	}
}
