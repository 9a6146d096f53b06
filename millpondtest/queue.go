package millpondtest

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// preset has the prefetch and the delivery limit of every queue here.
var preset = millpond.NewQueueConfig("")

// queue behaves as a preset's quorum queue does. Its broker's lock guards it.
type queue struct {
	name   string
	broker *Broker
	// returned messages go out before fresh ones.
	returned, fresh []queuedMessage
	// consumers are served round robin: the one that gets a message goes to the back.
	consumers []*channel
}

// queuedMessage is a message, and how often it has come back.
type queuedMessage struct {
	amqp091.Delivery
	returns int
}

func (q *queue) push(d amqp091.Delivery) {
	q.fresh = append(q.fresh, queuedMessage{Delivery: d})
	q.deliver()
}

// ready lists the messages that no consumer has, in the order in which they would go out.
func (q *queue) ready() []queuedMessage { return slices.Concat(q.returned, q.fresh) }

// deliver sends messages to the consumers that have room.
func (q *queue) deliver() {
	for len(q.returned)+len(q.fresh) > 0 {
		i := slices.IndexFunc(q.consumers, func(c *channel) bool { return len(c.unacked) < c.prefetch })
		if i < 0 {
			return
		}
		c := q.consumers[i]
		q.consumers = append(slices.Delete(q.consumers, i, i+1), c)
		from := &q.returned
		if len(q.returned) == 0 {
			from = &q.fresh
		}
		c.send((*from)[0])
		*from = (*from)[1:]
	}
}

// Open implements consume.Source.
func (q *queue) Open(context.Context, func(error)) (consume.Channel, error) {
	return &channel{queue: q, mu: &q.broker.mu, unacked: map[uint64]queuedMessage{}}, nil
}

// channel is a consume.Channel with one consumer, which is never lost. It owns that
// consumer's unacked messages. mu is the broker's lock.
type channel struct {
	queue      *queue
	mu         *sync.Mutex
	prefetch   int
	deliveries chan amqp091.Delivery
	lastTag    uint64
	unacked    map[uint64]queuedMessage
}

func (c *channel) send(m queuedMessage) {
	c.lastTag++
	c.unacked[c.lastTag] = m
	d := wire.Returned(m.Delivery, m.returns)
	d.DeliveryTag = c.lastTag
	d.Body = bytes.Clone(d.Body)
	c.deliveries <- d // It has room for the whole prefetch.
}

func (c *channel) Consume(_ context.Context, prefetch int, _ wire.Field) (<-chan amqp091.Delivery, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.prefetch = prefetch
	c.deliveries = make(chan amqp091.Delivery, prefetch)
	c.queue.consumers = append(c.queue.consumers, c)
	c.queue.deliver()
	return c.deliveries, nil
}

func (c *channel) Cancel() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.queue.consumers, c); i >= 0 {
		c.queue.consumers = slices.Delete(c.queue.consumers, i, i+1)
		close(c.deliveries)
	}
}

func (c *channel) Ack(tag uint64, multiple bool) error { return c.Nack(tag, multiple, false) }

func (c *channel) Reject(tag uint64, requeue bool) error { return c.Nack(tag, false, requeue) }

func (c *channel) Nack(tag uint64, multiple, requeue bool) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	tags := []uint64{tag}
	if multiple {
		tags = slices.DeleteFunc(slices.Sorted(maps.Keys(c.unacked)), func(other uint64) bool { return other > tag })
	}
	back := c.takeBack(tags)
	if requeue {
		c.queue.returned = append(c.queue.returned, back...)
	}
	c.queue.deliver()
	return nil
}

func (c *channel) GiveBack(_ context.Context, tags []uint64) {
	for _, tag := range tags {
		_ = c.Nack(tag, false, true) // It cannot fail.
	}
}

func (c *channel) Close([]uint64) {
	c.Cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	back := c.takeBack(slices.Sorted(maps.Keys(c.unacked)))
	c.queue.returned = append(back, c.queue.returned...)
	c.queue.deliver()
}

// takeBack removes unacked messages, and counts a return for each.
func (c *channel) takeBack(tags []uint64) (back []queuedMessage) {
	for _, tag := range tags {
		m := c.unacked[tag]
		delete(c.unacked, tag)
		m.returns++
		back = append(back, m)
	}
	return back
}

func (c *channel) Traits() consume.Traits {
	limit, _ := wire.Integer(preset.Queue.Arguments[plan.ArgDeliveryLimit])
	return consume.Traits{Limit: consume.Limit{Returns: int(limit), Then: consume.ToDeadLetters}, Type: consume.Quorum, Frame: wire.DefaultFrame}
}

func (c *channel) Context() context.Context             { return context.Background() }
func (c *channel) DeclareWayBack(context.Context) error { return nil }
