// Package attempt is the meeting point of a subscriber and the retry
// middleware: a handle on one delivery, carried in the message's context.
package attempt

import (
	"context"
	"errors"
	"sync"
	"time"
)

// ErrNacked is the failure of a message that was nacked outside the middleware.
var ErrNacked = errors.New("the message was nacked outside the retry middleware, for example because its output could not be published")

// Verdict is what becomes of a message that was not handled.
type Verdict struct {
	// Cause is set for a dead letter. Otherwise the message returns after Wait.
	Cause  string
	Reason string
	Wait   time.Duration
	// Snooze costs no attempt.
	Snooze              bool
	Handler, Subscriber string
}

// Delivery is what a subscriber tells the middleware.
type Delivery struct {
	UUID string
	// Number is 1 on the first try.
	Number int
	// FailedAt is the time of the first failure, or zero.
	FailedAt time.Time
	// Trip tells the returns of one message apart. It is empty on a first delivery.
	Trip string
	// Crashing is true of a message that keeps coming back unacked, in a queue
	// that has nowhere to dead-letter it.
	Crashing bool
	// Subscription is cancelled on shutdown.
	Subscription context.Context
	// Owner carries verdicts out.
	Owner Owner
}

// Owner is the subscriber's side of a delivery.
type Owner interface {
	// Preserve is called before the handler runs, which may change the payload.
	Preserve()
	// Enforce carries out a verdict on a message that has been acked already.
	Enforce(Verdict) error
}

// Handle is one delivery in the hands of a handler.
type Handle struct {
	Delivery

	mu      sync.Mutex
	policy  func(error) Verdict
	verdict *Verdict
	running int // middleware calls under way
	idle    chan struct{}
	ended   bool
	acked   bool
}

type contextKey struct{}

// With returns a context that carries h.
func With(ctx context.Context, h *Handle) context.Context {
	return context.WithValue(ctx, contextKey{}, h)
}

// From returns the context's handle, or nil.
func From(ctx context.Context) *Handle {
	h, _ := ctx.Value(contextKey{}).(*Handle)
	return h
}

// Arm leaves the policy that judges a nack from outside the middleware. The
// middleware calls Leave when it returns.
func (h *Handle) Arm(policy func(error) Verdict) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.policy == nil && !h.ended {
		h.Owner.Preserve()
	}
	h.policy = policy
	h.running++
}

// Leave ends what Arm began.
func (h *Handle) Leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.running--; h.running == 0 && h.idle != nil {
		close(h.idle)
		h.idle = nil
	}
}

// Idle returns a channel that is closed once no middleware call is under way.
func (h *Handle) Idle() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	idle := make(chan struct{})
	if h.running == 0 {
		close(idle)
	} else {
		h.idle = idle
	}
	return idle
}

// Pass hands over a verdict, which the subscriber carries out instead of the
// ack that follows. So the handler is free while the broker confirms the copy.
func (h *Handle) Pass(v Verdict) error {
	h.mu.Lock()
	h.verdict = &v
	late := h.ended && h.acked
	h.mu.Unlock()
	if late { // As behind the InstantAck middleware.
		return h.Owner.Enforce(v)
	}
	return nil
}

// End returns the verdict on a message that was acked or nacked, if there is one.
func (h *Handle) End(acked bool) *Verdict {
	h.mu.Lock()
	h.ended, h.acked = true, acked
	verdict, policy := h.verdict, h.policy
	h.mu.Unlock()
	if verdict == nil && !acked && policy != nil && h.Subscription.Err() == nil {
		judged := policy(ErrNacked)
		return &judged
	}
	return verdict
}
