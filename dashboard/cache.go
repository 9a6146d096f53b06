package dashboard

import (
	"context"
	"slices"
	"sync"

	"github.com/millpond-go/millpond/internal/background"
)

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

func newTaskCache[T any](w *background.Group, limit int) *taskCache[T] {
	return &taskCache[T]{workers: w, limit: limit}
}

// find starts work, unless a task with this key is running or has succeeded.
func (c *taskCache[T]) find(key string, work func(context.Context) (T, error)) *task[T] {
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
