package faults

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// line is a key that lasts until its work is done. Each of its messages was
// published after the call for the one before had returned.
type line struct {
	turns
	// ids are the messages whose calls succeeded, in order. A line ends at a call that fails.
	ids []int
}

// span is a message's time out, by the handlers' own clocks.
type span struct {
	id int
	// began and lastBegan are the starts of its first try and its last, duplicates included.
	began, lastBegan time.Time
	// settled is the end of the first try that needed no retry. The ack came later.
	settled time.Time
}

// spanOf returns false for a message that no handler has seen.
func spanOf(e *entry) (s span, seen bool) {
	s.id = e.ID
	for _, t := range e.tries {
		if s.began.IsZero() || t.At.Before(s.began) {
			s.began = t.At
		}
		if t.At.After(s.lastBegan) {
			s.lastBegan = t.At
		}
		end := t.At.Add(e.Work)
		if t.Attempt == e.lastTry() && (s.settled.IsZero() || end.Before(s.settled)) {
			s.settled = end
		}
	}
	return s, len(e.tries) > 0
}

// broken lists the promises that the line's messages did not keep. The spans are in the order of publishing.
func (l *line) broken(spans []span) (faults []string) {
	report := func(s span, format string, args ...any) {
		faults = append(faults, fmt.Sprintf("%s: message %d, begun %s, ", l.Key, s.id, s.began.Format(time.StampMilli))+fmt.Sprintf(format, args...))
	}
	inFlight := max(l.InFlight, 1)
	for i, this := range spans {
		earlier := spans[:i]
		out := 0
		for _, other := range earlier {
			if other.settled.IsZero() || other.settled.After(this.began) {
				out++
			}
		}
		if out >= inFlight {
			report(this, "began while %d before it were not settled", out)
		}
		if inFlight == 1 && i > 0 && earlier[i-1].lastBegan.After(this.began) {
			report(earlier[i-1], "ran again after its successor had begun")
		}
	}
	if l.PerSecond == 0 {
		return faults
	}
	byStart := slices.SortedFunc(slices.Values(spans), func(a, b span) int { return a.began.Compare(b.began) })
	for i, this := range byStart {
		// Those that are out can wait in the queue and then start together, and so can a successor's first.
		within := i - 2*inFlight - int(l.PerSecond)
		if within >= 0 && this.began.Sub(byStart[within].began) < time.Second {
			report(this, "is one of %d in a second", i-within+1)
		}
	}
	return faults
}

func (l *ledger) newLine(rule turns) *line {
	added := &line{turns: rule}
	l.locked(func() { l.lines = append(l.lines, added) })
	return added
}

// auditLines returns how many messages of lines ran, and the promises that they broke.
func (l *ledger) auditLines() (ran int, faults []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, line := range l.lines {
		var spans []span
		for _, id := range line.ids {
			if s, seen := spanOf(l.entries[id]); seen {
				spans = append(spans, s)
			}
		}
		ran += len(spans)
		faults = append(faults, line.broken(spans)...)
	}
	return ran, faults
}

func TestTheAuditCatchesEveryBreachOfOrderAndLimits(t *testing.T) {
	ran := func(began, lastBegan, settled int64) span {
		return span{began: time.UnixMilli(began), lastBegan: time.UnixMilli(lastBegan), settled: time.UnixMilli(settled)}
	}
	rush := func(gap int64) (spans []span) {
		for i := range int64(8) {
			spans = append(spans, ran(i*gap, i*gap, i*gap+1))
		}
		return spans
	}
	for name, test := range map[string]struct {
		turns turns
		spans []span
		want  string
	}{
		"in turn":             {turns{}, []span{ran(0, 0, 10), ran(10, 10, 20)}, ""},
		"retried in turn":     {turns{}, []span{ran(0, 50, 60), ran(70, 70, 80)}, ""},
		"overlapping":         {turns{}, []span{ran(0, 0, 10), ran(5, 5, 20)}, "not settled"},
		"out of order":        {turns{InFlight: 2}, []span{ran(30, 30, 40), ran(31, 31, 40), ran(0, 0, 10)}, "not settled"},
		"a late duplicate":    {turns{}, []span{ran(0, 25, 10), ran(20, 20, 30)}, "ran again"},
		"two at once":         {turns{InFlight: 2}, []span{ran(0, 0, 10), ran(1, 1, 20), ran(10, 10, 20)}, ""},
		"three at once":       {turns{InFlight: 2}, []span{ran(0, 0, 10), ran(1, 1, 20), ran(9, 9, 20)}, "not settled"},
		"at the rate":         {turns{InFlight: 1, PerSecond: 5}, rush(200), ""},
		"well above the rate": {turns{InFlight: 1, PerSecond: 5}, rush(100), "in a second"},
	} {
		broken := (&line{turns: test.turns}).broken(test.spans)
		if test.want == "" {
			assert.Empty(t, broken, name)
		} else if assert.Len(t, broken, 1, name) {
			assert.Contains(t, broken[0], test.want, name)
		}
	}
}
