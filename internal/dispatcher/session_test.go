package dispatcher

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/wire"
)

// queue is a quorum queue with a single active consumer. Its methods need the world's lock.
type queue struct {
	// messages has those that are not acked. The consumer has been handed the first taken.
	messages []amqp091.Delivery
	taken    int
	consumer *consumer
	tags     uint64
}

type consumer struct {
	*session
	queue      *queue
	prefetch   int
	deliveries chan amqp091.Delivery
}

func (q *queue) add(p amqp091.Publishing) {
	q.messages = append(q.messages, wire.Deliver(p, "", ""))
	q.deliver()
}

func (q *queue) consume(s *session, prefetch int) *consumer {
	c := &consumer{session: s, queue: q, prefetch: min(prefetch, 4096)}
	c.deliveries = make(chan amqp091.Delivery, c.prefetch)
	if s.ctx.Err() == nil {
		q.consumer = c
		q.deliver()
	}
	return c
}

func (q *queue) deliver() {
	for q.consumer != nil && q.taken < min(len(q.messages), q.consumer.prefetch) {
		q.tags++
		q.messages[q.taken].DeliveryTag = q.tags
		q.consumer.deliveries <- q.messages[q.taken]
		q.taken++
	}
}

func (q *queue) takeBack() {
	for i := range q.taken {
		q.messages[i].Redelivered = true
	}
	q.taken = 0
	q.consumer = nil
}

func (q *queue) settle(tag uint64) amqp091.Delivery {
	i := slices.IndexFunc(q.messages[:q.taken], func(d amqp091.Delivery) bool { return d.DeliveryTag == tag })
	d := q.messages[i]
	q.messages = slices.Delete(q.messages, i, i+1)
	q.taken--
	q.deliver()
	return d
}

// session is one dispatcher's connection to a world. It implements Broker.
type session struct {
	*world
	ctx              context.Context
	end              context.CancelCauseFunc
	requests, chunks *consumer
}

// close needs the lock.
func (s *session) close(cause error) {
	s.end(cause)
	if s.session == s {
		s.session = nil
		s.inbox.takeBack()
		s.index.takeBack()
	}
}

// effect changes the world, unless the dispatcher crashes first. It may also crash before it learns of that.
func (s *session) effect(change func()) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, step := range []func(){change, func() {}} {
		if s.ctx.Err() == nil && s.crashes() {
			s.close(errCrash)
		}
		if s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		step()
	}
	return nil
}

// publish is an effect that takes time, and is refused if its body is too large.
func (s *session) publish(body []byte, change func()) error {
	if s.latency > 0 {
		time.Sleep(time.Duration(s.intN(int(s.latency))))
	}
	var tooLarge bool
	s.locked(func() { tooLarge = len(body) > s.maxSize })
	if tooLarge {
		return ErrTooLarge
	}
	return s.effect(change)
}

func (c *consumer) Deliveries() <-chan amqp091.Delivery { return c.deliveries }

func (c *consumer) AckOldest(tags []uint64) error {
	for _, tag := range tags {
		if err := c.Ack(tag); err != nil {
			return err
		}
	}
	return nil
}

func (c *consumer) Ack(tag uint64) error { return c.effect(func() { c.queue.settle(tag) }) }

func (c *consumer) Reject(tag uint64) error {
	return c.effect(func() { c.deadLetters = append(c.deadLetters, amqp091.Publishing{Body: c.queue.settle(tag).Body}) })
}

func (s *session) Inbox() Consumer { return s.requests }
func (s *session) Index() Consumer { return s.chunks }

