package inboxes

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// streamPrefetch is there because a stream demands one.
const streamPrefetch = 512

var errTaken = errors.New("another client has the queue")

// consumeImported is consumeAnswers for a client that may not declare. It takes a free
// queue of the export's pool, or else the stream that an export of format 2 has.
func (c *Client) consumeImported(ctx context.Context, link *transport.Link) (queue string, consumer *transport.Consumer, err error) {
	// A random start spares clients that start together a race for each queue.
	start := rand.N(plan.AnswerPoolSize)
	taken := 0
	triedStream := false
	for i := 0; ; i++ {
		// Beyond the pool lie the queues that an operator has added.
		n := i
		if i < plan.AnswerPoolSize {
			n = (start + i) % plan.AnswerPoolSize
		}
		queue = c.prefix.PooledAnswers(n).Name
		consumer, err = takeQueue(ctx, link, queue)
		if isMissing(err) && !triedStream {
			triedStream = true
			queue = c.prefix.Answers()
			consumer, err = link.Consume(ctx, transport.ConsumeOptions{
				Queue: queue, Prefetch: streamPrefetch, Arguments: amqp091.Table{"x-stream-offset": "next"},
			})
		}
		switch {
		case errors.Is(err, errTaken):
			taken++
		case !isMissing(err):
			return queue, consumer, err
		case i >= plan.AnswerPoolSize:
			return c.prefix.PooledAnswers(n).Name, nil, noFreeQueue(taken)
		}
	}
}

// takeQueue becomes the only consumer of a queue. It looks first, since the broker logs each refusal.
func takeQueue(ctx context.Context, link *transport.Link, queue string) (*transport.Consumer, error) {
	state, err := link.Inspect(ctx, queue)
	if err != nil {
		return nil, err
	}
	if state.Consumers > 0 {
		return nil, errTaken
	}
	consumer, err := link.Consume(ctx, transport.ConsumeOptions{Queue: queue, AutoAck: true, Exclusive: true})
	if transport.Code(err) == amqp091.AccessRefused && strings.Contains(err.Error(), "exclusive use") {
		return nil, errTaken
	}
	return consumer, err
}

// isMissing is true of a classic queue whose node is down too.
func isMissing(err error) bool {
	return errors.Is(err, transport.ErrMissing) || transport.Code(err) == amqp091.NotFound
}

func noFreeQueue(taken int) error {
	if taken == 0 {
		return fmt.Errorf("the queues for answers are %w, or their node is down: have an operator import the output of `millpond topology export`",
			transport.ErrMissing)
	}
	return fmt.Errorf("it is %w, and other clients have all %d queues for answers: have an operator add more like them, "+
		"numbered on from there and each bound by its name", transport.ErrMissing, taken)
}
