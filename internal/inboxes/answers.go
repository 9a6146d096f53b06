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
	// opening is held while a listener is being started.
	opening *transport.Lock

	mu       sync.Mutex
	expected map[uint64]*pendingBundle // by ID
}

// listener is the client's consumer of answers on one connection.
type listener struct {
	// address is the routing key by which dispatchers reach it.
	address string
	// ctx ends once no more can come.
	ctx context.Context
	// missedAnswer is set when one has not come. Its binding may have been deleted.
	missedAnswer atomic.Bool
}

// expect adds a caller who waits for a bundle's answer.
func (a *answers) expect(b *pendingBundle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expected[b.ID] = b
	b.waitingCallers++
}

// forget takes such a caller away. With the last, the answer is no longer expected.
func (a *answers) forget(b *pendingBundle) {
	a.mu.Lock()
	defer a.mu.Unlock()
	b.waitingCallers--
	if b.waitingCallers == 0 {
		delete(a.expected, b.ID)
	}
}

// deliver tells whether the answer was for this client.
func (a *answers) deliver(answer keyed.Answer) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	b := a.expected[answer.Bundle]
	if b == nil || len(answer.Results) != b.asked {
		return false
	}
	delete(a.expected, b.ID)
	b.results = answer.Results
	close(b.answered)
	return true
}

func (l *listener) alive() bool { return l != nil && l.ctx.Err() == nil }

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
	listening, stop := context.WithCancel(c.workers.Context())
	end := func() {
		stop()
		consumer.Channel.Close()
	}
	started := c.workers.Go(func() {
		defer end()
		c.readAnswers(consumer, address == c.prefix.Answers())
	})
	if !started {
		end()
		return nil, transport.ErrClosed
	}
	l := &listener{address: address, ctx: listening}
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

// readAnswers runs until the consumer is lost, or the client closes.
func (c *Client) readAnswers(consumer *transport.Consumer, isStream bool) {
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
