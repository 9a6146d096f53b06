package rabbit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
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

	// lull is a pause in deliveries after which the reader looks for the cause.
	lull = time.Second
)

// reader holds what it has read as unacked messages. It owns its channels,
// which end with its connection.
type reader struct {
	link    *transport.Link
	queue   string
	total   int
	timeout time.Duration

	// alive ends, with the reason, when the broker takes a channel or a consumer away.
	alive context.Context
	fail  context.CancelCauseFunc

	channel  *channel
	nextSize int
	read     int
	// pages is those that still hold a letter, in order, and opened counts all there have been.
	pages  []*page
	opened int
	// lastWasReturned tells whether someone had put the latest letter back before.
	lastWasReturned bool
}

func newReader(link *transport.Link, queue string, total int, timeout time.Duration) *reader {
	alive, fail := context.WithCancelCause(context.Background())
	return &reader{link: link, queue: queue, total: total, timeout: timeout, alive: alive, fail: fail, nextSize: firstPage}
}

// Len implements letters.Reader.
func (r *reader) Len() int { return r.total }

// Page implements letters.Reader.
func (r *reader) Page(most int, each func(amqp091.Delivery) error) (int, error) {
	if r.read == r.total {
		return 0, nil
	}
	var eachErr error
	n, err := r.page(most, func(d amqp091.Delivery) {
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

func (r *reader) page(most int, each func(amqp091.Delivery)) (int, error) {
	ready, err := r.available()
	size := min(most, r.nextSize, r.total-r.read, ready)
	if err != nil || size == 0 {
		return 0, err
	}
	p, deliveries, err := r.openPage(size)
	if err != nil {
		return 0, err
	}
	largest := 1
	for range size {
		d, err := r.receive(deliveries)
		if err != nil {
			return 0, err
		}
		p.add(d.DeliveryTag)
		r.read++
		r.lastWasReturned = d.Redelivered
		largest = max(largest, len(d.Body))
		each(d)
	}
	r.nextSize = min(max(pageBytes/largest, 1), 4*r.nextSize, largestPage)
	_, err = r.checkAlone()
	return size, err
}

// available is how many letters the queue can give now. It has fewer than it
// had if they expired or were purged, which is no fault.
func (r *reader) available() (int, error) {
	ready, err := r.checkAlone()
	if err != nil || ready > 0 {
		return ready, err
	}
	// A quorum queue that does not answer in time is reported as empty too.
	transport.Sleep(r.alive, lull)
	return r.checkAlone()
}

// checkAlone fails if the queue has more consumers than ours, and says how many
// letters are ready. It allows for those that go by themselves: that of a page which
// was removed, and the one with no credit by which a program renews the queue.
func (r *reader) checkAlone() (ready int, err error) {
	alone, err := r.await(settlePatience, func(state amqp091.Queue) bool {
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
	if r.channel == nil {
		return inspect(r.alive, r.link, r.queue)
	}
	ch := r.channel
	var state amqp091.Queue
	err := r.link.Call(r.alive, func() (err error) {
		state, err = ch.QueueDeclarePassive(r.queue, true, false, false, false, nil)
		return err
	})
	if err != nil {
		return amqp091.Queue{}, err
	}
	return state, nil
}

// openPage starts a consumer whose prefetch is the page's size.
func (r *reader) openPage(size int) (*page, <-chan amqp091.Delivery, error) {
	if r.channel == nil || r.channel.delivered >= max(lettersPerChannel, r.total/mostChannels) {
		if err := r.openChannel(); err != nil {
			return nil, nil, err
		}
	}
	r.opened++
	p := &page{channel: r.channel, consumer: fmt.Sprintf("millpond-reader-%d", r.opened), position: r.read}
	var deliveries <-chan amqp091.Delivery
	err := r.link.Call(r.alive, func() (err error) {
		if err := p.channel.Qos(size, 0, false); err != nil {
			return err
		}
		deliveries, err = p.channel.Consume(r.queue, p.consumer, false, false, false, false, nil)
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	r.pages = append(r.pages, p)
	return p, deliveries, nil
}

func (r *reader) openChannel() error {
	ch, err := r.link.Open(r.alive, func(*amqp091.Channel) error { return nil })
	if err != nil {
		return err
	}
	r.channel = &channel{Channel: ch}
	closed := ch.NotifyClose(make(chan *amqp091.Error, 1))
	cancelled := ch.NotifyCancel(make(chan string))
	go func() { // It ends with the channel.
		for range cancelled {
			r.fail(fmt.Errorf("the broker cancelled the reading of %s: the queue was deleted, or its consumer timeout ran out", plan.Quote(r.queue)))
		}
		r.fail(r.closeReason(<-closed))
	}()
	return nil
}

func (r *reader) closeReason(reason *amqp091.Error) error {
	if reason != nil && reason.Server && reason.Recover {
		return fmt.Errorf("the broker ended the reading of %s: %w", plan.Quote(r.queue), reason)
	}
	return fmt.Errorf("%w: %w", transport.ErrNotConnected, cmp.Or(reason, amqp091.ErrClosed))
}

func (r *reader) receive(deliveries <-chan amqp091.Delivery) (amqp091.Delivery, error) {
	for waited := time.Duration(0); waited < r.timeout; waited += lull {
		select {
		case d, open := <-deliveries:
			if !open {
				return d, amqp091.ErrClosed
			}
			return d, nil
		case <-r.alive.Done():
			return amqp091.Delivery{}, context.Cause(r.alive)
		case <-time.After(lull):
			if _, err := r.checkAlone(); err != nil {
				return amqp091.Delivery{}, err
			}
		}
	}
	return amqp091.Delivery{}, fmt.Errorf("reading %s: %w", plan.Quote(r.queue), transport.ErrTimeout)
}

// Remove implements letters.Reader.
func (r *reader) Remove(positions []int) error {
	for _, position := range positions {
		i, starts := slices.BinarySearchFunc(r.pages, position, func(p *page, position int) int { return cmp.Compare(p.position, position) })
		if !starts {
			i--
		}
		p := r.pages[i]
		if err := r.cancel(p); err != nil {
			return r.failWith(err)
		}
		if err := p.ack(position); err != nil {
			return r.failWith(err)
		}
		if p.held == 0 {
			r.pages = slices.Delete(r.pages, i, i+1)
		}
	}
	return nil
}

// cancel must come before a page is settled, which would have the broker send more.
func (r *reader) cancel(p *page) error {
	if p.cancelled {
		return nil
	}
	p.cancelled = true
	return r.link.Call(r.alive, func() error { return p.channel.Cancel(p.consumer, false) })
}

// failWith ends the reading, and returns the first reason for that. A closed
// channel's is the broker's own, which arrives a moment after calls start to fail.
func (r *reader) failWith(err error) error {
	if errors.Is(err, amqp091.ErrClosed) {
		transport.Sleep(r.alive, lull)
	}
	r.fail(err)
	return context.Cause(r.alive)
}
