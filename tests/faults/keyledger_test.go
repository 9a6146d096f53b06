package faults

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

func (l *ledger) newStory(t topic) *story {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &story{topic: t, key: "key-" + strconv.Itoa(len(l.stories)), fault: l.fault}
	l.stories = append(l.stories, s)
	return s
}

func (l *ledger) took(s *story, call step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.steps = append(s.steps, call)
	if call.schedules() {
		l.entries[call.id].keyed = true
	}
	if !call.failed && call.verb != loseIndex {
		l.operations++
	}
}

func (l *ledger) operationCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.operations
}

// newSeries gives the rule its ID.
func (l *ledger) newSeries(t topic, rule recurrence) *series {
	l.mu.Lock()
	defer l.mu.Unlock()
	rule.ID = len(l.series)
	s := &series{recurrence: rule, topic: t}
	l.series = append(l.series, s)
	return s
}

func (l *ledger) allSeries() []*series {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.series)
}

// locked is for reading or changing a series.
func (l *ledger) locked(use func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	use()
}

func (l *ledger) ticked(t tick) {
	l.locked(func() { l.series[t.Series].ticks = append(l.series[t.Series].ticks, t) })
}

func (l *ledger) ticksBetween(s *series, from, to time.Time) (n int) {
	l.locked(func() { n = s.between(from, to) })
	return n
}

// keyAudit is the verdict on a ledger's keys and series.
type keyAudit struct {
	keys, operations, failed int
	// delivered and withheld count keyed messages.
	delivered, withheld int
	ticks               int
	// wrongKeys describes the stories that no promise explains, and wrongTicks the ticks.
	wrongKeys, wrongTicks []string
}

func (l *ledger) auditKeys() keyAudit {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := keyAudit{keys: len(l.stories), operations: l.operations}
	for _, s := range l.stories {
		var delivered steps
		for i, call := range s.steps {
			switch {
			case call.schedules() && len(l.entries[call.id].tries) > 0:
				delivered = delivered.with(i)
				a.delivered++
			case call.schedules() && !call.failed:
				a.withheld++
			}
			if call.failed {
				a.failed++
			}
		}
		if !s.explained(delivered) {
			a.wrongKeys = append(a.wrongKeys, s.describe(delivered))
		}
	}
	for _, s := range l.series {
		a.ticks += len(s.arrivals())
		a.wrongTicks = append(a.wrongTicks, s.broken()...)
	}
	return a
}

func (a keyAudit) String() string {
	return fmt.Sprintf("keyed operations %d on %d keys, and %d that failed; messages delivered %d, cancelled or replaced %d; ticks %d\nwrong keys %d, wrong ticks %d",
		a.operations, a.keys, a.failed, a.delivered, a.withheld, a.ticks, len(a.wrongKeys), len(a.wrongTicks))
}