func (s *session) Append(_ context.Context, queue string, bodies [][]byte) error {
	var fault error
	s.locked(func() { fault = s.copiesFault })
	if queue == testInbox.Copies() && fault != nil {
		return fault
	}
	for _, body := range bodies {
		err := s.publish(body, func() {
			if queue == testInbox.Index() {
				s.index.add(amqp091.Publishing{Body: body})
			} else {
				s.copies = append(s.copies, body)
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *session) Send(_ context.Context, carriers []backend.Message) error {
	for _, carrier := range carriers {
		if err := s.publish(carrier.Body, func() { s.wait(carrier) }); err != nil {
			return err
		}
	}
	return nil
}

// wait needs the lock.
func (w *world) wait(carrier backend.Message) {
	p := carrier.Publishing
	if carrier.Handling != backend.Delayed && w.lag == 0 {
		w.inbox.add(p)
		return
	}
	w.ladderBytes += len(p.Body)
	rounded, _ := roundUp(max(carrier.Wait, w.lag))
	w.ladder = append(w.ladder, &waiting{Publishing: p, until: time.Now().Add(rounded), timer: time.AfterFunc(rounded, w.bringBack)})
}

// bringBack moves the carriers whose wait is over to the inbox, in the order in which they were sent.
func (w *world) bringBack() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ladder = slices.DeleteFunc(w.ladder, func(carrier *waiting) bool {
		if carrier.until.After(time.Now()) {
			return false
		}
		carrier.timer.Stop()
		carrier.Headers["x-death"] = []wire.Field{amqp091.Table{"time": w.now().Truncate(time.Second)}}
		w.inbox.add(carrier.Publishing)
		return true
	})
}

func (s *session) StoreDeadLetter(_ context.Context, letter amqp091.Publishing) error {
	return s.publish(letter.Body, func() { s.deadLetters = append(s.deadLetters, letter) })
}

func (s *session) Offer(ctx context.Context, rounds []*machine.Round, settle func(*machine.Round, []machine.Outcome)) error {
	var all sync.WaitGroup
	for _, round := range rounds {
		all.Go(func() {
			outcomes := make([]machine.Outcome, len(round.Messages))
			var takes time.Duration
			for i, p := range round.Messages {
				err := s.publish(nil, func() {
					if !round.IsWanted(i) {
						outcomes[i].Skipped = true
						return
					}
					var more time.Duration
					outcomes[i], more = s.destination(round.To, p)
					takes += more
					if len(p.Body) > s.maxSize {
						outcomes[i].Invalid = ErrTooLarge
					}
					if outcomes[i] == (machine.Outcome{}) {
						r := release{Publishing: p, Entry: wire.Read(p.Headers).Entry, to: round.To, at: s.now()}
						s.released = append(s.released, r)
						s.queued = append(s.queued, r)
						select {
						case s.arrivals <- struct{}{}:
						default:
						}
					}
				})
				if err != nil {
					return
				}
			}
			select {
			case <-after(takes):
				settle(round, outcomes)
			case <-ctx.Done():
			}
		})
	}
	all.Wait()
	return nil
}

func (s *session) Answer(answer keyed.Answer) error {
	decoded, err := keyed.ParseAnswer(answer.Encode())
	if err != nil {
		return err
	}
	return s.effect(func() { s.answers[answer.Bundle] = append(s.answers[answer.Bundle], answered{decoded, s.now()}) })
}

func (s *session) CountCopies(context.Context) (n int, err error) {
	err = s.publish(nil, func() { n = len(s.copies) })
	return n, err
}

func (s *session) ReadCopies(_ context.Context, n int, read func([]byte)) error {
	for _, body := range snapshot(s.world, func() [][]byte { return s.copies[:min(n, len(s.copies))] }) {
		read(body)
	}
	return nil
}

func (s *session) DropCopies(_ context.Context, n int) error {
	return s.publish(nil, func() { s.copies = s.copies[n:] })
}

func (s *session) Ready(_ context.Context, queue string) (ready int, err error) {
	err = s.publish(nil, func() {
		ready = len(s.queued)
		if queue == testInbox.Name() {
			ready = len(s.inbox.messages) - s.inbox.taken
		}
	})
	return ready, err
}
