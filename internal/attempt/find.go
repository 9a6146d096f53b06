package attempt

import (
	"iter"
	"strings"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Of returns the handle of a message, whatever middleware has done to it, or nil if it is
// not from a millpond subscriber. open yields the handles of all messages that are
// handed out, and is read only for a message that has lost its context.
func Of(msg *message.Message, open iter.Seq[*Handle]) *Handle {
	ctx := msg.Context()
	h := From(ctx)
	switch {
	case h != nil && h.covers(msg):
		return h
	case h != nil, message.SubscriberNameFromCtx(ctx) != "":
		return nil // Its context is whole, and says that it is another's.
	}
	return search(msg, open)
}

// covers tells whether msg, which has the handle in its context, is the handle's message or a
// middleware's copy of it. A handler's output can inherit that context too, and reach another handler.
func (h *Handle) covers(msg *message.Message) bool {
	if msg == h.message {
		return true
	}
	// That is the one Pub/Sub through which a context can pass.
	if strings.HasPrefix(message.SubscriberNameFromCtx(msg.Context()), "gochannel.") {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.policy == nil {
		return true
	}
	// A middleware has had the message, so this is the same one only within the same handler.
	same := msg == h.entered.message || msg.UUID == h.entered.uuid
	return (same || h.running == 0) && message.HandlerNameFromCtx(msg.Context()) == h.entered.handler
}

// search is for a message that has lost its context. It finds the one handle whose
// message msg is, or is a copy of.
func search(msg *message.Message, open iter.Seq[*Handle]) *Handle {
	var best *Handle
	var bestLikeness, rivals int
	for h := range open {
		switch likeness := h.likeness(msg); {
		case likeness > bestLikeness:
			best = h
			bestLikeness = likeness
			rivals = 0
		case likeness == bestLikeness:
			rivals++
		}
	}
	if rivals > 0 {
		return nil
	}
	return best
}

// likeness ranks the evidence that msg is the handle's message, from 0 for none. A copy
// shares its payload's memory with the original.
func (h *Handle) likeness(msg *message.Message) int {
	switch {
	case msg == h.message:
		return 3
	case h.AtWork(): // It has reached its middleware already, so msg is a copy of another.
		return 0
	case h.payload != nil && h.payload == firstByte(msg):
		return 2
	case h.UUID != "" && h.UUID == msg.UUID:
		return 1
	}
	return 0
}

func firstByte(msg *message.Message) *byte {
	if len(msg.Payload) == 0 {
		return nil
	}
	return &msg.Payload[0]
}
