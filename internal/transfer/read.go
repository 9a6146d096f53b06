package transfer

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// pagesAtOnce lets the next page be read while others await their confirms.
	pagesAtOnce = 4
	// A queue's first page is small, since nothing is known of its messages' size.
	// Each later one has up to largestPage messages, and about pageBytes.
	firstPage   = 16
	largestPage = 1024
	pageBytes   = 8 << 20
	// quietTime is a pause in deliveries after which the reader asks whether more can come.
	quietTime = 100 * time.Millisecond
)

// pageHandler deals with a page of a queue, and tells whether that may be acked, also
// with an error. Several run at once.
type pageHandler func(ctx context.Context, queue string, page []amqp091.Delivery) (ack bool, err error)

// reader takes the messages of one queue after another, a page at a time. Each page
// has a consumer of its own, whose prefetch is the page's size, so the broker sends
// nothing that would have to be requeued. It owns its channels and the handlers' goroutines.
type reader struct {
	link   *transport.Link
	handle pageHandler
	// idle has the channels that hold no page.
	idle     chan *transport.ConsumerChannel
	handlers *errgroup.Group
}

// readQueues passes to handle as many messages of each queue as it has when its turn
// comes. When ctx ends, the pages in hand are finished, so that nothing is duplicated.
func (b *Broker) readQueues(ctx context.Context, queues []string, handle pageHandler, onPage func()) error {
	link, err := b.conns.Consume.Link(ctx)
	if err != nil {
		return err
	}
	handlers, ctx := errgroup.WithContext(ctx)
	r := &reader{link: link, handle: handle, idle: make(chan *transport.ConsumerChannel, pagesAtOnce), handlers: handlers}
	for range pagesAtOnce {
		channel, err := link.OpenConsumerChannel(ctx)
		if err != nil {
			return err
		}
		defer channel.Close()
		r.idle <- channel
	}
	for _, queue := range queues {
		if err := r.readQueue(ctx, queue, onPage); err != nil && !errors.Is(err, transport.ErrMissing) {
			return cmp.Or(handlers.Wait(), err)
		}
	}
	return handlers.Wait()
}

func (r *reader) readQueue(ctx context.Context, queue string, onPage func()) error {
	left, err := r.link.Depth(ctx, queue)
	if err != nil {
		return err
	}
	finishing := context.WithoutCancel(ctx)
	for size := firstPage; left > 0; {
		var channel *transport.ConsumerChannel
		select {
		case channel = <-r.idle:
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		size = min(size, left)
		page, err := r.takePage(finishing, channel, queue, size)
		if err != nil {
			return err
		}
		r.handlers.Go(func() error { return r.finishPage(finishing, channel, queue, page) })
		onPage()
		if len(page) < size {
			break // The rest have fallen due, or another consumer has them.
		}
		left -= size
		largest := 1
		for i := range page {
			largest = max(largest, len(page[i].Body))
		}
		size = min(max(pageBytes/largest, 1), 8*size, largestPage)
	}
	return nil
}

// takePage returns size messages, or fewer if the queue runs empty.
func (r *reader) takePage(ctx context.Context, channel *transport.ConsumerChannel, queue string, size int) ([]amqp091.Delivery, error) {
	consumer, err := channel.Consume(ctx, transport.ConsumeOptions{Queue: queue, Prefetch: size})
	if err != nil {
		return nil, err
	}
	page := make([]amqp091.Delivery, 0, size)
	lastCame := time.Now()
	for ranEmpty := false; len(page) < size; {
		batch, err := consumer.Batch(ctx, size-len(page), quietTime, time.After(quietTime))
		if err != nil {
			return nil, err
		}
		page = append(page, batch...)
		if len(batch) > 0 {
			lastCame = time.Now()
			continue
		}
		if ranEmpty {
			break // What was on its way when the queue was seen empty has had time to come.
		}
		if time.Since(lastCame) > r.link.Timeout() {
			return nil, transport.ErrTimeout
		}
		ready, err := r.link.Depth(ctx, queue)
		if err != nil {
			return nil, err
		}
		ranEmpty = ready == 0
	}
	// An ack before the cancel would have the broker send more.
	if err := consumer.Cancel(ctx); err != nil {
		return nil, err
	}
	for d := range consumer.Deliveries {
		page = append(page, d)
	}
	return page, nil
}

// finishPage frees the channel for another page, unless this one fails.
func (r *reader) finishPage(ctx context.Context, channel *transport.ConsumerChannel, queue string, page []amqp091.Delivery) error {
	if len(page) > 0 {
		ack, err := r.handle(ctx, queue, page)
		if ack {
			// The channel holds no other page.
			if ackErr := channel.Ack(page[len(page)-1].DeliveryTag, true); ackErr != nil {
				err = cmp.Or(err, errors.Join(channel.Err(), ackErr))
			}
		}
		if err != nil {
			return err
		}
	}
	r.idle <- channel
	return nil
}
