package dispatch

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// answerPrefetch is there because a stream demands one.
const answerPrefetch = 512

// answers matches dispatchers' answers with the parcels that asked.
type answers struct {
	listener atomic.Pointer[listener]
	opening  turn

	mu       sync.Mutex
	expected map[uint64]*expectation // by bundle
}

type expectation struct {
	parcel  *parcel
	callers int
}

// listener is a consumer of answers.
type listener struct {
	address string
	lost    chan struct{} // closed once no more can come
	// doubted is set when an answer has not come. Its binding may have been deleted.
	doubted atomic.Bool
}

func newAnswers() answers { return answers{opening: newTurn(), expected: map[uint64]*expectation{}} }

func (a *answers) expect(p *parcel) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.expected[p.bundle.ID] == nil {
		a.expected[p.bundle.ID] = &expectation{parcel: p}
	}
	a.expected[p.bundle.ID].callers++
}

func (a *answers) forget(p *parcel) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if e := a.expected[p.bundle.ID]; e != nil {
		e.callers--
		if e.callers == 0 {
			delete(a.expected, p.bundle.ID)
		}
	}
}

// deliver tells whether the answer was for this client.
func (a *answers) deliver(answer keyed.Answer) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.expected[answer.Bundle]
	if e == nil || len(answer.Results) != e.parcel.asked {
		return false
	}
	delete(a.expected, answer.Bundle)
	e.parcel.results = answer.Results
	close(e.parcel.answered)
	return true
}

func (l *listener) alive() bool {
	if l == nil {
		return false
	}
	select {
	case <-l.lost:
		return false
	default:
		return true
	}
}

// listen returns the client's listener, which it starts if need be.
func (c *Client) listen(ctx context.Context, link *transport.Link) (*listener, error) {
	if l := c.answers.listener.Load(); l.alive() {
		if l.doubted.Swap(false) {
			return l, c.provide(ctx, link, plan.Object{Kind: plan.Binding, Source: c.config.Prefix.Keyed(), Name: l.address, Key: l.address})
		}
		return l, nil
	}
	if err := c.answers.opening.take(ctx, c.config.Conn.Timeout()); err != nil {
		return nil, err
	}
	defer c.answers.opening.give()
	if l := c.answers.listener.Load(); l.alive() {
		return l, nil
	}

	l := &listener{address: c.config.Prefix.Answers(), lost: make(chan struct{})}
	if !c.config.WithoutDeclare {
		l.address += "." + strings.ToLower(rand.Text())
	}
	var deliveries <-chan amqp091.Delivery
	ch, err := link.Open(ctx, func(ch *amqp091.Channel) (err error) {
		deliveries, err = c.consumeAnswers(ch, l.address)
		return err
	})
	if transport.Code(err) == amqp091.NotFound && c.config.WithoutDeclare {
		err = fmt.Errorf("%w: have an operator import the output of `millpond topology export`: %w", transport.ErrMissing, err)
	}
	if err != nil {
		return nil, declare.Advise("listen on queue "+plan.Quote(l.address), err)
	}
	started := c.spawn(func() {
		c.hear(link, deliveries)
		close(l.lost)
		link.Finish(ch, func() {})
	})
	if !started {
		link.Finish(ch, func() {})
		return nil, transport.ErrClosed
	}
	c.answers.listener.Store(l)
	return l, nil
}

// consumeAnswers does not use direct reply-to, for which every dispatcher would
// need the default exchange, and with it every queue.
func (c *Client) consumeAnswers(ch *amqp091.Channel, queue string) (<-chan amqp091.Delivery, error) {
	if err := ch.Qos(answerPrefetch, 0, false); err != nil {
		return nil, err
	}
	if c.config.WithoutDeclare {
		return ch.Consume(queue, "", false, false, false, false, amqp091.Table{"x-stream-offset": "next"})
	}
	if _, err := ch.QueueDeclare(queue, false, true, true, false, amqp091.Table{plan.ArgQueueType: "classic"}); err != nil {
		return nil, err
	}
	if err := ch.QueueBind(queue, queue, c.config.Prefix.Keyed(), false, nil); err != nil {
		return nil, err
	}
	return ch.Consume(queue, "", true, false, false, false, nil)
}

func (c *Client) hear(link *transport.Link, deliveries <-chan amqp091.Delivery) {
	for {
		select {
		case <-c.open.Done():
			return
		case d, open := <-deliveries:
			if !open {
				return
			}
			if inbox, expired := c.config.Prefix.ParseExpired(d.RoutingKey); expired {
				c.rescue(link, inbox, d)
			} else if answer, err := keyed.ParseAnswer(d.Body); err == nil {
				c.answers.deliver(answer)
			}
			if c.config.WithoutDeclare && errors.Is(d.Ack(false), amqp091.ErrClosed) {
				return
			}
		}
	}
}
