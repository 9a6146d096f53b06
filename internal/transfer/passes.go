package transfer

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// mostPasses bounds how often the queues are gone through while programs keep filling them.
	mostPasses = 6
	// passesForKeys is how often they are gone through at least, while a key's message is not found.
	passesForKeys = 3
	// longestCarrierWait is the longest rung that a dispatcher sends a message to.
	longestCarrierWait = 24 * time.Hour
	// hopTime is a pause in which a message that has left one queue reaches the next.
	hopTime = 200 * time.Millisecond
)

// Lister lists the source's queues that have no wait above longest, level by level in the
// order in which messages pass them, and counts what they have.
type Lister func(ctx context.Context, longest time.Duration) (levels [][]string, messages int, err error)

// Waiting goes through the source's queues, and returns the keys that it could not take. A move does
// so until it finds no more. An export goes back only for what has passed a dispatcher meanwhile.
func (t *Transfer) Waiting(ctx context.Context, list Lister) (Missed, error) {
	var missedBefore Missed
	longest := time.Duration(math.MaxInt64)
	for pass := 1; ; pass++ {
		levels, waiting, err := list(ctx, longest)
		if err != nil {
			return Missed{}, err
		}
		before := t.sum()
		if err := t.Pass(ctx, levels, waiting); err != nil {
			return Missed{}, err
		}
		missed, err := t.endPass(ctx)
		if err != nil {
			return Missed{}, err
		}
		mayFindMore := pass == 1 || t.sum() > before
		if t.copies {
			mayFindMore = pass == 1 && t.hasKeyless
			longest = longestCarrierWait
		}
		mayFindKeys := missed.count() > 0 && (pass < passesForKeys || missed.count() != missedBefore.count())
		if mayFindMore && pass == mostPasses {
			t.Leave(Left{What: "what programs go on delaying on the source: stop them, and run this again"})
		}
		if pass == mostPasses || !mayFindMore && !mayFindKeys {
			return missed, nil
		}
		missedBefore = missed
		transport.Sleep(ctx, hopTime)
	}
}

// Pass goes once through some queues. waiting is about how many messages they have, for the progress report.
func (t *Transfer) Pass(ctx context.Context, levels [][]string, waiting int) error {
	t.expected = t.sum() + waiting
	t.passMark = rand.Text()
	t.passes++
	if !t.copies {
		// A move finds in its next pass what was between two levels.
		levels = [][]string{slices.Concat(levels...)}
	}
	for i, queues := range levels {
		if i > 0 && !transport.Sleep(ctx, hopTime) {
			return context.Cause(ctx)
		}
		if err := t.source.readQueues(ctx, queues, t.handlePage, func() { t.reportProgress(ctx) }); err != nil {
			return err
		}
	}
	return nil
}
