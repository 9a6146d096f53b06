package transport

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Lock is held across requests to the broker, so nobody may wait for it for ever.
// It is fair, and may have several holders: see [NewSharedLock].
type Lock struct{ places *semaphore.Weighted }

// NewLock returns a lock for one holder at a time.
func NewLock() *Lock { return NewSharedLock(1) }

// NewSharedLock returns a lock that this many can hold at once.
func NewSharedLock(holders int) *Lock { return &Lock{places: semaphore.NewWeighted(int64(holders))} }

// Acquire waits for the lock, on behalf of work that will use link. It fails
// with ErrTimeout after the link's timeout, with ErrNotConnected as soon as the
// link is lost, and with the cause of ctx.
func (l *Lock) Acquire(ctx context.Context, link *Link) error {
	if l.TryAcquire() {
		return nil
	}
	waiting, cancel := context.WithTimeout(ctx, link.Timeout())
	defer cancel()
	defer context.AfterFunc(link.workers.Context(), cancel)()
	switch err := l.places.Acquire(waiting, 1); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case link.workers.Context().Err() != nil:
		return ErrNotConnected
	}
	return link.timeoutError()
}

// TryAcquire takes the lock if it is free.
func (l *Lock) TryAcquire() bool { return l.places.TryAcquire(1) }

// Release may be called from any goroutine, once for each time the lock was taken.
func (l *Lock) Release() { l.places.Release(1) }
