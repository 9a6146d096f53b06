// Package letters reads through a queue, in constant memory, and puts back in
// order what the reader does not take.
package letters

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/transport"
)

const (
	firstPage, largestPage = 8, 512
	pageBytes              = 16 << 20
	// A quorum queue keeps the order of up to 32 messages in one nack, and of
	// up to 32 nacks under way.
	perNack, nacksUnderWay = 32, 16
)

// ErrStop ends a scan without failing it.
var ErrStop = errors.New("stop")

// Visit looks at a page of deliveries, and returns those to remove from the
// queue. They are removed even if it also returns an error.
type Visit func(page []amqp091.Delivery) (remove []amqp091.Delivery, err error)

// Scan shows visit the messages that are in the queue when it begins, so it
// ends even if more keep coming. Meanwhile the broker holds those it has seen
// as unacked, and other readers do not see them.
func Scan(ctx context.Context, link *transport.Link, queue string, visit Visit) (err error) {
	left, err := link.Depth(ctx, queue)
	if err != nil || left == 0 {
		return err
	}
	ch, err := link.Open(ctx, func(*amqp091.Channel) error { return nil })
	if err != nil {
		return err
	}
	// The order must be restored even when ctx is cancelled.
	s := &scan{ctx: context.WithoutCancel(ctx), link: link, ch: ch, queue: queue}
	defer func() { err = errors.Join(err, s.putBack()) }()

	var stopped error
	for size := firstPage; left > 0; {
		page, err := s.page(min(size, left))
		if err != nil || len(page) == 0 {
			return err
		}
		left, size = left-len(page), nextSize(page)
		var remove []amqp091.Delivery
		if stopped == nil {
			stopped = context.Cause(ctx)
		}
		if stopped == nil {
			remove, stopped = visit(page)
		}
		if err := s.settle(page, remove); err != nil {
			return err
		}
		// A quorum queue puts a returned message behind those returned earlier,
		// so even a scan that has stopped must take all of those.
		if stopped != nil && !page[len(page)-1].Redelivered {
			break
		}
	}
	if errors.Is(stopped, ErrStop) {
		return nil
	}
	return stopped
}

func nextSize(page []amqp091.Delivery) int {
	largest := 1
	for _, d := range page {
		largest = max(largest, len(d.Body))
	}
	return min(max(pageBytes/largest, 1), 4*len(page), largestPage)
}

type scan struct {
	ctx   context.Context
	link  *transport.Link
	ch    *amqp091.Channel
	queue string
	pages int
	held  []group
}

// group is a run of held messages that one nack returns.
type group struct {
	lastTag uint64
	size    int
}

// page uses a consumer of its own, whose prefetch is the page's size.
func (s *scan) page(size int) ([]amqp091.Delivery, error) {
	s.pages++
	tag := fmt.Sprintf("millpond-scan-%d", s.pages)
	var deliveries <-chan amqp091.Delivery
	err := s.link.Call(s.ctx, func() (err error) {
		if err = s.ch.Qos(size, 0, false); err == nil {
			deliveries, err = s.ch.Consume(s.queue, tag, false, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	page := make([]amqp091.Delivery, 0, size)
	for drained := false; len(page) < size && !drained; {
		select {
		case d, open := <-deliveries:
			if !open {
				return nil, fmt.Errorf("reading queue %q: %w", s.queue, transport.ErrNotConnected)
			}
			page = append(page, d)
		case <-time.After(time.Second): // Someone else may have taken the rest.
			ready, err := s.link.Depth(s.ctx, s.queue)
			if err != nil {
				return nil, err
			}
			drained = ready == 0
		}
	}
	if err := s.link.Call(s.ctx, func() error { return s.ch.Cancel(tag, false) }); err != nil {
		return nil, err
	}
	for d := range deliveries {
		page = append(page, d)
	}
	return page, nil
}

func (s *scan) settle(page, remove []amqp091.Delivery) error {
	if len(remove) == len(page) && len(s.held) == 0 {
		return page[len(page)-1].Ack(true)
	}
	removed := make(map[uint64]bool, len(remove))
	for _, d := range remove {
		removed[d.DeliveryTag] = true
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	kept := 0
	for _, d := range page {
		if removed[d.DeliveryTag] {
			continue
		}
		if kept%perNack == 0 {
			s.held = append(s.held, group{})
		}
		last := &s.held[len(s.held)-1]
		last.lastTag, last.size, kept = d.DeliveryTag, last.size+1, kept+1
	}
	return nil
}

// putBack returns the held messages in order, and closes the channel, which
// also tells that the broker has the acks.
func (s *scan) putBack() error {
	defer s.link.Finish(s.ch, func() {})
	for len(s.held) > 0 {
		want, err := s.ready()
		if err != nil {
			return err
		}
		n := min(len(s.held), nacksUnderWay)
		for _, g := range s.held[:n] {
			if err := s.ch.Nack(g.lastTag, true, true); err != nil {
				return err
			}
			want += g.size
		}
		s.held = s.held[n:]
		// The count may never get there if the queue has a consumer.
		for deadline := time.Now().Add(time.Second); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if ready, err := s.ready(); err != nil || ready >= want {
				break
			}
		}
	}
	_, err := s.ready()
	return err
}

func (s *scan) ready() (int, error) {
	var found amqp091.Queue
	err := s.link.Call(s.ctx, func() (err error) {
		found, err = s.ch.QueueDeclarePassive(s.queue, true, false, false, false, nil)
		return err
	})
	if err != nil {
		return 0, err
	}
	return found.Messages, nil
}
