package millpondtest

import (
	"context"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// SubscriberConfig describes a subscriber.
type SubscriberConfig struct {
	// Group shares a topic's messages among its subscribers, through the queue
	// "<topic>_<group>". Default "": the topic is a work queue of that name,
	// which also has what was published before anyone subscribed.
	Group string
	// Concurrency is as millpond.WithConcurrency. Default 1.
	Concurrency int
}

// Subscriber is a message.Subscriber and a message.SubscribeInitializer. Its
// queues are a preset's, with their delivery limit.
type Subscriber struct {
	broker        *Broker
	config        SubscriberConfig
	subscriptions *consume.Group
	// running ends on Close, which waits for the subscriptions in it.
	running *background.Group
}

// Subscriber returns a subscriber that works with the retry middleware.
func (b *Broker) Subscriber(config SubscriberConfig) *Subscriber {
	config.Concurrency = max(config.Concurrency, 1)
	running := background.NewGroup(context.Background())
	s := &Subscriber{broker: b, config: config, subscriptions: consume.NewGroup(running), running: running}
	b.t.Cleanup(func() { _ = s.Close() })
	return s
}

func (s *Subscriber) declare(topic string) (*queue, error) {
	name := topic
	if s.config.Group != "" && !plan.IsDead(topic) {
		name += "_" + s.config.Group
	}
	if err := wire.CheckName("queue name", name); err != nil {
		return nil, fmt.Errorf("millpondtest: %w", err)
	}
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	return s.broker.bind(topic, name), nil
}

// SubscribeInitialize makes the topic's queue, which keeps messages from now on.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	_, err := s.declare(topic)
	return err
}

// Subscribe is millpond.Subscriber.Subscribe. The topic may hold the wildcards "*" and "#".
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if s.running.Context().Err() != nil {
		return nil, millpond.ErrClosed
	}
	q, err := s.declare(topic)
	if err != nil {
		return nil, err
	}
	return s.subscriptions.Subscribe(ctx, s.running.Context(), consume.Config{
		Topic: topic, Back: plan.Back(q.name, false), Source: q, Backend: memory{s.broker}, Dispatchers: memory{s.broker},
		Concurrency: s.config.Concurrency, Prefetch: preset.Consume.Qos.PrefetchCount,
		Unmarshal: millpond.Marshaler{}.Unmarshal, Broker: s.broker.name, Hooks: observe.Join(), Logger: watermill.NopLogger{},
	})
}

// Drain is millpond.Subscriber.Drain.
func (s *Subscriber) Drain(ctx context.Context) error { return s.subscriptions.Drain(ctx) }

// Close is millpond.Subscriber.Close.
func (s *Subscriber) Close() error {
	s.subscriptions.Close(s.running.Close)
	return nil
}
