// Package attempt is the meeting point of a subscriber and the retry
// middleware: a handle on one delivery, carried in the message's context.
//
// The subscriber makes a handle and hands the message out. The middleware calls
// Enter, runs the handler, calls Pass if that failed, and then Leave. Once the
// message is acked or nacked, the subscriber calls TakeVerdict.
//
// A verdict is never dropped behind an ack: TakeVerdict returns it, or, if the
// subscriber has taken the ack already, Pass carries it out itself.
package attempt

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/wire"
)

// The failures that do not come from a handler.
var (
	ErrNacked          = errors.New("the message was nacked outside the retry middleware, for example because its output could not be published")
	ErrConsumerTimeout = errors.New("the handler did not finish within the broker's consumer timeout")
)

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

// Policy judges a failure.
type Policy func(error) Verdict

// Delivery is what a subscriber tells the middleware and the handler.
type Delivery struct {
	UUID, RoutingKey string
	// Due is zero if the delivery did not wait.
	Due time.Time
	// Entry is zero unless the message had a key.
	Entry wire.Entry
	// Number is 1 on the first try.
	Number int
	// FailedAt is the time of the first failure, or zero.
	FailedAt time.Time
	// Repeat tells the deliveries of one message apart. It is empty on the first.
	Repeat string
	// Owner carries verdicts out.
	Owner Owner
}

// Owner is the subscriber's side of a delivery.
type Owner interface {
	// SavePayload is called before the handler runs, which may change the payload that a retry needs.
	SavePayload()
	// CarryOut stores the retry or dead letter of a message that has been acked already.
	CarryOut(Verdict) error
	// Interrupted is true on shutdown, and once the broker has taken the message back.
	Interrupted() bool
}

// Handle is one delivery in the hands of a handler. It is safe for concurrent use.
type Handle struct {
	Delivery
	// message and the first byte of its payload are as handed out. [Of] compares these pointers.
	message *message.Message
	payload *byte

	mu sync.Mutex
	// policy is that of the innermost middleware, and entered the message that it was given.
	policy  Policy
	entered middlewareCall
	verdict *Verdict
	running int           // middleware calls under way
	idle    chan struct{} // closed when running falls to zero
	// ended is set by TakeVerdict, and acked if the message was acked by then.
	ended, acked bool
}

// New returns the handle of a message that is about to be handed out.
func New(d Delivery, msg *message.Message) *Handle {
	return &Handle{Delivery: d, message: msg, payload: firstByte(msg)}
}

// middlewareCall identifies the message that a middleware was given.
type middlewareCall struct {
	message       *message.Message
	uuid, handler string
}

// contextKey is the key of a handle in a context.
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

// Enter notes that a middleware has msg, and leaves the policy for failures that
// the middleware does not see. The middleware calls Leave when it returns.
func (h *Handle) Enter(msg *message.Message, policy Policy) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.policy == nil && !h.ended {
		h.Owner.SavePayload()
	}
	h.policy = policy
	h.entered = middlewareCall{message: msg, uuid: msg.UUID, handler: message.HandlerNameFromCtx(msg.Context())}
	h.running++
}

// Leave ends what Enter began.
func (h *Handle) Leave() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.running--
	if h.running == 0 && h.idle != nil {
		close(h.idle)
		h.idle = nil
	}
}

// AtWork tells whether a middleware call is under way.
func (h *Handle) AtWork() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.running > 0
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

// Judge asks the retry policy about a failure that the middleware did not see. It returns
// false if no middleware has had the message.
func (h *Handle) Judge(err error) (Verdict, bool) {
	h.mu.Lock()
	policy := h.policy
	h.mu.Unlock()
	if policy == nil {
		return Verdict{}, false
	}
	return policy(err), true
}

// Pass hands over a verdict, which the subscriber carries out instead of the
// ack that follows. So the handler is free while the broker confirms the copy.
func (h *Handle) Pass(v Verdict) error {
	h.mu.Lock()
	h.verdict = &v
	late := h.acked
	h.mu.Unlock()
	if late { // As behind the InstantAck middleware.
		return h.Owner.CarryOut(v)
	}
	return nil
}

// TakeVerdict notes that the subscriber waits no longer, and returns the verdict if there is one.
func (h *Handle) TakeVerdict(acked bool) *Verdict {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
	h.acked = acked
	return h.verdict
}

// GiveBack nacks the message as it was handed out, which a middleware may have
// replaced. It returns false if the message is acked already.
func (h *Handle) GiveBack() bool { return h.message.Nack() }
