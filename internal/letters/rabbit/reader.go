package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	firstPage   = 8
	largestPage = 512
	// pageBytes is what a page should weigh, judging by the one before it.
	pageBytes = 16 << 20

	// The broker searches a channel's unacked messages for each ack, so they are
	// spread over channels: this many on each, or more if there would be too many channels.
	lettersPerChannel = 2048
	mostChannels      = 50

	// stall is a pause in deliveries after which the reader looks for the cause.
	stall = time.Second
)

// reader holds what it has read as unacked messages. It owns its channels,
// which end with its connection.
type reader struct {
	*deadQueue
	total int

	// alive ends, with the reason, when the broker takes a channel or a consumer away.
	alive context.Context
	fail  context.CancelCauseFunc

	// channel is the one for the next page, or nil before the first.
	channel  *channel
	nextSize int
	read     int
	// pages is those that still hold a letter, in order.
	pages []*page
	// lastWasReturned tells whether someone had put the latest letter back before.
	lastWasReturned bool
}

func newReader(q *deadQueue, total int) *reader {
	alive, fail := context.WithCancelCause(context.Background())
	return &reader{deadQueue: q, total: total, alive: alive, fail: fail, nextSize: firstPage}
}

// Len implements letters.Reader.
func (r *reader) Len() int { return r.total }

// Page implements letters.Reader.
func (r *reader) Page(most int, each func(amqp091.Delivery) error) (int, error) {
	if r.read == r.total {
		return 0, nil
	}
	var eachErr error
	n, err := r.takePage(most, func(d amqp091.Delivery) {
		// The page is taken in whole whatever each says, or it could not be put back in order.
		if eachErr == nil {
			r.link.PauseReading(func() { eachErr = each(d) })
		}
	})
	if err != nil {
		return 0, r.failWith(err)
	}
	return n, eachErr
}

func (r *reader) takePage(most int, each func(amqp091.Delivery)) (int, error) {
	ready, err := r.checkAlone()
	if err == nil && ready == 0 {
		// The rest may have expired. But a quorum queue that does not answer in time is reported as empty too.
		transport.Sleep(r.alive, stall)
		ready, err = r.checkAlone()
	}
	size := min(most, r.nextSize, r.total-r.read, ready)
	if err != nil || size == 0 {
		return 0, err
	}
	p, err := r.openPage(size)
	if err != nil {
		return 0, err
	}
	largest := 1
	for range size {
		d, err := r.receive(p)
		if err != nil {
			return 0, err
		}
		r.read++
		r.lastWasReturned = d.Redelivered
		largest = max(largest, len(d.Body))
		each(d)
	}
	r.nextSize = min(max(pageBytes/largest, 1), 4*r.nextSize, largestPage)
	_, err = r.checkAlone()
	return size, err
}

// checkAlone fails if the queue has more consumers than ours, and says how many
// letters are ready. It allows for those that go by themselves: that of a page which
// was removed, and that of a program which renews the queue and does not stay.
func (r *reader) checkAlone() (ready int, err error) {
	alone, err := r.await(settleTimeout, func(state amqp091.Queue) bool {
		ready = state.Messages
		return state.Consumers <= len(r.pages)
	})
	if err == nil && !alone {
		return 0, errOtherConsumer(r.queue)
	}
	return ready, err
}

// inspect asks on the latest channel, so the answer follows all that was sent there.
func (r *reader) inspect() (amqp091.Queue, error) {
	ch := r.channel
	if ch == nil {
		return r.count(r.alive)
	}
	var state amqp091.Queue
	err := ch.Call(r.alive, func() (err error) {
		state, err = ch.QueueDeclarePassive(r.queue, true, false, false, false, nil)
		return err
	})
	if err != nil {
		return amqp091.Queue{}, err // The request may still be writing to state.
	}
	return r.withoutRenewers(r.alive, state, len(r.pages)), nil
}

// openPage starts a consumer whose prefetch is the page's size.
func (r *reader) openPage(size int) (*page, error) {
	channels := min(mostChannels, r.link.ConsumerChannelLimit())
	if r.channel == nil || r.channel.delivered > max(lettersPerChannel, r.total/max(channels, 1)) {
		ch, err := r.link.OpenConsumerChannel(r.alive)
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ch.Context(), func() { r.fail(asRefusal(ch.Err())) })
		r.channel = &channel{ConsumerChannel: ch}
	}
	// A channel may have only so many consumers. One that is cancelled keeps its letters.
	if i := len(r.pages) - transport.ConsumersPerChannel; i >= 0 && r.pages[i].channel == r.channel {
		if err := r.pages[i].consumer.Cancel(r.alive); err != nil {
			return nil, err
		}
	}
	consumer, err := r.channel.Consume(r.alive, transport.ConsumeOptions{Queue: r.queue, Prefetch: size})
	if err != nil {
		return nil, err
	}
	p := &page{channel: r.channel, consumer: consumer, position: r.read, firstTag: uint64(r.channel.delivered) + 1, size: size, held: size}
	r.channel.delivered += size
	r.pages = append(r.pages, p)
	return p, nil
}

func (r *reader) receive(p *page) (amqp091.Delivery, error) {
	for waited := time.Duration(0); waited < r.link.Timeout(); waited += stall {
		received, err := p.consumer.Batch(r.alive, 1, stall, time.After(stall))
		if len(received) > 0 {
			return received[0], nil
		}
		if err == nil {
			_, err = r.checkAlone()
		}
		if err != nil {
			return amqp091.Delivery{}, err
		}
	}
	return amqp091.Delivery{}, transport.ErrTimeout
}

// Remove implements letters.Reader.
func (r *reader) Remove(entries []letters.Entry) error {
	for _, entry := range entries {
		i, starts := slices.BinarySearchFunc(r.pages, entry.Position, func(p *page, position int) int { return cmp.Compare(p.position, position) })
		if !starts {
			i--
		}
		p := r.pages[i]
		if err := p.ack(r.alive, entry.Position); err != nil {
			return r.failWith(err)
		}
		if p.held == 0 {
			r.pages = slices.Delete(r.pages, i, i+1)
		}
	}
	return nil
}

// failWith ends the reading, and returns the first reason for that. A closed
// channel's is the broker's own, which arrives a moment after calls start to fail.
func (r *reader) failWith(err error) error {
	if errors.Is(err, amqp091.ErrClosed) || errors.Is(err, transport.ErrNotConnected) {
		transport.Sleep(r.alive, stall)
	}
	r.fail(asRefusal(err))
	return context.Cause(r.alive)
}

// asRefusal tells a connection that the broker closed over one of its limits from
// one that was lost. Trying again, or checking the network, would not help.
func asRefusal(err error) error {
	var reason *amqp091.Error
	if errors.As(err, &reason) && reason.Server && reason.Code == amqp091.NotAllowed {
		return fmt.Errorf("a limit of the broker stopped the reading, and must be raised: %w", reason)
	}
	return err
}
