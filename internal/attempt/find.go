package attempt

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
)

// slots holds every open *Slot of the process.
var slots sync.Map

// Slot shows the handle that a worker has out, for a message that has lost its context.
type Slot struct {
	handle atomic.Pointer[Handle]
}

// NewSlot returns an empty slot. The worker closes it when it ends.
func NewSlot() *Slot {
	slot := &Slot{}
	slots.Store(slot, true)
	return slot
}

// Hold puts a handle in, or nil.
func (s *Slot) Hold(h *Handle) { s.handle.Store(h) }

// Close forgets the slot.
func (s *Slot) Close() { slots.Delete(s) }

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

// search finds the one handle whose message msg is, or is a copy of.
func search(msg *message.Message) *Handle {
	var best *Handle
	var bestLikeness, rivals int
	for slot := range slots.Range {
		h := slot.(*Slot).handle.Load()
		if h == nil {
			continue
		}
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

// likeness is 0 for a stranger. A copy shares its payload's memory with the original.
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
