package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// orderedNacks is how many nacks may be under way. A quorum queue merges those
	// beyond 32, and loses their order.
	orderedNacks = 16
	// safeAcks is how many ack frames may be under way when a channel closes. While a quorum queue
	// has 32 to apply, the broker keeps further ones in the channel, and drops them with it.
	safeAcks = 16
	// redeclareEvery is how soon a deleted exchange, binding or dead-letter queue is
	// back. The broker tells a consumer only of the deletion of its own queue.
	redeclareEvery = 10 * time.Second
)

// channel is the Channel on a broker. It owns the goroutines that cancel its
// consumer and declare its objects again. Those use the consuming connection, the
// only one that may touch an exclusive queue.
type channel struct {
	*transport.ConsumerChannel
	queue    *Queue
	link     *transport.Link
	helpers  *background.Group
	consumer *transport.Consumer // the latest
	// hasWayBack is set once the way back has been declared.
	hasWayBack atomic.Bool
	// cancelled is set while it has no consumer. acks counts the frames since the last cancel, by the
	// end of which the queue has applied all earlier ones.
	cancelled bool
	acks      atomic.Int64
}

func openChannel(ctx context.Context, q *Queue, link *transport.Link, report func(error)) (*channel, error) {
	open := link.OpenMovableChannel
	if q.Config.Queue.Exclusive {
		open = link.OpenConsumerChannel
	}
	ch, err := open(ctx)
	if err != nil {
		return nil, err
	}
	c := &channel{ConsumerChannel: ch, queue: q, link: link, helpers: background.NewGroup(context.Background())}
	// If the vhost has had retries, some may wait for a binding that was deleted with its queue.
	exchange, _ := q.Declarer.Prefix.WayBack(q.Back())
	if !q.Declarer.WithoutDeclare && declare.Verify(ctx, link, exchange) == nil {
		_ = c.DeclareWayBack(ctx) // The first retry tries again.
	}
	c.helpers.Go(func() { c.keepDeclaring(report) })
	return c, nil
}

// DeclareWayBack implements Channel.
func (c *channel) DeclareWayBack(ctx context.Context) error {
	if c.queue.Declarer.WithoutDeclare || c.hasWayBack.Load() {
		return nil
	}
	err := c.declareWayBack(ctx)
	if err == nil {
		c.hasWayBack.Store(true)
	}
	return err
}

func (c *channel) declareWayBack(ctx context.Context) error {
	exchange, binding := c.queue.Declarer.Prefix.WayBack(c.queue.Back())
	return declare.Unsaved(ctx, c.link, exchange, binding)
}

// keepDeclaring runs until Close. Even the look-up of WithoutDeclare keeps a
// classic queue from expiring while it has no consumer, as during a long job.
func (c *channel) keepDeclaring(report func(error)) {
	ctx := c.helpers.Context()
	for transport.Sleep(ctx, interval.Of(c.queue.Declarer.Prefix, redeclareEvery)) {
		deleted := c.queueIsMissing(ctx)
		err := c.queue.Declarer.Queue(ctx, c.link, c.queue.Queue)
		if c.hasWayBack.Load() {
			err = errors.Join(err, c.declareWayBack(ctx))
		}
		if deleted {
			c.Lose(fmt.Errorf("queue %s was deleted, or its node is down", plan.Quote(c.queue.Name)))
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, transport.ErrNotConnected) {
			report(err)
		}
	}
}

// queueIsMissing finds a deletion that the broker has not reported, as when there is no consumer to cancel.
func (c *channel) queueIsMissing(ctx context.Context) bool {
	queue := plan.Object{Kind: plan.Queue, Name: c.queue.Name}
	return errors.Is(declare.Verify(ctx, c.link, queue), transport.ErrMissing)
}

// Traits implements Channel.
func (c *channel) Traits() Traits {
	q := c.queue
	return Traits{
		Type: q.queueType(), Kind: q.consumerKind(c.link), Limit: q.limit(c.link),
		CancelsOnTimeout: c.link.AtLeast(4, 3) && !q.isStream(), Frame: c.link.Frame(),
	}
}

