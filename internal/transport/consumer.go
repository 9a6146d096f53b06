package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// ConsumersPerChannel is how many consumers a channel may have at once. It is
// Amazon MQ's limit. A broker does not announce its own, and closes the whole
// connection of a client that exceeds it.
const ConsumersPerChannel = 10

// ErrCancelled is the broker ending a consumer, and taking its messages back.
var ErrCancelled = errors.New("the broker cancelled the consumer: its queue was deleted, or it timed out")

// ConsumerChannel is a channel for up to [ConsumersPerChannel] consumers, which
// share its fate: when the broker cancels one or closes the channel, all count
// as lost, and the owner should call Close. It owns the goroutine that watches
// for that.
//
// Acks and nacks go straight to the embedded channel. A request that awaits an
// answer goes through Call.
type ConsumerChannel struct {
	*amqp091.Channel
	link *Link
	// requests keeps requests apart, whose answers amqp091 would mix up.
	requests *Lock
	alive    context.Context
	lose     context.CancelCauseFunc
	// started counts the consumers there have been, and active those not yet cancelled.
	started, active atomic.Int32
}

// openCountedChannel opens a channel that the link has counted already, and counts it
// out when it ends.
func (l *Link) openCountedChannel(ctx context.Context) (*ConsumerChannel, error) {
	ch, err := l.open(ctx, func(*amqp091.Channel) error { return nil })
	if err != nil {
		l.consumerChannels.Add(-1)
		return nil, err
	}
	alive, lose := context.WithCancelCause(context.Background())
	c := &ConsumerChannel{Channel: ch, link: l, requests: NewLock(), alive: alive, lose: lose}
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	cancelled := ch.NotifyCancel(make(chan string))
	watching := l.workers.Go(func() {
		c.watch(cancelled, closed)
		l.consumerChannels.Add(-1)
	})
	if !watching {
		l.consumerChannels.Add(-1)
		lose(ErrNotConnected)
		return nil, ErrNotConnected
	}
	return c, nil
}

// watch reads until the channel has closed. RabbitMQ 4.3 sends a basic.cancel for
// each message that times out, and one that is not read stalls the connection.
func (c *ConsumerChannel) watch(cancelled <-chan string, closed <-chan *amqp091.Error) {
	for range cancelled {
		c.lose(ErrCancelled)
	}
	var reason error = cmp.Or(<-closed, amqp091.ErrClosed)
	if !isChannelError(reason) {
		reason = fmt.Errorf("%w: %w", ErrNotConnected, reason)
	}
	c.lose(reason)
}

// Context ends as soon as the channel is lost or closed, while amqp091 may go on
// handing out deliveries that the broker has taken back. Its cause is
// ErrCancelled, the broker's *amqp091.Error, ErrNotConnected, or ErrClosed after Close.
func (c *ConsumerChannel) Context() context.Context { return c.alive }

// Err is the cause of Context, or nil while the channel works.
func (c *ConsumerChannel) Err() error { return context.Cause(c.alive) }

// Lose makes the channel count as lost, for a cause that the broker does not report on it.
func (c *ConsumerChannel) Lose(cause error) { c.lose(cause) }

// Call is [Link.Call] for a request on this channel. If it fails, the state of
// the channel is unknown, so the channel counts as lost.
func (c *ConsumerChannel) Call(ctx context.Context, request func() error) error {
	err := c.requests.Acquire(ctx, c.link)
	if err == nil {
		err = c.link.call(ctx, request, c.requests.Release)
	}
	if err != nil && !c.IsClosed() { // A closed channel has a better reason, which watch gives.
		c.lose(err)
	}
	return err
}

// Close gives all that is unacked back to its queues. It waits a short while at most.
func (c *ConsumerChannel) Close() { c.CloseAfter(func() {}) }

// CloseAfter is Close after some last requests, which go straight to the embedded channel.
func (c *ConsumerChannel) CloseAfter(last func()) {
	c.lose(ErrClosed)
	done := make(chan struct{})
	started := c.link.workers.Go(func() {
		defer close(done)
		// A request that its caller gave up on may still await its answer.
		if c.requests.Acquire(context.Background(), c.link) == nil {
			defer c.requests.Release()
			last()
		}
		_ = c.Channel.Close()
	})
	if started {
		select {
		case <-done:
		case <-time.After(closeGrace):
		}
	}
}

