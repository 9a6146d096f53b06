package ladder

import (
	"context"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// StoreDeadLetters adds sealed letters to the dead letters of a queue.
func (l *Ladder) StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	link, err := l.conn.Link(ctx)
	if err != nil {
		return err
	}
	messages := make([]transport.Message, len(letters))
	for i, letter := range letters {
		if err := wire.Check(letter, link.Frame()); err != nil {
			return err
		}
		messages[i] = transport.Message{Publishing: letter, Exchange: plan.DeadName(queue.Key), IfUnroutable: transport.Redeclare}
	}
	if err := l.ensureDeadLetters(ctx, link, queue); err != nil {
		return err
	}
	return link.Send(ctx, transport.Batch{Messages: messages, Redeclare: func([]transport.Message) error {
		l.Declared.Forget(link, plan.DeadObjects(queue.Key, false)...)
		return l.ensureDeadLetters(ctx, link, queue)
	}})
}

// ensureDeadLetters makes sure of a queue's dead-letter queue, and that it does not expire too soon.
func (l *Ladder) ensureDeadLetters(ctx context.Context, link *transport.Link, queue plan.Destination) error {
	if queue.Mode != plan.ToTemporary {
		if err := l.Declared.Ensure(ctx, link, nil, plan.DeadObjects(queue.Key, false)...); err != nil {
			return err
		}
		return l.ListDeadLetters(ctx, link, queue.Key)
	}
	// Declaring each time renews the lease of this classic queue, and remembers
	// nothing of queues that come and go.
	for _, o := range plan.DeadObjects(queue.Key, true) {
		if err := l.Declared.Uncached(ctx, link, o); err != nil {
			return err
		}
	}
	return nil
}
