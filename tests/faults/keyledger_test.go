package faults

import (
	"fmt"
	"slices"
	"strconv"
	"time"
)

func (l *ledger) newStory(t topic) *story { return l.newStoryUnder("key-", t) }

func (l *ledger) newStoryUnder(prefix string, t topic) *story {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := &story{topic: t, key: prefix + strconv.Itoa(len(l.stories)), fault: l.fault}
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
	for _, earlier := range s.steps {
		// A call that failed can take effect on a message that comes after it.
		if earlier.schedules() && slices.ContainsFunc(s.steps, step.moves) {
			l.entries[earlier.id].moved = true
		}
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

// sweep is a CancelAll that succeeded, of messages that nothing else touches.
type sweep struct {
	prefix string
	ids    []int
	count  int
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
				s.steps[i].arrived = l.entries[call.id].firstTries()[1].At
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
	for _, s := range l.sweeps {
		kept := slices.DeleteFunc(slices.Clone(s.ids), func(id int) bool { return len(l.entries[id].tries) == 0 })
		if s.count != len(s.ids)-len(kept) {
			a.wrongKeys = append(a.wrongKeys, fmt.Sprintf("CancelAll of %s counted %d of %d, and %d were delivered", s.prefix, s.count, len(s.ids), len(kept)))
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
