package outbound

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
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

// NewBatch marshals, checks and seals the messages of one Publish, in their order.
func NewBatch(messages []*message.Message, params Params) (backend.Batch, error) {
	batch := backend.Batch{Messages: make([]backend.Message, len(messages)), Checked: true, Refusable: true}
	now := time.Now()
	for i, msg := range messages {
		request, err := prepareKeyed(msg, params, now)
		if err != nil {
			return backend.Batch{}, err
		}
		if request != nil {
			batch.Messages[i] = backend.Message{To: params.To, Wait: max(time.UnixMilli(request.Due).Sub(now), 0), Keyed: request}
			continue
		}
		out, err := prepare(draft{Message: msg}, params.Marshaler, now, params.Frame)
		if err != nil {
			return backend.Batch{}, err
		}
		delayed := out.Wait > 0
		overdue := out.isHeldThoughOverdue(params.To)
		total := out.Wait
		// Only a time to live needs the rounded wait, and only a long one can be refused.
		if delayed && (out.hasTTL || out.Wait > params.Backend.Limit()) {
			total, err = params.Backend.Round(out.Wait)
			if err != nil {
				return backend.Batch{}, fmt.Errorf("message %s: %w", plan.Quote(msg.UUID), err)
			}
		}
		batch.Messages[i] = backend.Message{
			Publishing: out.Seal(params.To, total), To: params.To,
			Delayed: delayed, Wait: out.Wait, Overdue: overdue, Mandatory: params.Mandatory && !delayed && !overdue,
		}
	}
	return batch, nil
}
