package dashboard

import (
	"context"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/background"
)

// task is work in the background. A page waits for it for a moment, and
// otherwise shows its progress and asks again.
type task[T any] struct {
	// stop cancels the work.
	stop     context.CancelFunc
	progress atomic.Pointer[millpond.Progress]

	// done is closed once the fields below are set.
	done  chan struct{}
	value T
	err   error
	ended time.Time
}

// start runs work in a group. If that is closed, the task ends at once with millpond.ErrClosed.
func start[T any](w *background.Group, work func(context.Context) (T, error)) *task[T] {
	ctx, stop := context.WithCancel(w.Context())
	t := &task[T]{stop: stop, done: make(chan struct{})}
	t.progress.Store(&millpond.Progress{})
	finish := func(value T, err error) {
		stop()
		t.value = value
		t.err = err
		t.ended = time.Now()
		close(t.done)
	}
	reporting := millpond.ReportProgress(ctx, func(p millpond.Progress) { t.progress.Store(&p) })
	if !w.Go(func() { finish(work(reporting)) }) {
		finish(t.value, millpond.ErrClosed)
	}
	return t
}

func (t *task[T]) isDone() bool {
	select {
	case <-t.done:
		return true
	default:
		return false
	}
}

// await tells whether the task was done by the deadline.
func (t *task[T]) await(ctx context.Context, deadline time.Time) bool {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	_, _ = t.result(ctx)
	return t.isDone()
}

// result waits for as long as ctx lasts.
func (t *task[T]) result(ctx context.Context) (value T, err error) {
	select {
	case <-t.done:
		return t.value, t.err
	case <-ctx.Done():
		return value, context.Cause(ctx)
	}
}

// forEver is the age limit of a value that never goes stale.
const forEver = time.Duration(math.MaxInt64)

// latest shares one look at the broker among all who ask, so that the broker's
// load does not grow with the number of open pages. It keeps no failure.
type latest[T any] struct {
	workers *background.Group
	maxAge  time.Duration
	load    func(context.Context) (T, error)

	mu       sync.Mutex
	current  *task[T]
	previous *task[T]
}

// newLatest ends each look after limit, since no newer one starts while it lasts.
func newLatest[T any](w *background.Group, maxAge, limit time.Duration, load func(context.Context) (T, error)) *latest[T] {
	return &latest[T]{workers: w, maxAge: maxAge, load: func(ctx context.Context) (T, error) {
		ctx, cancel := context.WithTimeoutCause(ctx, limit, millpond.ErrTimeout)
		defer cancel()
		return load(ctx)
	}}
}

// fresh returns a look that is recent, or under way.
func (l *latest[T]) fresh() *task[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.current
	if t == nil || t.isDone() && (t.err != nil || time.Since(t.ended) > l.maxAge) {
		l.previous = t
		l.current = start(l.workers, l.load)
	}
	return l.current
}

// finished returns the last look that has ended, or nil.
func (l *latest[T]) finished() *task[T] {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != nil && l.current.isDone() {
		return l.current
	}
	return l.previous
}

// awaitFresh returns a fresh look if there is one by the deadline, and else what finished does.
func (l *latest[T]) awaitFresh(ctx context.Context, deadline time.Time) *task[T] {
	if t := l.fresh(); t.await(ctx, deadline) {
		return t
	}
	return l.finished()
}

// invalidate is for after a change, which earlier looks do not show.
func (l *latest[T]) invalidate() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.current != nil && l.current.isDone() {
		l.previous = l.current
	}
	l.current = nil
}

// taskCache keeps the latest tasks of one kind by a key, so that a request that
// comes again finds the work that it started. It stops the tasks that it evicts.
type taskCache[T any] struct {
	workers *background.Group
	limit   int

	mu   sync.Mutex
	kept []keyedTask[T] // oldest first
}

type keyedTask[T any] struct {
	key string
	*task[T]
}

// getOrStart starts work, unless a task with this key is running or has succeeded.
func (c *taskCache[T]) getOrStart(key string, work func(context.Context) (T, error)) *task[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.kept = slices.DeleteFunc(c.kept, func(t keyedTask[T]) bool { return t.isDone() && t.err != nil })
	if i := slices.IndexFunc(c.kept, func(t keyedTask[T]) bool { return t.key == key }); i >= 0 {
		return c.kept[i].task
	}
	if len(c.kept) == c.limit {
		c.kept[0].stop()
		c.kept = slices.Delete(c.kept, 0, 1)
	}
	t := start(c.workers, work)
	c.kept = append(c.kept, keyedTask[T]{key: key, task: t})
	return t
}

// get returns the task with this key, or nil.
func (c *taskCache[T]) get(key string) *task[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.kept, func(t keyedTask[T]) bool { return t.key == key }); i >= 0 {
		return c.kept[i].task
	}
	return nil
}
