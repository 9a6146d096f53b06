// Package retry is a Watermill middleware whose retries wait in the broker. A
// failed message costs the program nothing while it waits, survives a restart,
// returns only to the queue in which it failed, and ends in that queue's dead
// letters when its attempts run out.
//
// It needs a millpond subscriber. On a message from any other it passes the
// handler's error on.
package retry

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/google/uuid"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/consume"
)

// New returns the middleware. Add it to a router, or to one handler; where
// there are two, the inner one decides.
//
// A failure that it takes care of looks like a success to middleware outside
// it, and the handler's output is dropped. A panic is a failure. A failure
// during shutdown is not: the message goes back to its queue at no cost.
func New(config Config) (message.HandlerMiddleware, error) {
	p, err := newPolicy(config)
	if err != nil {
		return nil, fmt.Errorf("retry: %w", err)
	}
	var warn sync.Once
	return func(next message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			if h := consume.HandleOf(msg); h != nil {
				return p.handle(h, msg, next)
			}
			out, err := next(msg)
			if err != nil {
				warn.Do(func() {
					p.warnings.Error("The retry middleware passes errors on for messages that are not from a millpond subscriber",
						err, watermill.LogFields{"handler": message.HandlerNameFromCtx(msg.Context())})
				})
			}
			return out, err
		}
	}, nil
}

// handle runs one attempt, and tells the subscriber what is to become of a failure.
func (p *policy) handle(h *attempt.Handle, msg *message.Message, next message.HandlerFunc) ([]*message.Message, error) {
	ctx := msg.Context()
	decide := func(err error) attempt.Verdict {
		v := p.decide(h.Delivery, err)
		v.Handler = message.HandlerNameFromCtx(ctx)
		v.Subscriber = message.SubscriberNameFromCtx(ctx)
		return v
	}
	h.Enter(msg, decide)
	defer h.Leave()
	if attempt.From(ctx) != h { // An outer middleware has dropped the context.
		msg.SetContext(attempt.With(ctx, h))
	}

	out, err := middleware.Recoverer(next)(msg)
	switch {
	case err == nil:
		return out, nil
	case h.Owner.Interrupted() && h.GiveBack():
		// The message goes back to its queue, so a PoisonQueue further out must not see an error.
		return nil, nil
	}
	if passErr := h.Pass(decide(err)); passErr != nil {
		return nil, errors.Join(err, passErr)
	}
	return nil, nil
}

// Attempt returns which try of its message a handler is on, starting at 1.
func Attempt(ctx context.Context) int {
	if h := attempt.From(ctx); h != nil {
		return h.Number
	}
	return 1
}

// DeduplicationKey wraps the KeyFactory of Watermill's Deduplicator. That
// remembers a message before it is handled, and so would ack a retry, a
// requeued dead letter, a redelivery or a schedule's next tick unhandled. With this
// key it still drops a message that was published twice, and a tick that came twice.
func DeduplicationKey(base middleware.MessageHasher) middleware.MessageHasher {
	return func(msg *message.Message) (string, error) {
		key, err := base(msg)
		if h := consume.HandleOf(msg); h != nil && (h.Repeat != "" || h.Entry.Rule != "" || mayBeTick(h)) {
			key += "\x00" + fmt.Sprintf("%q %q %v", h.UUID, h.Repeat, h.Entry)
		}
		return key, err
	}
}

// mayBeTick finds the ticks of a format 2 dispatcher, which have no entry. A tick has waited,
// and its UUID is made from a name. Another message with such a UUID has the same
// one when it is published twice, so its duplicate is still dropped.
func mayBeTick(h *attempt.Handle) bool {
	const nameBased = 5
	if h.Due.IsZero() {
		return false
	}
	id, err := uuid.Parse(h.UUID)
	return err == nil && id.Version() == nameBased
}
