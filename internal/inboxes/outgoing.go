package inboxes

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/transport"
)

// outgoing lets concurrent calls share a message to the inbox. A call that finds
// it idle waits for no one. The others gather while that call's bundle is being confirmed.
type outgoing struct {
	mu        sync.Mutex
	gathering []*pendingBundle
	// sending is set while a goroutine sends. It comes for what has gathered.
	sending bool
	// calls counts all that there have been.
	calls atomic.Uint64
}

// pendingBundle is a bundle, and what its callers wait for.
type pendingBundle struct {
	keyed.Bundle
	size  int
	calls int
	// asked counts the items that will get a result.
	asked int

	stored chan struct{} // closed once err is set
	err    error

	answered chan struct{} // closed once results is set
	results  []keyed.Result
	// waitingCallers is guarded by the lock of the client's answers.
	waitingCallers int
}

func (b *pendingBundle) awaitStored(ctx context.Context) error {
	select {
	case <-b.stored:
		return b.err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// post adds one run of keyed.Split to a bundle, and returns the place of its first
// result in the answer. With replyTo the caller must call answers.forget when it has ceased to wait.
func (in *inbox) post(items []keyed.Item, replyTo string) (b *pendingBundle, place int) {
	size := 0
	asked := 0
	for _, item := range items {
		size += item.Size()
		if item.HasResult() {
			asked++
		}
	}
	out := &in.outgoing
	out.mu.Lock()
	defer out.mu.Unlock()
	out.calls.Add(1)
	b = out.bundleWithRoom(size, items[0].IsNew())
	place = b.asked
	b.Items = append(b.Items, items...)
	b.size += size
	b.asked += asked
	b.calls++
	if replyTo != "" {
		b.ReplyTo = replyTo
		in.client.answers.expect(b)
	}
	if !out.sending {
		first := out.take()
		out.sending = in.client.workers.Go(func() { in.sendUntilIdle(first) })
		if !out.sending {
			markStored(first, transport.ErrClosed)
		}
	}
	return b, place
}

// bundleWithRoom returns the newest bundle of old or of new items if that has room, or else another. It needs the lock.
func (out *outgoing) bundleWithRoom(size int, isNew bool) *pendingBundle {
	for _, b := range slices.Backward(out.gathering) {
		if b.Items[0].IsNew() != isNew {
			continue
		}
		if b.size+size <= keyed.BundleSize {
			return b
		}
		break
	}
	b := &pendingBundle{Bundle: keyed.Bundle{ID: rand.Uint64()}, stored: make(chan struct{}), answered: make(chan struct{})}
	out.gathering = append(out.gathering, b)
	return b
}

// take returns what has gathered. It needs the lock.
func (out *outgoing) take() []*pendingBundle {
	taken := out.gathering
	out.gathering = nil
	return taken
}

// sendUntilIdle sends these bundles, and then whatever has gathered meanwhile.
func (in *inbox) sendUntilIdle(pending []*pendingBundle) {
	out := &in.outgoing
	for len(pending) > 0 {
		began := time.Now()
		bundles := make([]backend.Message, len(pending))
		for i, b := range pending {
			bundles[i] = in.addressed(b.Bundle)
		}
		err := in.send(in.client.sending, bundles)
		markStored(pending, err)
		if err == nil && pending[0].calls > 1 {
			out.waitForMoreCalls(time.Since(began))
		}

		out.mu.Lock()
		pending = out.take()
		if errors.Is(err, transport.ErrTimeout) {
			markStored(pending, err) // Their callers have waited on the same silent broker.
			pending = nil
		}
		out.sending = len(pending) > 0
		out.mu.Unlock()
	}
}

// markStored tells the callers how the sending has ended.
func markStored(pending []*pendingBundle, err error) {
	for _, b := range pending {
		b.err = err
		close(b.stored)
	}
}

// waitForMoreCalls lets the callers that have just returned call again. They would
// otherwise miss the next bundle by microseconds, and wait for two confirms each.
// It yields, since a timer would take a millisecond.
func (out *outgoing) waitForMoreCalls(atMost time.Duration) {
	const quietYields = 3
	deadline := time.Now().Add(atMost)
	for quiet := 0; quiet < quietYields && time.Now().Before(deadline); {
		before := out.calls.Load()
		runtime.Gosched()
		quiet++
		if out.calls.Load() != before {
			quiet = 0
		}
	}
}
