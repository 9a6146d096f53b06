package faults

import (
	"slices"
	"sync"
	"time"
)

// entry is all that is known of one message.
type entry struct {
	job
	topic string
	// fault is the latest that had begun when the message was published.
	fault string
	// confirmed says that Publish returned nil.
	confirmed bool
	// keyed messages are not marked as confirmed. Their story says whether they must come.
	keyed bool
	// takesTurns is set for the messages of a line.
	takesTurns bool
	// moved says that a call may have changed its due time. Its story says whether it was early.
	moved bool
	// once says that nothing failed while the message was there, so it has no excuse to run again.
	once  bool
	tries []try
}

// count is how often a handler has seen this attempt.
func (e *entry) count(attempt int) (n int) {
	for _, t := range e.tries {
		if t.Attempt == attempt {
			n++
		}
	}
	return n
}

// owed is true of a message that must be handled to the end. A keyed one is ordinary once released.
func (e *entry) owed() bool { return e.confirmed || e.keyed && len(e.tries) > 0 }

func (e *entry) finished() bool { return e.count(e.lastTry()) > 0 }

// ledger lives in the test process, which no fault touches. A job's ID is its index.
type ledger struct {
	mu          sync.Mutex
	entries     []*entry
	fault       string
	confirmed   int
	longestCall time.Duration

	stories []*story
	series  []*series
	lines   []*line
	sweeps  []sweep
	// operations counts the calls on keys that succeeded.
	operations int
}

func (l *ledger) begin(fault string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fault = fault
}

// enter returns the jobs with their IDs.
func (l *ledger) enter(topic string, jobs []job) []job {
	l.mu.Lock()
	defer l.mu.Unlock()
	jobs = slices.Clone(jobs)
	for i := range jobs {
		jobs[i].ID = len(l.entries)
		l.entries = append(l.entries, &entry{job: jobs[i], topic: topic, fault: l.fault})
	}
	return jobs
}

func (l *ledger) published(jobs []job, answer reply) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.longestCall = max(l.longestCall, answer.Took)
	if answer.Err != "" {
		return
	}
	l.confirmed += len(jobs)
	for _, j := range jobs {
		l.entries[j.ID].confirmed = true
	}
}

func (l *ledger) tried(t try) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t.fault = l.fault
	l.entries[t.ID].tries = append(l.entries[t.ID].tries, t)
}

func (l *ledger) expectOnce(jobs []job) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, j := range jobs {
		l.entries[j.ID].once = true
	}
}

func (l *ledger) confirmedCount() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.confirmed
}

// look returns a copy of an entry.
func (l *ledger) look(id int) *entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := *l.entries[id]
	e.tries = slices.Clone(e.tries)
	return &e
}

// unfinished counts the messages that are owed and have not had their last try.
func (l *ledger) unfinished() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.owed() && !e.finished() {
			n++
		}
	}
	return n
}
