package setup

import (
	"time"

	"github.com/millpond-go/millpond/observe"
)

// hookGrace is how long a hook is waited for once its client is closing.
const hookGrace = 250 * time.Millisecond

// GuardHooks joins a user's hooks, and keeps them from holding up Close. Each call runs
// on a goroutine of its own, which its caller waits for, so events keep their order. Once
// closing is closed, a call that blocks is left behind. So a hook may call Close.
func GuardHooks(all []observe.Hooks, closing <-chan struct{}) observe.Hooks {
	guarded := make([]observe.Hooks, len(all))
	for i, h := range all {
		h.Scheduled = guard(h.Scheduled, closing)
		h.Delivered = guard(h.Delivered, closing)
		h.Retried = guard(h.Retried, closing)
		h.DeadLettered = guard(h.DeadLettered, closing)
		h.Connection = guard(h.Connection, closing)
		h.Keyed = guard(h.Keyed, closing)
		h.Dispatcher = guard(h.Dispatcher, closing)
		h.Error = guard(h.Error, closing)
		guarded[i] = h
	}
	return observe.Join(guarded...)
}

func guard[E any](hook func(E), closing <-chan struct{}) func(E) {
	if hook == nil {
		return nil
	}
	return func(event E) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			hook(event)
		}()
		select {
		case <-done:
			return
		case <-closing:
		}
		select {
		case <-done:
		case <-time.After(hookGrace):
		}
	}
}
