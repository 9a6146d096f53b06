package inboxes

import (
	"context"
	"crypto/rand"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// answers matches dispatchers' answers with the bundles that asked.
type answers struct {
	listener atomic.Pointer[listener]
	opening  *transport.Lock

	mu       sync.Mutex
	expected map[uint64]*expectation // by the bundle's ID
}

// expectation is a bundle, and how many callers still wait for its answer.
type expectation struct {
	bundle  *pendingBundle
	callers int
}

// listener is the client's consumer of answers on one connection.
type listener struct {
	// address is the routing key by which dispatchers reach it.
	address string
	lost    chan struct{} // closed once no more can come
	// missedAnswer is set when one has not come. Its binding may have been deleted.
	missedAnswer atomic.Bool
}

func newAnswers() answers {
	return answers{opening: transport.NewLock(), expected: map[uint64]*expectation{}}
}

func (a *answers) expect(b *pendingBundle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.expected[b.ID] == nil {
		a.expected[b.ID] = &expectation{bundle: b}
	}
	a.expected[b.ID].callers++
}

func (a *answers) forget(b *pendingBundle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if e := a.expected[b.ID]; e != nil {
		e.callers--
		if e.callers == 0 {
			delete(a.expected, b.ID)
		}
	}
}

// deliver tells whether the answer was for this client.
func (a *answers) deliver(answer keyed.Answer) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	e := a.expected[answer.Bundle]
	if e == nil || len(answer.Results) != e.bundle.asked {
		return false
	}
	delete(a.expected, answer.Bundle)
	e.bundle.results = answer.Results
	close(e.bundle.answered)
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
		if l.missedAnswer.Swap(false) {
			return l, c.config.Provide(ctx, link, c.prefix.KeyedBinding(l.address, l.address))
		}
		return l, nil
	}
	if err := c.answers.opening.Acquire(ctx, link); err != nil {
		return nil, err
	}
	defer c.answers.opening.Release()
	if l := c.answers.listener.Load(); l.alive() {
		return l, nil
	}

	address, consumer, err := c.consumeAnswers(ctx, link)
	if err != nil {
		return nil, declare.Advise("listen on queue "+plan.Quote(address), err)
	}
	l := &listener{address: address, lost: make(chan struct{})}
	started := c.workers.Go(func() {
		c.hear(consumer, address == c.prefix.Answers())
		close(l.lost)
		consumer.Channel.Close()
	})
	if !started {
		consumer.Channel.Close()
		return nil, transport.ErrClosed
	}
	c.answers.listener.Store(l)
	return l, nil
}

// consumeAnswers does not use direct reply-to, for which every dispatcher would
// need the default exchange, and with it every queue.
func (c *Client) consumeAnswers(ctx context.Context, link *transport.Link) (queue string, consumer *transport.Consumer, err error) {
	if !c.config.Ladder.MayDeclare() {
		return c.consumeImported(ctx, link)
	}
	queue = c.prefix.Answers() + "." + strings.ToLower(rand.Text())
	err = link.Request(ctx, func(ch *amqp091.Channel) error {
		if _, err := ch.QueueDeclare(queue, false, true, true, false, amqp091.Table{plan.ArgQueueType: "classic"}); err != nil {
			return err
		}
		return declare.On(ch, c.prefix.KeyedBinding(queue, queue))
	})
	if err == nil {
		consumer, err = link.Consume(ctx, transport.ConsumeOptions{Queue: queue, AutoAck: true})
	}
	return queue, consumer, err
}

func (c *Client) hear(consumer *transport.Consumer, isStream bool) {
	for {
		select {
		case <-c.workers.Context().Done():
			return
		case d, open := <-consumer.Deliveries:
			if !open {
				return
			}
			if answer, err := keyed.ParseAnswer(d.Body); err == nil {
				c.answers.deliver(answer)
			}
			if isStream && d.Ack(false) != nil {
				return
			}
		}
	}
}
