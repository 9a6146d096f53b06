package faults

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

// audit is the verdict on a ledger.
type audit struct {
	// These count the messages that have no key.
	confirmed, dead int
	// doubtful messages had a Publish that failed. They may arrive, but not early.
	doubtful int
	// duplicates counts the times that a handler saw an attempt of a message again.
	duplicates int
	// duplicatesByFault counts them by the kind of fault during which they came.
	duplicatesByFault map[string]int
	// lost messages are confirmed, and neither handled nor in the dead letters.
	lost, early []*entry
	// strayed messages are in the dead letters, and did nothing to get there.
	strayed []*entry
	// repeated messages ran again though nothing had failed.
	repeated []*entry
	// lateness is sorted. It has the first arrival of each delayed message and each retry.
	lateness []time.Duration
}

// audit takes the IDs that were found in the dead letters.
func (l *ledger) audit(dead map[int]bool) audit {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := audit{duplicatesByFault: map[string]int{}}
	for _, e := range l.entries {
		a.addTries(e)
		if dead[e.ID] && (!e.doomed() || !e.finished()) {
			a.strayed = append(a.strayed, e)
		}
		if e.once && len(e.tries) > 1 {
			a.repeated = append(a.repeated, e)
		}
		if e.owed() && !dead[e.ID] && (e.doomed() || !e.finished()) {
			a.lost = append(a.lost, e)
		}
		switch {
		case e.keyed:
		case !e.confirmed:
			a.doubtful++
		case dead[e.ID]:
			a.confirmed++
			a.dead++
		default:
			a.confirmed++
		}
	}
	slices.Sort(a.lateness)
	return a
}

func (a *audit) addTries(e *entry) {
	if e.Harm != harmless {
		return // It has no delay, and comes again by design.
	}
	first := e.firstTries()
	a.duplicates += len(e.tries) - len(first)
	for _, t := range e.tries {
		if t != first[t.Attempt] {
			kind := strings.TrimLeft(t.fault, "#0123456789 ")
			if e.keyed {
				kind += " (keyed)"
			}
			a.duplicatesByFault[kind]++
		}
	}
	for attempt := range first {
		if attempt == 1 && e.moved {
			continue
		}
		late, explained := lateness(first, attempt)
		if !explained || late < 0 {
			a.early = append(a.early, e)
			return
		}
		if attempt > 1 || e.Delay > 0 {
			a.lateness = append(a.lateness, late)
		}
	}
}

// firstTries maps each attempt to its earliest try.
func (e *entry) firstTries() map[int]try {
	first := map[int]try{}
	for _, t := range e.tries {
		if known, seen := first[t.Attempt]; !seen || t.At.Before(known.At) {
			first[t.Attempt] = t
		}
	}
	return first
}

// lateness relies on the handlers' own clocks, not on millpond's headers. A
// retry is due its wait after the first failure of the attempt before it, and
// is not explained if there was none.
func lateness(first map[int]try, attempt int) (late time.Duration, explained bool) {
	t := first[attempt]
	if attempt == 1 {
		return t.At.Sub(t.Due), true
	}
	failure, failed := first[attempt-1]
	if !failed || attempt-2 >= len(retryWaits) {
		return 0, false
	}
	return t.At.Sub(failure.At) - retryWaits[attempt-2], true
}

func (a audit) percentile(p int) time.Duration {
	if len(a.lateness) == 0 {
		return 0
	}
	return a.lateness[(len(a.lateness)-1)*p/100].Round(time.Millisecond)
}

func (a audit) String() string {
	return fmt.Sprintf("confirmed %d (dead letters %d), not confirmed %d\n"+
		"lost %d, early %d, healthy dead letters %d, duplicates %d\nlateness p50 %s, p99 %s, max %s",
		a.confirmed, a.dead, a.doubtful, len(a.lost), len(a.early), len(a.strayed), a.duplicates,
		a.percentile(50), a.percentile(99), a.percentile(100))
}

// describe says during which faults some entries were published, and shows the first few.
func describe(entries []*entry) string {
	byFault := map[string]int{}
	var examples strings.Builder
	for i, e := range entries {
		byFault[e.fault]++
		if i < 10 {
			fmt.Fprintf(&examples, "\n%s %+v %+v", e.topic, e.job, e.tries)
		}
	}
	return tally(byFault) + examples.String()
}

func tally(counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s: %d", name, counts[name]))
	}
	return strings.Join(parts, "; ")
}

func TestTheAuditCatchesEveryKindOfFailure(t *testing.T) {
	due := time.Now()
	at := func(attempt int, after time.Duration) try { return try{Attempt: attempt, Due: due, At: due.Add(after)} }
	type verdict struct{ lost, early, strayed, repeated, duplicates int }
	for name, test := range map[string]struct {
		job                  job
		tries                []try
		dead, once, doubtful bool
		want                 verdict
	}{
		"on time":               {job: job{Failures: 1}, tries: []try{at(1, 0), at(2, retryWaits[0])}},
		"buried":                {job: job{Permanent: true}, tries: []try{at(1, 0)}, dead: true},
		"never delivered":       {want: verdict{lost: 1}},
		"retry lost":            {job: job{Failures: 1}, tries: []try{at(1, 0)}, want: verdict{lost: 1}},
		"dead letter lost":      {job: job{Permanent: true}, tries: []try{at(1, 0)}, want: verdict{lost: 1}},
		"buried unhandled":      {dead: true, want: verdict{strayed: 1}},
		"buried in doubt":       {dead: true, doubtful: true, want: verdict{strayed: 1}},
		"buried bystander":      {tries: []try{at(1, 0)}, dead: true, want: verdict{strayed: 1}},
		"buried for a crash":    {job: job{Harm: crashes}, tries: []try{at(1, 0), at(1, 1)}, dead: true},
		"dropped for a crash":   {job: job{Harm: crashes}, tries: []try{at(1, 0)}, want: verdict{lost: 1}},
		"run again for nothing": {tries: []try{at(1, 0), at(1, 1)}, once: true, want: verdict{repeated: 1, duplicates: 1}},
		"early":                 {tries: []try{at(1, -1)}, want: verdict{early: 1}},
		"early duplicate":       {tries: []try{at(1, 0), at(1, -1)}, want: verdict{early: 1, duplicates: 1}},
		"early retry":           {job: job{Failures: 1}, tries: []try{at(1, 0), at(2, retryWaits[0]-1)}, want: verdict{early: 1}},
		"retry with no failure": {job: job{Failures: 1}, tries: []try{at(2, time.Hour)}, want: verdict{early: 1}},
	} {
		l := ledger{entries: []*entry{{job: test.job, confirmed: !test.doubtful, once: test.once, tries: test.tries}}}
		a := l.audit(map[int]bool{0: test.dead})
		assert.Equal(t, test.want, verdict{len(a.lost), len(a.early), len(a.strayed), len(a.repeated), a.duplicates}, name)
	}
}