// Consume implements Channel.
func (c *channel) Consume(ctx context.Context, prefetch int, offset wire.Field) (<-chan amqp091.Delivery, error) {
	config := c.queue.Config.Consume
	// Qos.Global is ignored. With one consumer to a channel it would mean the
	// same, and quorum queues and RabbitMQ 4.3 refuse it.
	options := transport.ConsumeOptions{
		Queue: c.queue.Name, Prefetch: prefetch, Tag: c.queue.tag,
		Exclusive: config.Exclusive, NoLocal: config.NoLocal, Arguments: config.Arguments,
	}
	if from := cmp.Or(offset, c.queue.streamStart); from != nil {
		options.Arguments = amqp091.Table{}
		maps.Copy(options.Arguments, config.Arguments)
		options.Arguments[streamOffset] = from
	} else if c.queue.isStream() {
		c.queue.streamStart = resumeAt(config.Arguments[streamOffset], time.Now())
	}
	consumer, err := c.ConsumerChannel.Consume(ctx, options)
	if err != nil {
		return nil, declare.Advise("consume queue "+plan.Quote(c.queue.Name), err)
	}
	c.consumer = consumer
	c.cancelled = false
	return consumer.Deliveries, nil
}

// Cancel implements Channel. A failure shows as the loss of the channel.
func (c *channel) Cancel() {
	consumer := c.consumer
	c.cancelled = true
	c.acks.Store(0)
	c.helpers.Go(func() { _ = consumer.Cancel(c.helpers.Context()) })
}

// Ack implements Channel.
func (c *channel) Ack(tag uint64, multiple bool) error {
	c.acks.Add(1)
	return c.ConsumerChannel.Ack(tag, multiple)
}

// GiveBack implements Channel. It uses basic.nack, which from RabbitMQ 4.3 does
// not count towards a delivery limit. If the channel is gone, so are the messages.
func (c *channel) GiveBack(ctx context.Context, tags []uint64) {
	if len(tags) > 2*orderedNacks && c.queue.queueType() != Classic {
		_ = c.Call(ctx, func() error { return c.giveBackInOrder(tags) })
		return
	}
	for _, tag := range tags {
		_ = c.Nack(tag, false, true)
	}
}

// giveBackInOrder nacks a few messages at a time, and waits until the queue has those ready again.
// It does not wait if other consumers disturb the order anyway.
func (c *channel) giveBackInOrder(tags []uint64) error {
	const patience = 200 * time.Millisecond
	state, err := c.inspect()
	for group := range slices.Chunk(tags, orderedNacks) {
		for _, tag := range group {
			err = cmp.Or(err, c.Nack(tag, false, true))
		}
		want := state.Messages + len(group)
		deadline := time.Now().Add(patience)
		for err == nil && isAlone(state) && state.Messages < want && time.Now().Before(deadline) {
			state, err = c.inspect()
		}
	}
	return err
}

// isAlone tells whether the queue has no consumer but ours. A quorum queue counts ours for as long
// as it has unsettled messages, cancelled or not.
func isAlone(state amqp091.Queue) bool { return state.Consumers <= 1 }

func (c *channel) inspect() (amqp091.Queue, error) {
	return c.QueueDeclarePassive(c.queue.Name, true, false, false, false, nil)
}

// Close implements Channel.
func (c *channel) Close(first []uint64) {
	lost := c.Err() != nil
	mayDropAcks := !lost && c.cancelled && c.acks.Load() > safeAcks && c.queue.queueType() != Classic && !c.queue.isStream()
	c.helpers.Close()
	c.CloseAfter(func() {
		if mayDropAcks {
			c.awaitAcks()
		}
		if len(first) > 0 {
			_ = c.giveBackInOrder(append(first, c.fetchReturned()...))
		}
		// From RabbitMQ 4.3 a closed channel counts towards a delivery limit, and a nack does not.
		if c.link.AtLeast(4, 3) && !c.queue.isStream() && (lost || c.Channel.Cancel(c.queue.tag, false) == nil) {
			_ = c.Nack(0, true, true)
		}
	})
}

// awaitAcks gives a quorum queue time to apply the acks. It has once it counts no consumer. With
// other consumers or unsettled messages nothing shows that, and the whole time passes.
func (c *channel) awaitAcks() {
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if state, err := c.inspect(); err != nil || state.Consumers == 0 {
			return
		}
	}
}

// fetchReturned takes every message that came back to the queue earlier. A quorum
// queue would put ours behind them. With other consumers there is no order to keep.
func (c *channel) fetchReturned() (tags []uint64) {
	if state, err := c.inspect(); err != nil || !isAlone(state) {
		return nil
	}
	for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); {
		d, found, err := c.Get(c.queue.Name, false)
		if err != nil || !found {
			break
		}
		tags = append(tags, d.DeliveryTag)
		if !d.Redelivered {
			break
		}
	}
	return tags
}
