package dashboard

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond"
)

const (
	// A queue of up to smallQueue letters is read again for every page. The copy
	// of a larger one serves for copyLife, since reading it is work for the broker.
	smallQueue = 1000
	copyLife   = 5 * time.Minute
	// These bound memory: a copy keeps a few MiB, and the rest in a temporary file.
	mostCopies   = 8
	mostSearches = 8
)

// copies owns the private copies of dead letters that pages are made from.
type copies struct {
	workers *workers
	open    func(ctx context.Context, queue string) (*millpond.DeadLetterSnapshot, error)

	mu sync.Mutex
	// kept has at most one copy of each queue, oldest first.
	kept []*queueCopy
}

// queueCopy is one reading of a queue, and the searches that were made in it.
type queueCopy struct {
	owner   *copies
	queue   string
	opening *task[*millpond.DeadLetterSnapshot]
	expiry  *time.Timer
	// shown is set once a page has been made of it. Until then someone waits for it.
	shown atomic.Bool
	// users counts who has yet to call release, the owner included. The owner's lock guards it.
	users int

	pages   searches[[]letterRow]
	reasons searches[[]millpond.ReasonCount]
	tallies searches[tally]
}

func newCopies(w *workers, open func(context.Context, string) (*millpond.DeadLetterSnapshot, error)) *copies {
	return &copies{workers: w, open: open}
}

// use returns a copy that is recent or being made. The caller must release it.
func (cs *copies) use(queue string) *queueCopy {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.dropLocked(func(c *queueCopy) bool { return c.queue == queue && c.isSpent() })
	i := slices.IndexFunc(cs.kept, func(c *queueCopy) bool { return c.queue == queue })
	if i >= 0 {
		cs.kept[i].users++
		return cs.kept[i]
	}
	if len(cs.kept) == mostCopies {
		oldest := cs.kept[0]
		cs.dropLocked(func(c *queueCopy) bool { return c == oldest })
	}
	opening := start(cs.workers, func(ctx context.Context) (*millpond.DeadLetterSnapshot, error) { return cs.open(ctx, queue) })
	c := &queueCopy{owner: cs, queue: queue, opening: opening, users: 2}
	c.expiry = time.AfterFunc(copyLife, c.expire)
	cs.kept = append(cs.kept, c)
	return c
}

// drop makes the next page read the queue again.
func (cs *copies) drop(queue string) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.dropLocked(func(c *queueCopy) bool { return c.queue == queue })
}

func (cs *copies) close() {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.dropLocked(func(*queueCopy) bool { return true })
}

func (cs *copies) dropLocked(match func(*queueCopy) bool) {
	cs.kept = slices.DeleteFunc(cs.kept, func(c *queueCopy) bool {
		if !match(c) {
			return false
		}
		c.expiry.Stop()
		c.releaseLocked()
		return true
	})
}

func (c *queueCopy) expire() {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	if c.isFilling() {
		c.expiry.Reset(copyLife)
		return
	}
	c.owner.dropLocked(func(other *queueCopy) bool { return other == c })
}

func (c *queueCopy) release() {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	c.releaseLocked()
}

func (c *queueCopy) releaseLocked() {
	c.users--
	if c.users > 0 {
		return
	}
	c.opening.stop()
	c.pages.stop()
	c.reasons.stop()
	c.tallies.stop()
	// The opening may yet succeed. Once the workers are closed, closing the client ends its reading.
	closeSnapshot := func(context.Context) (struct{}, error) {
		<-c.opening.done
		if c.opening.err != nil {
			return struct{}{}, c.opening.err
		}
		return struct{}{}, c.opening.value.Close()
	}
	if c.opening.isDone() {
		_, _ = closeSnapshot(context.Background())
	} else {
		start(c.owner.workers, closeSnapshot)
	}
}

// failure is why there is no copy, or only a part of one.
func (c *queueCopy) failure() error {
	switch {
	case !c.opening.isDone():
		return nil
	case c.opening.err != nil:
		return c.opening.err
	}
	return c.opening.value.Err()
}

// progress is zero until the queue's length is known.
func (c *queueCopy) progress() millpond.Progress {
	if !c.opening.isDone() || c.opening.err != nil {
		return millpond.Progress{}
	}
	return c.opening.value.Progress()
}

func (c *queueCopy) isFilling() bool {
	p := c.progress()
	return c.failure() == nil && (!c.opening.isDone() || p.Done < p.Total)
}

func (c *queueCopy) isSmall() bool { return c.progress().Total <= smallQueue }

// isSpent tells whether the next page deserves a new copy.
func (c *queueCopy) isSpent() bool {
	// What was left unseen for longer than a page takes to ask again has been abandoned.
	const unclaimed = 2 * refreshIdle * time.Second
	awaited := !c.opening.isDone() || !c.shown.Load() && time.Since(c.opening.ended) < unclaimed
	return !awaited && (c.failure() != nil || c.isSmall() && !c.isFilling())
}

// searches keeps the last few searches of one kind, so that a page that asks
// again finds its own. The zero value is ready.
type searches[T any] struct {
	mu   sync.Mutex
	kept []search[T]
}

type search[T any] struct {
	key string
	*task[T]
}

// find starts work on an open copy, unless that has been done under this key.
func (s *searches[T]) find(c *queueCopy, key string, work func(context.Context, *millpond.DeadLetterSnapshot) (T, error)) *task[T] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.kept, func(other search[T]) bool { return other.key == key }); i >= 0 {
		return s.kept[i].task
	}
	if len(s.kept) == mostSearches {
		s.kept[0].stop()
		s.kept = slices.Delete(s.kept, 0, 1)
	}
	t := start(c.owner.workers, func(ctx context.Context) (T, error) { return work(ctx, c.opening.value) })
	s.kept = append(s.kept, search[T]{key: key, task: t})
	return t
}

func (s *searches[T]) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, kept := range s.kept {
		kept.stop()
	}
}
