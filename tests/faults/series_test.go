package faults

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// series is all that is known of one recurring rule. Its ID is its index in the ledger.
type series struct {
	recurrence
	topic topic
	ticks []tick
	// ended is when a cancel or another rule was confirmed, if one was.
	ended time.Time
	// doubted is when a call began that failed, and may yet change the key's rule.
	doubted time.Time
}

// arrivals maps each tick's time to the ticks that came for it, duplicates included.
func (s *series) arrivals() map[int64][]tick {
	byTime := map[int64][]tick{}
	for _, t := range s.ticks {
		if s.doubted.IsZero() || t.Due.Before(s.doubted) {
			byTime[t.Due.UnixMilli()] = append(byTime[t.Due.UnixMilli()], t)
		}
	}
	return byTime
}

// broken lists the promises that the ticks did not keep.
func (s *series) broken() (faults []string) {
	report := func(t tick, what string) {
		faults = append(faults, fmt.Sprintf("%s, every %s: the tick of %s %s", s.Key, s.Interval, t.Due.Format(time.StampMilli), what))
	}
	for _, t := range s.ticks {
		if t.At.Before(t.Due) {
			report(t, "was early")
		}
	}
	arrivals := s.arrivals()
	uuids := map[string]bool{}
	var previous, earlier []tick
	for _, due := range slices.Sorted(maps.Keys(arrivals)) {
		copies := arrivals[due]
		this := copies[0]
		if uuids[this.UUID] || slices.ContainsFunc(copies, func(t tick) bool { return t.UUID != this.UUID }) {
			report(this, "has no UUID of its own")
		}
		uuids[this.UUID] = true
		switch {
		case !s.ended.IsZero() && this.Due.After(s.ended):
			report(this, "came after the series had ended")
		case previous == nil:
		case this.Due.Sub(previous[0].Due)%s.Interval != 0:
			report(this, "is off the beat")
		case !standsFor(earlier, this.Due.Add(-s.Interval)):
			report(this, fmt.Sprintf("follows a gap that no outage explains: it came as %v, after %v", copies, previous))
		}
		previous = copies
		earlier = append(earlier, copies...)
	}
	return faults
}

// standsFor tells whether the ticks after the earlier ones, up to last, may be missing. Those
// that an outage missed become one: the first, which is then that late. It need not be the latest
// of the earlier ones, since a dispatcher can release ticks that its successor knows nothing of.
func standsFor(earlier []tick, last time.Time) bool {
	return slices.ContainsFunc(earlier, func(t tick) bool { return !t.At.Before(last) })
}

// between counts the distinct ticks whose time lies in a span.
func (s *series) between(from, to time.Time) (n int) {
	for _, copies := range s.arrivals() {
		if copies[0].Due.After(from) && copies[0].Due.Before(to) {
			n++
		}
	}
	return n
}

func TestTheAuditCatchesEveryKindOfWrongTick(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	came := func(uuid string, due, arrived int64) tick { return tick{UUID: uuid, Due: at(due), At: at(arrived)} }
	opening := came("a", 10, 10)
	for name, test := range map[string]struct {
		series series
		want   string
	}{
		"steady":           {series{ticks: []tick{opening, came("b", 20, 21)}}, ""},
		"duplicate":        {series{ticks: []tick{opening, came("a", 10, 12)}}, ""},
		"outage":           {series{ticks: []tick{came("a", 10, 35), came("b", 40, 40)}}, ""},
		"outage, set back": {series{ticks: []tick{came("a", 10, 45), came("b", 20, 20), came("c", 50, 50)}}, ""},
		"early":            {series{ticks: []tick{came("a", 10, 9)}}, "early"},
		"doubled":          {series{ticks: []tick{opening, came("b", 10, 10)}}, "UUID"},
		"one UUID":         {series{ticks: []tick{opening, came("a", 20, 20)}}, "UUID"},
		"second beat":      {series{ticks: []tick{opening, came("b", 13, 13)}}, "off the beat"},
		"missed":           {series{ticks: []tick{opening, came("b", 30, 30)}}, "gap"},
		"missed too many":  {series{ticks: []tick{came("a", 10, 25), came("b", 40, 40)}}, "gap"},
		"after its end":    {series{ticks: []tick{opening, came("b", 20, 20)}, ended: at(19)}, "ended"},
	} {
		test.series.Interval = 10 * time.Second
		broken := test.series.broken()
		if test.want == "" {
			assert.Empty(t, broken, name)
		} else if assert.Len(t, broken, 1, name) {
			assert.Contains(t, broken[0], test.want, name)
		}
	}
}
