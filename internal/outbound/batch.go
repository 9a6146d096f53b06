package outbound

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Params says where the messages of one Publish go.
type Params struct {
	// Topic is that to which the messages' keys belong.
	Topic     string
	To        plan.Destination
	Marshaler amqp.Marshaler
	// Mandatory concerns the messages that are not delayed.
	Mandatory bool
	// Frame is the connection's frame size.
	Frame int
	// Backend is asked how long a delay will really take.
	Backend backend.Backend
}

// Batch is the messages of one Publish, in their order.
type Batch struct {
	Messages []backend.Message
	// Requests is nil if no message has a rule. Otherwise it has, at the place of each
	// that does, the request to its dispatcher. Such a request holds all of the
	// message, whose entry in Messages has only its destination and its wait.
	Requests []keyed.Item
}

// NewBatch marshals, checks and seals the messages of one Publish.
func NewBatch(messages []*message.Message, params Params) (Batch, error) {
	batch := Batch{Messages: make([]backend.Message, len(messages))}
	now := time.Now()
	for i, msg := range messages {
		if msg == nil {
			return Batch{}, fmt.Errorf("%w: the message is nil", wire.ErrInvalid)
		}
		if err := batch.set(i, msg, params, now); err != nil {
			return Batch{}, fmt.Errorf("message %s: %w", plan.Quote(msg.UUID), err)
		}
	}
	return batch, nil
}

// set puts a message at place i of the batch.
func (b *Batch) set(i int, msg *message.Message, params Params, now time.Time) error {
	r, hasRule, err := rule.Of(msg)
	if err != nil {
		return err
	}
	if !hasRule {
		b.Messages[i], err = preparePlain(msg, params, now)
		return err
	}
	if b.Requests == nil {
		b.Requests = make([]keyed.Item, len(b.Messages))
	}
	b.Requests[i], err = prepareKeyed(msg, r, params, now)
	b.Messages[i].To = params.To
	if m, isMessage := b.Requests[i].(*keyed.Message); isMessage {
		b.Messages[i].Wait = max(time.UnixMilli(m.Due).Sub(now), 0)
	}
	return err
}

// preparePlain seals a message that has no rule.
func preparePlain(msg *message.Message, params Params, now time.Time) (backend.Message, error) {
	out, err := prepare(draft{Message: msg}, params.Marshaler, now, params.Frame)
	if err != nil {
		return backend.Message{}, err
	}
	var total time.Duration
	if out.Wait > 0 {
		total, err = params.Backend.Round(out.Wait)
		if err != nil {
			return backend.Message{}, err
		}
	}
	m := backend.Message{Publishing: out.Seal(params.To, total), To: params.To, Wait: out.Wait}
	switch {
	case out.Wait > 0:
		m.Handling = backend.Delayed
	case out.isHeldThoughOverdue(params.To):
		m.Handling = backend.DirectOrHeld
	case params.Mandatory:
		m.Handling = backend.Mandatory
	}
	return m, nil
}
