package attempt

import (
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// open is the handles of all messages that this process has handed out, and is the
// package's only global state. It cannot belong to a subscriber: the retry middleware
// is made with none, and a message whose context was replaced leads back to none.
var open = struct {
	sync.Mutex
	handles map[*Handle]struct{}
}{handles: map[*Handle]struct{}{}}

// Open returns the handle of a message that is about to be handed out. [Of] finds it until Close.
func Open(d Delivery, msg *message.Message) *Handle {
	h := &Handle{Delivery: d, message: msg, payload: firstByte(msg)}
	open.Lock()
	defer open.Unlock()
	open.handles[h] = struct{}{}
	return h
}

// Close ends what Open began. The handle goes on working for whoever has it.
func (h *Handle) Close() {
	open.Lock()
	defer open.Unlock()
	delete(open.handles, h)
}

// Of returns the handle of a message, whatever middleware has done to it, or nil
// if it is not from a millpond subscriber.
func Of(msg *message.Message) *Handle {
	ctx := msg.Context()
	h := From(ctx)
	switch {
	case h != nil && h.covers(msg):
		return h
	case h != nil, message.SubscriberNameFromCtx(ctx) != "":
		return nil // Its context is whole, and says that it is another's.
	}
	return search(msg)
}

// covers is false of another message that has inherited the handle's context.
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
	same := msg == h.entered.message || msg.UUID == h.entered.uuid
	return (same || h.running == 0) && message.HandlerNameFromCtx(msg.Context()) == h.entered.handler
}

// search is for a message that has lost its context. It finds the one handle whose
// message msg is, or is a copy of.
func search(msg *message.Message) *Handle {
	open.Lock()
	handles := slices.Collect(maps.Keys(open.handles))
	open.Unlock()
	var best *Handle
	var bestLikeness, rivals int
	for _, h := range handles {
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
	case h.AtWork():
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
