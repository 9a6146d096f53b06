package dispatcher

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
)

const (
	// maxCopyMessages is how many messages the queue of copies may gain before it is
	// written again with few. A reader must be able to hold them all unacked.
	maxCopyMessages = 20_000
	// copiesPause is how long the queue is left alone after a failure.
	copiesPause = time.Minute
)

// copyQueue is a term's view of the queue that stores the machine's copies. New
// copies are added to its end. To erase dead ones, all live ones are added again, and
// all that was there before is then removed. Its failures stop nothing else.
type copyQueue struct {
	// opened is closed once the queue exists, or is broken. Any goroutine uses these two.
	opened chan struct{}
	broken atomic.Bool
	// retryAt is when a broken queue is written again. It is zero if the broker refuses its use.
	retryAt time.Time
	// busy is set while it is being read or written again.
	busy bool
	// messages counts the queue's messages, less those that the last rewrite wrote.
	messages int
}

// rewriteAt is when the queue should be written again, or zero if there is no need.
func (q *copyQueue) rewriteAt(m *machine.Machine) time.Time {
	switch {
	case q.busy:
		return time.Time{}
	case q.broken.Load():
		return q.retryAt
	case q.messages > maxCopyMessages:
		return time.Unix(0, 0)
	}
	return m.RewriteCopiesAt()
}

// loadCopies reads the queue beside the term's other work.
func (t *term) loadCopies() {
	t.copies.opened = make(chan struct{})
	t.copies.busy = true
	t.workers.Go(func() {
		n, err := t.broker.CountCopies(t.ctx)
		t.checkCopies(err)
		close(t.copies.opened)
		if n > 0 {
			t.checkCopies(t.broker.ReadCopies(t.ctx, n, func(body []byte) {
				if bundle, err := keyed.ParseBundle(body); err == nil {
					t.post(func() { t.machine.LoadCopies(time.Now(), bundle) })
				}
			}))
		}
		t.post(func() {
			t.machine.CopiesLoaded()
			t.copies.busy = false
			t.copies.messages += n
		})
	})
}

// appendCopies adds new copies to the queue. It fails only if the next term should use smaller
// messages.
func (t *term) appendCopies(bodies [][]byte) error {
	<-t.copies.opened
	if t.copies.broken.Load() {
		return nil
	}
	err := t.broker.Append(t.ctx, t.Inbox.Copies(), bodies)
	if errors.Is(err, ErrTooLarge) && t.Machine.MessageSize > keyed.MaxCopy {
		return err
	}
	t.checkCopies(err)
	return nil
}

// rewriteCopies starts to write the queue again, beside the term's other work.
func (t *term) rewriteCopies() {
	t.copies.busy = true
	t.copies.retryAt = time.Time{}
	t.workers.Go(func() {
		t.checkCopies(t.replaceCopies())
		t.post(func() { t.copies.busy = false })
	})
}

// replaceCopies adds all live copies to the queue, and then removes what it had before.
func (t *term) replaceCopies() error {
	// It counts first, so whatever is live among those messages is in the copies that it gets next.
	old, err := t.broker.CountCopies(t.ctx)
	if err != nil {
		return err
	}
	var live []string
	termGoesOn := t.call(func() {
		t.copies.messages = 0
		t.copies.broken.Store(false)
		live = t.machine.AllCopies(time.Now())
	})
	if !termGoesOn {
		return nil
	}
	for body := range keyed.JoinEncoded(live, t.Machine.MessageSize) {
		if err := t.broker.Append(t.ctx, t.Inbox.Copies(), [][]byte{body}); err != nil {
			return err
		}
	}
	return t.broker.DropCopies(t.ctx, old)
}

// checkCopies marks the queue as broken if err is not nil.
func (t *term) checkCopies(err error) {
	if err == nil {
		return
	}
	wasBroken := t.copies.broken.Swap(true)
	if t.ctx.Err() != nil || errors.Is(err, ErrRefused) {
		return
	}
	t.post(func() { t.copies.retryAt = time.Now().Add(copiesPause) })
	if !wasBroken {
		t.Report(t.Inbox.Copies(), fmt.Errorf("copies of keyed messages cannot be stored for the next dispatcher: %w", err))
	}
}
