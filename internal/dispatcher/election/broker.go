package election

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dispatcher"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// allMessages is the largest prefetch. A quorum queue takes zero to mean 2,000.
	allMessages = math.MaxUint16
	// fullInboxWait is how long carriers wait on the ladder if a policy has bounded their inbox.
	fullInboxWait = time.Second
)

// broker implements dispatcher.Broker for one term.
type broker struct {
	*candidate
	link *transport.Link
	// ctx is the term's, and end ends it.
	ctx          context.Context
	end          context.CancelCauseFunc
	inbox, index *consumer
}

// consumer implements dispatcher.Consumer.
type consumer struct {
	*transport.Consumer
	deliveries <-chan amqp091.Delivery
}

func (c *consumer) Deliveries() <-chan amqp091.Delivery { return c.deliveries }
func (c *consumer) AckOldest(tags []uint64) error       { return c.explain(c.Consumer.AckOldest(tags)) }
func (c *consumer) Ack(tag uint64) error                { return c.explain(c.Channel.Ack(tag, false)) }
func (c *consumer) Reject(tag uint64) error             { return c.explain(c.Channel.Reject(tag, false)) }

// explain replaces amqp091's "channel is not open" with the reason why it was closed.
func (c *consumer) explain(err error) error {
	if err == nil {
		return nil
	}
	<-c.Channel.Context().Done()
	return channelFault(c.Channel.Err())
}

// channelFault wraps the loss of a consumer's channel in the error of package dispatcher that
// fits, if one does.
func channelFault(err error) error {
	switch {
	case transport.Code(err) != amqp091.PreconditionFailed:
		return err
	case strings.Contains(err.Error(), "timed out"):
		return fmt.Errorf("%w: %w", dispatcher.ErrConsumerTimeout, err)
	}
	return publishFault(err) // Answers are published on the inbox's channel.
}

// publishFault does the same for a failed publish. The only precondition that millpond's own
// messages can fail is their size.
func publishFault(err error) error {
	switch {
	case transport.Code(err) == amqp091.PreconditionFailed && strings.Contains(err.Error(), "size"):
		return fmt.Errorf("%w: %w", dispatcher.ErrTooLarge, err)
	case declare.IsRefusal(err):
		return fmt.Errorf("%w: %w", dispatcher.ErrRefused, err)
	}
	return err
}

// openChannel returns a channel whose loss ends the term. The caller closes it.
func (b *broker) openChannel() (*transport.ConsumerChannel, error) {
	ch, err := b.link.OpenMovableChannel(b.ctx)
	if err != nil {
		return nil, err
	}
	// The term must end at once, since amqp091 may still hand out the channel's deliveries.
	context.AfterFunc(ch.Context(), func() {
		err := channelFault(ch.Err())
		if errors.Is(err, transport.ErrCancelled) && b.link.AtLeast(4, 3) {
			err = fmt.Errorf("%w, or a queue was deleted: %w", dispatcher.ErrConsumerTimeout, err)
		}
		b.end(err)
	})
	return ch, nil
}

func (b *broker) consume(ch *transport.ConsumerChannel, options transport.ConsumeOptions) (*consumer, error) {
	started, err := ch.Consume(b.ctx, options)
	if err != nil {
		return nil, declare.Advise("consume queue "+plan.Quote(options.Queue), err)
	}
	return &consumer{Consumer: started, deliveries: started.Deliveries}, nil
}

// inboxOptions turns the consumer timeout off where it would reorder the inbox. From
// RabbitMQ 4.3 it gives a successor only the requests that have timed out, and then new ones,
// ahead of the rest. The index keeps its timeout, which ends the term of a stuck dispatcher.
func (b *broker) inboxOptions() transport.ConsumeOptions {
	options := transport.ConsumeOptions{Queue: b.name.Name(), Prefetch: keyed.Prefetch}
	if b.link.AtLeast(4, 3) {
		options.Arguments = amqp091.Table{"x-consumer-timeout": int64(math.MaxInt32)}
	}
	return options
}

// giveBack returns dispatcher.Config.GiveBack.
func (b *broker) giveBack() func(tag uint64, asFailed bool) error {
	if !b.link.AtLeast(4, 3) {
		return nil
	}
	return func(tag uint64, asFailed bool) error {
		if asFailed {
			return b.index.explain(b.index.Channel.Reject(tag, true))
		}
		return b.index.explain(b.index.Channel.Nack(tag, false, true))
	}
}

func (b *broker) Inbox() dispatcher.Consumer { return b.inbox }
func (b *broker) Index() dispatcher.Consumer { return b.index }

func (b *broker) Append(ctx context.Context, queue string, bodies [][]byte) error {
	to := plan.Destination{Mode: plan.Hold, Exchange: b.name.Prefix.Keyed(), Key: queue}
	var batch ladder.Batch
	for _, body := range bodies {
		p := amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: body}
		batch.Messages = append(batch.Messages, backend.Message{Publishing: p, To: to, Handling: backend.Mandatory})
	}
	return publishFault(b.all.config.Ladder.SendOn(ctx, b.link, batch))
}

func (b *broker) Send(ctx context.Context, carriers []backend.Message) error {
	err := b.all.config.Ladder.SendOn(ctx, b.link, ladder.Batch{Messages: carriers})
	if errors.Is(err, transport.ErrRejected) {
		// The inbox is full, and only this dispatcher can make room in it. So the carriers wait on the
		// ladder first.
		for i := range carriers {
			carriers[i].Handling = backend.Delayed
			carriers[i].Wait = max(carriers[i].Wait, fullInboxWait)
		}
		err = b.all.config.Ladder.SendOn(ctx, b.link, ladder.Batch{Messages: carriers})
	}
	return publishFault(err)
}

func (b *broker) StoreDeadLetter(ctx context.Context, letter amqp091.Publishing) error {
	err := b.all.config.Ladder.StoreDeadLetters(ctx, plan.Back(b.name.Prefix.Inboxes(), false), letter)
	if errors.Is(err, wire.ErrInvalid) || errors.Is(err, transport.ErrRejected) {
		return fmt.Errorf("%w: %w", dispatcher.ErrRefused, err)
	}
	return publishFault(err)
}

// Answer uses the inbox's channel, so an answer is on its way before its request is acked.
func (b *broker) Answer(answer keyed.Answer) error {
	if b.all.deliver(answer) {
		return nil
	}
	return b.inbox.explain(b.inbox.Channel.Publish(b.name.Prefix.Keyed(), answer.To, false, false, amqp091.Publishing{Body: answer.Encode()}))
}

func (b *broker) Ready(ctx context.Context, queue string) (int, error) {
	ready, err := b.link.Depth(ctx, queue)
	if errors.Is(err, transport.ErrMissing) {
		return 0, nil
	}
	return ready, err
}
