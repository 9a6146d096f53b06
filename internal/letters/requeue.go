package letters

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Count is how many dead letters a queue has. A queue that exists but has
// never had one has no dead-letter queue.
func Count(ctx context.Context, link *transport.Link, queue string) (int, error) {
	n, err := link.Depth(ctx, plan.DeadName(queue))
	if errors.Is(err, transport.ErrMissing) {
		if _, err = link.Depth(ctx, queue); isExclusive(err) {
			err = nil
		}
	}
	return n, err
}

func isExclusive(err error) bool { return transport.Code(err) == amqp091.ResourceLocked }

// Requeuer sends dead letters back to one queue.
type Requeuer struct {
	scheduler *ladder.Ladder
	back      plan.Destination
	exchange  string
	spread    time.Duration
}

// NewRequeuer checks that the queue exists, and makes a way back to it.
func NewRequeuer(ctx context.Context, link *transport.Link, scheduler *ladder.Ladder, queue string, spread time.Duration) (*Requeuer, error) {
	if err := scheduler.Check(spread); err != nil {
		return nil, err
	}
	r := &Requeuer{scheduler: scheduler, back: plan.Back(queue, false), spread: spread}
	_, err := link.Depth(ctx, queue)
	if isExclusive(err) {
		// No one else may bind an exclusive queue, so only the default exchange reaches it.
		if spread > 0 {
			return nil, errors.New("a requeue to an exclusive queue cannot be spread")
		}
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	withKey := plan.Destination{Mode: plan.ToQueueWithKey, Key: queue}
	if exchange, _ := scheduler.Prefix.WayBack(withKey); declare.Verify(ctx, link, exchange) == nil {
		r.back = withKey // As the queue's own retries go.
	}
	exchange, binding := scheduler.Prefix.WayBack(r.back)
	if r.exchange = exchange.Name; scheduler.MayDeclare() {
		err = declare.Objects(ctx, link, exchange, binding)
	}
	return r, err
}

// Send returns once the broker has confirmed a copy of each parsed letter.
func (r *Requeuer) Send(ctx context.Context, dead []amqp091.Delivery) error {
	var batch backend.Batch
	now := time.Now()
	for _, d := range dead {
		wait := plan.Jitter(0, r.spread, spreadSteps, rand.Int64N)
		m := backend.Copy(d, Revival(d, r.back, now.Add(wait)), wait)
		if r.spread == 0 {
			m.Delayed = false
			m.Mandatory = true
		}
		if r.exchange == "" {
			m.To = plan.Destination{Mode: plan.Hold, Key: r.back.Key}
		}
		batch.Messages = append(batch.Messages, m)
	}
	return r.scheduler.Send(ctx, batch)
}

// spreadSteps is the fewest arrival times that a spread has, where its length allows.
const spreadSteps = 100
