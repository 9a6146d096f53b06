package election

import (
	"context"
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// copiesTimeout ends a read of the queue of copies that has fewer messages than were counted.
	copiesTimeout = 2 * time.Second
	// dropPrefetch keeps few copies in memory while they are only being removed.
	dropPrefetch = 64
)

func (b *broker) CountCopies(ctx context.Context) (int, error) {
	config := b.all.config
	err := config.Provide(ctx, b.link, b.name.CopyObjects()...)
	if err == nil {
		err = config.Ladder.Keep(ctx, b.link, b.name.Copies())
	}
	if err != nil {
		return 0, publishFault(err)
	}
	return b.link.Depth(ctx, b.name.Copies())
}

func (b *broker) ReadCopies(ctx context.Context, n int, read func(body []byte)) error {
	n = min(n, allMessages)
	return b.consumeCopies(ctx, n, n, func(d amqp091.Delivery) error {
		read(d.Body)
		return nil
	})
}

// DropCopies acks no more than n. The broker takes back those that it has sent beyond them.
func (b *broker) DropCopies(ctx context.Context, n int) error {
	return b.consumeCopies(ctx, n, dropPrefetch, func(d amqp091.Delivery) error { return d.Ack(false) })
}

// consumeCopies passes on the first n messages of the queue of copies. What use does not ack goes back.
func (b *broker) consumeCopies(ctx context.Context, n, prefetch int, use func(amqp091.Delivery) error) error {
	if n == 0 {
		return nil
	}
	ch, err := b.link.OpenMovableChannel(ctx)
	if errors.Is(err, transport.ErrNoChannel) {
		ch, err = b.link.OpenConsumerChannel(ctx) // This may use a reserved channel, but not for long.
	}
	if err != nil {
		return err
	}
	defer ch.Close()
	consumer, err := ch.Consume(ctx, transport.ConsumeOptions{Queue: b.name.Copies(), Prefetch: prefetch})
	if err != nil {
		return publishFault(err)
	}
	for range n {
		one, err := consumer.Batch(ctx, 1, 0, time.After(copiesTimeout))
		if len(one) == 0 {
			return err
		}
		if err := use(one[0]); err != nil {
			return err
		}
	}
	return nil
}
