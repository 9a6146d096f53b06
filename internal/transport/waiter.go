package transport

import (
	"context"
	"time"
)

// waiter gives each wait of one operation the full timeout. A long operation
// fails when the broker stops making progress, not because it is long.
type waiter struct {
	link  *Link
	ctx   context.Context
	timer *time.Timer
}

func (l *Link) newWaiter(ctx context.Context) *waiter { return &waiter{link: l, ctx: ctx} }

func (w *waiter) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
}

// wait returns when done is closed or yields a value.
func (w *waiter) wait(done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	timeout := w.link.config.Timeout
	if w.timer == nil {
		w.timer = time.NewTimer(timeout)
	} else {
		w.timer.Reset(timeout)
	}
	select {
	case <-done:
		return nil
	case <-w.ctx.Done():
		return context.Cause(w.ctx)
	case <-w.timer.C:
		return w.link.timeoutError()
	}
}

// writable waits out an alarm and a full socket.
func (w *waiter) writable() error {
	if alarm := w.link.alarm.Load(); alarm != nil {
		if err := w.wait(alarm.lifted); err != nil {
			return err
		}
	}
	for full := w.link.socket.full(); full != nil; full = w.link.socket.full() {
		if err := w.wait(full); err != nil {
			return err
		}
	}
	return nil
}
