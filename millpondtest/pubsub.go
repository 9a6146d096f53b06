package millpondtest

import (
	"bytes"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/outbound"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

type publisher struct {
	broker *Broker
	closed atomic.Bool
}

// Publisher returns a publisher that treats delays as millpond.Publisher does,
// rounding included.
func (b *Broker) Publisher() message.Publisher { return &publisher{broker: b} }

func (p *publisher) Publish(topic string, messages ...*message.Message) error {
	if p.closed.Load() {
		return millpond.ErrClosed
	}
	if err := wire.CheckName("topic", topic); err != nil {
		return err
	}
	to, now := plan.Destination{Mode: plan.Hold, Key: topic}, time.Now()
	sealed, waits := make([]amqp091.Publishing, len(messages)), make([]time.Duration, len(messages))
	for i, msg := range messages {
		out, err := outbound.Prepare(msg, millpond.Marshaler{}, now, wire.DefaultFrame)
		if err != nil {
			return err
		}
		if out.Wait > 0 {
			route, err := p.broker.planner.Route(out.Wait, to, false)
			if err != nil {
				return err
			}
			waits[i] = route.Total
		}
		out.Body = bytes.Clone(out.Body)
		sealed[i] = out.Seal(to, waits[i])
	}

	p.broker.mu.Lock()
	defer p.broker.mu.Unlock()
	for i, publishing := range sealed {
		if waits[i] > 0 {
			p.broker.schedule(publishing, to, waits[i])
		} else {
			p.broker.fanOut(topic, wire.Deliver(publishing, "", topic))
		}
	}
	return nil
}

func (p *publisher) Close() error {
	p.closed.Store(true)
	return nil
}

// SubscriberConfig describes a subscriber.
type SubscriberConfig struct {
	// Group shares a topic's messages among its subscribers, through the queue
	// "<topic>_<group>". Default "": the queue is named as the topic.
	Group string
	// Concurrency is as millpond.WithConcurrency. Default 1.
	Concurrency int
}

// Subscriber is a message.Subscriber and a message.SubscribeInitializer.
type Subscriber struct {
	broker  *Broker
	config  SubscriberConfig
	open    context.Context
	close   context.CancelFunc
	mu      sync.Mutex
	running sync.WaitGroup
}

// Subscriber returns a subscriber that works with the retry middleware.
func (b *Broker) Subscriber(config SubscriberConfig) *Subscriber {
	config.Concurrency = max(config.Concurrency, 1)
	s := &Subscriber{broker: b, config: config}
	s.open, s.close = context.WithCancel(context.Background())
	b.t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s *Subscriber) declare(topic string) *queue {
	name := topic
	if s.config.Group != "" {
		name += "_" + s.config.Group
	}
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	return s.broker.bind(topic, name)
}

// SubscribeInitialize makes the topic's queue, which keeps messages from now on.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	s.declare(topic)
	return nil
}

// Subscribe consumes the topic's queue until ctx ends or the subscriber is closed.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open.Err() != nil {
		return nil, millpond.ErrClosed
	}
	src := &source{queue: s.declare(topic), prefetch: s.config.Concurrency, inHand: map[uint64]amqp091.Delivery{}}
	workers := consume.NewWorkers(ctx, s.open, consume.Config{
		Topic: topic, Queue: src.name, Back: plan.ToQueue, Concurrency: s.config.Concurrency,
		Unmarshal: millpond.Marshaler{}.Unmarshal, Hooks: observe.Join(), Logger: watermill.NopLogger{},
	})
	s.running.Go(func() {
		workers.Run(src.feed)
		src.releaseAll()
		close(workers.Out)
	})
	return workers.Out, nil
}

// Close ends every subscription, and puts back what is not acked.
func (s *Subscriber) Close() error {
	s.mu.Lock()
	s.close()
	s.mu.Unlock()
	s.running.Wait()
	return nil
}
