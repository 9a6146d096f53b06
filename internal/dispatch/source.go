package dispatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// errCancelled is the broker taking a consumer's messages back.
var errCancelled = errors.New("the broker cancelled the consumer: its queue was deleted, or it timed out")

// source is a consumer of an inbox or an index.
type source struct {
	link       *transport.Link
	ch         *amqp091.Channel
	deliveries <-chan amqp091.Delivery
	// shared is set if the inbox and the index are on one channel.
	shared bool
	// own is set if the source opened its channel.
	own bool
}

// openSource consumes a queue, on the channel of with if that is not nil. It
// calls end when the consumer is lost: amqp091 would first hand out all that it has buffered.
func openSource(ctx context.Context, link *transport.Link, with *source, queue string, prefetch int, end context.CancelCauseFunc) (*source, error) {
	s := &source{link: link, own: with == nil}
	consume := func(ch *amqp091.Channel) (err error) {
		if err := ch.Qos(prefetch, 0, false); err != nil {
			return err
		}
		s.deliveries, err = ch.Consume(queue, "", false, false, false, false, nil)
		return err
	}
	advise := func(err error) error { return declare.Advise("consume queue "+plan.Quote(queue), err) }
	if with != nil {
		with.shared = true
		s.ch = with.ch
		return s, advise(link.Call(ctx, func() error { return consume(with.ch) }))
	}

	// Each has room for all that can come, so the connection never waits.
	closed := make(chan *amqp091.Error, 1)
	cancelled := make(chan string, 2)
	ch, err := link.Open(ctx, func(ch *amqp091.Channel) error {
		ch.NotifyClose(closed)
		ch.NotifyCancel(cancelled)
		return consume(ch)
	})
	if err != nil {
		return nil, advise(err)
	}
	s.ch = ch
	go func() { // It ends with the channel, at the latest with the connection.
		if _, byBroker := <-cancelled; byBroker {
			end(errCancelled)
		} else if reason := <-closed; reason != nil && reason.Recover {
			end(fmt.Errorf("consume queue %s: %w", plan.Quote(queue), reason))
		} else {
			end(transport.ErrNotConnected)
		}
	}()
	return s, nil
}

// ackAll acks deliveries that are the oldest unacked ones of the source.
func (s *source) ackAll(tags []uint64) error {
	if len(tags) > 0 && !s.shared {
		return s.ch.Ack(tags[len(tags)-1], true)
	}
	for _, tag := range tags {
		if err := s.ch.Ack(tag, false); err != nil {
			return err
		}
	}
	return nil
}

// close gives all that is unacked back to the queue.
func (s *source) close() {
	if s.own {
		s.link.Finish(s.ch, func() {})
	}
}
