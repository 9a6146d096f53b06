package transport

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// channelKind is what a channel is for.
type channelKind uint8

const (
	confirming channelKind = iota
	transacting
	// offering has confirms too. It outlives a rejection, so no Send may use it.
	offering
	// requesting is for declarations and other requests, and publishes nothing.
	requesting
)

// channel is a long-lived channel for publishing or for requests. It
// owns the goroutine that watches it, which ends when the channel closes.
type channel struct {
	amqp   *amqp091.Channel
	kind   channelKind
	opened time.Time
	// rejected is set once the broker has nacked a message on this channel.
	rejected atomic.Bool
	// sharers counts the calls that await confirms on a shared channel.
	sharers atomic.Int32
	// lastReturn is the end of the list of returned messages. It is never nil.
	lastReturn atomic.Pointer[returned]
	synced     chan struct{} // yields whenever the watcher has no return in hand
	done       chan struct{} // closed once the channel is, and reason is set
	reason     error
}

// openChannel opens a channel for publishing.
func (l *Link) openChannel(ctx context.Context, kind channelKind) (*channel, error) {
	ch, err := l.open(ctx, func(ch *amqp091.Channel) error {
		if kind == transacting {
			return ch.Tx()
		}
		return ch.Confirm(false)
	})
	if err != nil {
		return nil, err
	}
	return l.watchChannel(ch, kind)
}

func (l *Link) watchChannel(ch *amqp091.Channel, kind channelKind) (*channel, error) {
	c := &channel{amqp: ch, kind: kind, opened: time.Now(), synced: make(chan struct{}), done: make(chan struct{})}
	c.lastReturn.Store(&returned{})
	returns := ch.NotifyReturn(make(chan amqp091.Return))
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	if !l.workers.Go(func() { c.watch(returns, closed) }) {
		return nil, ErrNotConnected
	}
	return c, nil
}

func (c *channel) watch(returns <-chan amqp091.Return, closed <-chan *amqp091.Error) {
	defer close(c.done)
	defer close(c.synced)
	for {
		select {
		case r, open := <-returns:
			if !open {
				c.reason = cmp.Or(<-closed, amqp091.ErrClosed)
				return
			}
			c.lastReturn.Store(c.lastReturn.Load().append(r))
		case c.synced <- struct{}{}:
		}
	}
}

// awaitReturns returns once the list covers every message confirmed so far:
// amqp091 hands a return to watch before it reads the confirm that follows.
func (c *channel) awaitReturns() { <-c.synced }

// usable retires a channel that was rejected. A full quorum queue marks the
// channel, and never clears the mark if its limit is then removed.
func (c *channel) usable() bool {
	return c != nil && !c.amqp.IsClosed() && (!c.rejected.Load() || time.Since(c.opened) < time.Second)
}

// close returns err, or else the broker's refusal of a request that did not wait for an answer.
func (c *channel) close(err error) error {
	_ = c.amqp.Close()
	<-c.done
	if Code(err) == 0 && !errors.Is(c.reason, amqp091.ErrClosed) {
		return c.reason
	}
	return err
}
