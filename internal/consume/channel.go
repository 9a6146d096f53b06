package consume

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// orderedNacks is how many nacks may be under way. A quorum queue merges those
// beyond 32, and loses their order.
const orderedNacks = 16

var (
	errCancelled = errors.New("the broker cancelled the consumer")
	// RabbitMQ 4.3 gives -1 where it has to close the channel.
	timedOut = regexp.MustCompile(`acknowledgement on channel \d+ timed out\. Timeout value used: (-?\d+) ms`)
)

// channel is the Channel on a broker. It owns the goroutines that watch it,
// cancel its consumer and restore its declarations.
type channel struct {
	*amqp091.Channel
	*declarations
	queue  *Queue
	link   *transport.Link
	traits Traits

	// open ends when Close begins.
	open    context.Context
	closing context.CancelFunc
	helpers sync.WaitGroup

	losing sync.Once
	lost   chan struct{}
	loss   *Loss // set before lost is closed
}

func openChannel(ctx context.Context, q *Queue, link *transport.Link) (*channel, error) {
	ch, err := link.Open(ctx, func(*amqp091.Channel) error { return nil })
	if err != nil {
		return nil, err
	}
	open, closing := context.WithCancel(context.Background())
	c := &channel{
		Channel: ch, declarations: newDeclarations(q, link), queue: q, link: link, traits: q.traits(link),
		open: open, closing: closing, lost: make(chan struct{}),
	}
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	// The broker cancels once for each message that times out. A full buffer would stall the connection.
	cancelled := ch.NotifyCancel(make(chan string, 2*defaultCeiling))
	c.resume(ctx)
	c.helpers.Go(func() { c.watch(closed, cancelled) })
	c.helpers.Go(func() { c.restore(open) })
	return c, nil
}

func (c *channel) watch(closed <-chan *amqp091.Error, cancelled <-chan string) {
	for {
		select {
		case reason := <-closed:
			c.lose(lossOf(cmp.Or(reason, amqp091.ErrClosed)))
			return
		case _, open := <-cancelled:
			if open {
				// That is also how RabbitMQ 4.3 announces a consumer timeout.
				c.lose(&Loss{Err: errCancelled, Cancelled: true, TimedOut: c.link.AtLeast(4, 3) && c.queue.Kind() != Stream})
				return
			}
			cancelled = nil
		case <-c.open.Done():
			return
		}
	}
}

func lossOf(reason *amqp091.Error) *Loss {
	loss := &Loss{Err: reason}
	if match := timedOut.FindStringSubmatch(reason.Reason); match != nil {
		ms, _ := strconv.ParseInt(match[1], 10, 64)
		loss.TimedOut = true
		loss.Timeout = wire.Milliseconds(max(ms, 0))
	}
	return loss
}

func (c *channel) lose(loss *Loss) {
	c.losing.Do(func() {
		c.loss = loss
		close(c.lost)
	})
}

// Lost implements Channel.
func (c *channel) Lost() <-chan struct{} { return c.lost }

// Loss implements Channel.
func (c *channel) Loss() *Loss {
	if !isClosed(c.lost) {
		return nil
	}
	return c.loss
}

// Traits implements Channel.
func (c *channel) Traits() Traits { return c.traits }

// Consume implements Channel.
func (c *channel) Consume(ctx context.Context, prefetch int, offset wire.Field) (<-chan amqp091.Delivery, error) {
	config := c.queue.Config.Consume
	arguments := config.Arguments
	if c.queue.Kind() == Stream {
		if from := cmp.Or(offset, c.queue.streamStart()); from != nil {
			arguments = amqp091.Table{}
			maps.Copy(arguments, config.Arguments)
			arguments[streamOffset] = from
		}
	}
	var deliveries <-chan amqp091.Delivery
	err := c.request(ctx, func() (err error) {
		// With one consumer to a channel a global limit is the same as this
		// one, and quorum queues and RabbitMQ 4.3 refuse it.
		if err := c.Qos(prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err = c.Channel.Consume(c.queue.Name, c.queue.tag, false, config.Exclusive, config.NoLocal, false, arguments)
		return err
	})
	if err != nil {
		return nil, declare.Advise("consume queue "+plan.Quote(c.queue.Name), err)
	}
	return deliveries, nil
}

// request takes a failure for the loss of the channel, whose state is then unknown.
func (c *channel) request(ctx context.Context, do func() error) error {
	err := c.link.Call(ctx, do)
	if err != nil && !c.IsClosed() {
		c.lose(&Loss{Err: err})
	}
	return err
}

// Cancel implements Channel.
func (c *channel) Cancel() {
	c.helpers.Go(func() {
		_ = c.request(c.open, func() error { return c.Channel.Cancel(c.queue.tag, false) })
	})
}

// Release implements Channel. It uses basic.nack, which from RabbitMQ 4.3 does
// not count towards a delivery limit.
func (c *channel) Release(ctx context.Context, tags []uint64) {
	if len(tags) > 2*orderedNacks && !c.traits.Classic {
		_ = c.request(ctx, func() error { return c.releaseInOrder(tags) })
		return
	}
	for _, tag := range tags {
		_ = c.Nack(tag, false, true) // If the channel is gone, so are they.
	}
}

// releaseInOrder lets the queue catch up, unless other consumers disturb the order anyway.
func (c *channel) releaseInOrder(tags []uint64) error {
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

// isAlone allows for our own consumer, which a quorum queue counts for as long
// as it has unsettled messages, cancelled or not.
func isAlone(state amqp091.Queue) bool { return state.Consumers <= 1 }

func (c *channel) inspect() (amqp091.Queue, error) {
	return c.QueueDeclarePassive(c.queue.Name, true, false, false, false, nil)
}

// Close implements Channel.
func (c *channel) Close(first []uint64) {
	lost := c.Loss() != nil
	c.closing()
	c.helpers.Wait()
	c.link.Finish(c.Channel, func() {
		if len(first) > 0 {
			_ = c.releaseInOrder(append(first, c.fetchReturned()...))
		}
		// From RabbitMQ 4.3 a closed channel counts towards a delivery limit, and a nack does not.
		if c.link.AtLeast(4, 3) && c.queue.Kind() != Stream && (lost || c.Channel.Cancel(c.queue.tag, false) == nil) {
			_ = c.Nack(0, true, true)
		}
	})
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
