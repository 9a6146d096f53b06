package ladder

import (
	"context"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

func deadLetter(queue string, letter amqp091.Publishing) transport.Message {
	return transport.Message{Publishing: letter, Exchange: plan.DeadName(queue), IfUnroutable: transport.Redeclare}
}

// StoreDeadLetters implements backend.Backend.
func (s *Ladder) StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	link, err := s.conn.Link(ctx)
	if err != nil {
		return err
	}
	b := &routed{}
	for _, letter := range letters {
		b.add(deadLetter(queue.Key, letter))
	}
	temporary := queue.Mode == plan.ToTemporary
	objects := plan.DeadObjects(queue.Key, temporary)
	if !temporary {
		b.objects = objects
		return s.send(ctx, link, b)
	}
	// Declaring each time renews the queue's lease, and remembers nothing
	// of queues that come and go.
	b.declare = func(ctx context.Context, _ bool) error {
		for _, o := range objects {
			if err := s.objects.provide(ctx, link, o); err != nil {
				return err
			}
		}
		return nil
	}
	return s.send(ctx, link, b)
}