// ConsumeOptions describes a consumer.
type ConsumeOptions struct {
	Queue string
	// Prefetch is how many messages it may hold unacked. Zero is no limit.
	Prefetch int
	// Tag is made up if it is empty.
	Tag                         string
	AutoAck, Exclusive, NoLocal bool
	Arguments                   amqp091.Table
}

// Consumer receives the messages of one queue.
type Consumer struct {
	// Channel may have other consumers too. Its Context tells of this one's loss.
	Channel *ConsumerChannel
	// Deliveries closes after Cancel, and some time after the channel is lost.
	Deliveries <-chan amqp091.Delivery
	tag        string
	cancelled  atomic.Bool
}

// Consume starts a consumer on a new channel, which the caller closes.
func (l *Link) Consume(ctx context.Context, options ConsumeOptions) (*Consumer, error) {
	channel, err := l.OpenConsumerChannel(ctx)
	if err != nil {
		return nil, err
	}
	consumer, err := channel.Consume(ctx, options)
	if err != nil {
		channel.Close()
	}
	return consumer, err
}

// Consume starts one more consumer on the channel. A refusal by the broker ends them all.
func (c *ConsumerChannel) Consume(ctx context.Context, options ConsumeOptions) (*Consumer, error) {
	if c.active.Add(1) > ConsumersPerChannel {
		c.active.Add(-1)
		return nil, fmt.Errorf("a channel can have %d consumers at most", ConsumersPerChannel)
	}
	c.started.Add(1)
	consumer := &Consumer{Channel: c, tag: cmp.Or(options.Tag, "millpond-"+rand.Text())}
	err := c.Call(ctx, func() (err error) {
		if err := c.Qos(options.Prefetch, 0, false); err != nil {
			return err
		}
		consumer.Deliveries, err = c.Channel.Consume(
			options.Queue, consumer.tag, options.AutoAck, options.Exclusive, options.NoLocal, false, options.Arguments)
		return err
	})
	if err != nil {
		return nil, err
	}
	return consumer, nil
}

// Cancel stops further deliveries. Those that were made stay unacked, and can
// still be settled. A second call does nothing.
func (c *Consumer) Cancel(ctx context.Context) error {
	if c.cancelled.Swap(true) {
		return nil
	}
	defer c.Channel.active.Add(-1)
	return c.Channel.Call(ctx, func() error { return c.Channel.Cancel(c.tag, false) })
}

// AckOldest acks the consumer's oldest unacked deliveries, given in order. That
// takes one frame, unless such an ack could cover another consumer's too.
func (c *Consumer) AckOldest(tags []uint64) error {
	if len(tags) > 0 && c.Channel.started.Load() == 1 {
		return c.Channel.Ack(tags[len(tags)-1], true)
	}
	for _, tag := range tags {
		if err := c.Channel.Ack(tag, false); err != nil {
			return err
		}
	}
	return nil
}

// Batch waits for one delivery, and adds those that come within window of it, up
// to most. The batch is empty if giveUp, which may be nil, yields first. It fails
// once ctx has ended or the channel is lost, and must not follow Cancel.
func (c *Consumer) Batch(ctx context.Context, most int, window time.Duration, giveUp <-chan time.Time) ([]amqp091.Delivery, error) {
	var batch []amqp091.Delivery
	deliveries := c.Deliveries
	for len(batch) < most && c.Channel.Err() == nil {
		select {
		case d, open := <-deliveries:
			if !open {
				deliveries = nil // The reason follows in a moment.
				continue
			}
			if len(batch) == 0 {
				giveUp = time.After(window)
			}
			batch = append(batch, d)
		case <-giveUp:
			most = 0
		case <-c.Channel.alive.Done():
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	if err := c.Channel.Err(); err != nil {
		return nil, err
	}
	return batch, nil
}

// PauseAfterDeletion comes before a queue that may just have been deleted is declared again.
// On RabbitMQ 3 each channel that consumed it looks for it every 30 ms for a moment. One that
// finds the new queue consumes again without telling its client, and passes no message on.
func (l *Link) PauseAfterDeletion(ctx context.Context) {
	if !l.AtLeast(4, 0) {
		Sleep(ctx, 200*time.Millisecond)
	}
}
