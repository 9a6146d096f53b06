// Package background runs goroutines that have one owner, who stops them and
// waits for them. Once [Group.Close] has returned, none is running and none can start.
package background

import (
	"context"
	"sync"
)

// Group is the goroutines of one owner, and the context that tells them to end.
// Unlike with a sync.WaitGroup, Go may race with Close: a goroutine is either
// waited for, or never started.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex // keeps Stop from overtaking an Enter that has found ctx alive
	running sync.WaitGroup
}

// NewGroup returns a group whose context ends with parent, or on Stop.
func NewGroup(parent context.Context) *Group {
	ctx, cancel := context.WithCancel(parent)
	return &Group{ctx: ctx, cancel: cancel}
}

// Context ends when the group's goroutines should.
func (g *Group) Context() context.Context { return g.ctx }

// Go runs work on a new goroutine. Once the context has ended it does nothing,
// and returns false: the caller must then release whatever work would have.
func (g *Group) Go(work func()) bool {
	if !g.Enter() {
		return false
	}
	go func() {
		defer g.Done()
		work()
	}()
	return true
}

// Enter is Go for work that the caller runs itself. After true, it must call Done.
func (g *Group) Enter() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ctx.Err() != nil {
		return false
	}
	g.running.Add(1)
	return true
}

// Done ends what Enter began.
func (g *Group) Done() { g.running.Done() }

// Stop ends the context, and does not wait.
func (g *Group) Stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.cancel()
}

// Close ends the context, and waits for every goroutine. It may be called again.
func (g *Group) Close() {
	g.Stop()
	g.running.Wait()
}
