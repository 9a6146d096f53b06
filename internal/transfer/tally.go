package transfer

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// Left is the messages that stay on the source for one reason.
type Left struct {
	What  string
	Count int
	// Until is when the last of them is due.
	Until time.Time
}

func (l *Left) add(count int, due time.Time) {
	l.Count += count
	if due.After(l.Until) {
		l.Until = due
	}
}

// tally counts what has been transferred and what was left. It is safe for concurrent use.
type tally struct {
	mu     sync.Mutex
	counts map[Kind]int
	left   []Left
}

func newTally() *tally { return &tally{counts: map[Kind]int{}} }

func (t *tally) add(kind Kind) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[kind]++
}

// Leave notes messages that stay on the source, with any others that do so for the same reason.
func (t *tally) Leave(more Left) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.left, func(l Left) bool { return l.What == more.What }); i >= 0 {
		t.left[i].add(more.Count, more.Until)
	} else {
		t.left = append(t.left, more)
	}
}

func (t *tally) sum() (total int) {
	counts, _ := t.Result()
	for _, count := range counts {
		total += count
	}
	return total
}

// Result counts the messages that have been transferred by kind, and lists those that were left.
func (t *tally) Result() (map[Kind]int, []Left) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts), slices.Clone(t.left)
}
