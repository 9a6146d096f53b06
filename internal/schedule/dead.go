package schedule

import (
	"context"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// AddDeadLetter adds an opened delivery to a batch, as a dead letter of queue.
func (b *Batch) AddDeadLetter(queue string, temporary bool, d amqp091.Delivery, death wire.Death) {
	m := transport.Message{Publishing: wire.Bury(d, death), Exchange: plan.DeadName(queue), IfUnroutable: transport.Redeclare}
	b.Add(m, plan.DeadObjects(queue, temporary)...)
}

// Bury makes an opened delivery a dead letter of queue.
func (s *Scheduler) Bury(ctx context.Context, queue string, temporary bool, d amqp091.Delivery, death wire.Death) error {
	batch := NewBatch(1)
	batch.AddDeadLetter(queue, temporary, d, death)
	if temporary {
		// Declaring each time renews the queue's lease, and remembers nothing
		// of queues that come and go.
		objects := batch.objects
		batch.objects, batch.Prepare = nil, func(link *transport.Link, _ bool) error {
			for _, o := range objects {
				if err := s.objects.provide(ctx, link, o); err != nil {
					return err
				}
			}
			return nil
		}
	}
	return s.Send(ctx, batch)
}
