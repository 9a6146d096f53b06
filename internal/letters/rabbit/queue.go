package rabbit

import (
	"context"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// lookAgain spaces out the look-ups of renewers that are missing, since the broker logs each.
const lookAgain = 2 * time.Second

// deadQueue counts the letters and the consumers of a queue of dead letters, for one call. It leaves
// out the consumers that programs keep there only so that it does not expire, which hold no letter.
type deadQueue struct {
	link  *transport.Link
	queue string
	// renewers is the queue that has a consumer for each of those. See plan.Prefix.Renewers.
	renewers      string
	renewersExist bool
	lookedAt      time.Time
}

// deadQueue returns the dead letters of a queue.
func (s Store) deadQueue(link *transport.Link, queue string) *deadQueue {
	dead := plan.DeadName(queue)
	return &deadQueue{link: link, queue: dead, renewers: s.Prefix.Renewers(dead).Name}
}

// count is for a caller that has no consumer on the queue.
func (q *deadQueue) count(ctx context.Context) (amqp091.Queue, error) {
	var (
		state  amqp091.Queue
		gotOne bool
	)
	err := q.link.Do(ctx, func(ch *amqp091.Channel) (err error) {
		state, err = ch.QueueDeclarePassive(q.queue, true, false, false, false, nil)
		if err != nil || state.Messages+state.Consumers > 0 {
			return err
		}
		// A quorum queue that does not answer in time is reported as empty too.
		_, gotOne, err = ch.Get(q.queue, false)
		return err
	})
	switch code := transport.Code(err); {
	case code == amqp091.NotFound:
		return amqp091.Queue{}, fmt.Errorf("queue %s is %w: %w", plan.Quote(q.queue), transport.ErrMissing, err)
	case code == amqp091.AccessRefused && state.Name != "": // This user may count, but not read.
	case err != nil:
		return amqp091.Queue{}, err
	case gotOne:
		return amqp091.Queue{Consumers: 1}, nil // Ourselves, until that channel has closed.
	}
	return q.withoutRenewers(ctx, state, 0), nil
}

// withoutRenewers corrects the count of consumers, of which the caller may have so many itself.
func (q *deadQueue) withoutRenewers(ctx context.Context, state amqp091.Queue, own int) amqp091.Queue {
	if !q.renewersExist && (state.Consumers <= own || time.Since(q.lookedAt) < lookAgain) {
		return state
	}
	renewers, err := q.link.Inspect(ctx, q.renewers)
	q.renewersExist = err == nil
	q.lookedAt = time.Now()
	state.Consumers = max(state.Consumers-renewers.Consumers, 0)
	return state
}
