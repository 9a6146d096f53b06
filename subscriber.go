package millpond

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Subscriber is a message.Subscriber that decodes delayed messages, and carries
// out the retry middleware's decisions. It is safe for concurrent use.
type Subscriber struct {
	client
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber connects to the broker. A nil logger is silent.
func NewSubscriber(config amqp.Config, logger watermill.LoggerAdapter, options ...Option) (*Subscriber, error) {
	s := &Subscriber{}
	if err := s.init(config, logger, options, role{check: checkSubscriber, main: consuming}); err != nil {
		return nil, err
	}
	return s, nil
}

func consuming(pair transport.Pair) *transport.Conn { return pair.Consume }

func checkSubscriber(config amqp.Config) error {
	errs := []error{config.ValidateSubscriberWithConnection(), wire.CheckName("Consume.Consumer", config.Consume.Consumer)}
	qos := config.Consume.Qos
	if qos.PrefetchSize != 0 {
		errs = append(errs, errors.New("Consume.Qos.PrefetchSize is set, to which RabbitMQ answers by closing the connection: unset it"))
	}
	if qos.PrefetchCount < 0 || qos.PrefetchCount > math.MaxUint16 {
		errs = append(errs, fmt.Errorf("Consume.Qos.PrefetchCount is %d: use 0 to %d", qos.PrefetchCount, math.MaxUint16))
	}
	return errors.Join(errs...)
}

// Subscribe declares the topic's queue and consumes it. The subscription comes
// back after a lost connection, a closed channel or a cancelled consumer.
//
// When ctx ends, messages in hand may be acked for 30 more seconds, or until Close. Then the
// rest go back to the queue, and the channel is closed.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.subscribe(ctx, topic)
	if err != nil {
		return nil, fmt.Errorf("millpond: subscribe to %s: %w", plan.Quote(topic), err)
	}
	return messages, nil
}

func (s *Subscriber) subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	queue, err := topology.QueueOf(s.config, topic)
	if err != nil {
		return nil, err
	}
	if err := s.enter(); err != nil {
		return nil, err
	}
	consumer := consume.Consumer{
		Queue: queue, Unguarded: s.settings.brokerLimit, Declarer: s.declarer, Scheduler: s.scheduler,
		Workers: consume.NewWorkers(ctx, s.open, consume.Config{
			Topic: topic, Queue: queue.Name, Back: queue.Back().Mode,
			Concurrency: s.settings.concurrency, NoRequeueOnNack: s.config.Consume.NoRequeueOnNack,
			Unmarshal: unmarshaler(s.config.Marshaler), Hooks: s.hooks, Logger: s.logger,
		}),
	}
	run, err := consumer.Open(s.calls)
	if err != nil {
		s.busy.Done()
		return nil, err
	}
	go func() {
		defer s.busy.Done()
		run()
	}()
	return consumer.Workers.Out, nil
}

// SubscribeInitialize declares the topic's queue without consuming it, so that
// it keeps what is published from now on.
func (s *Subscriber) SubscribeInitialize(topic string) error {
	if err := s.initialize(topic); err != nil {
		return fmt.Errorf("millpond: initialize %s: %w", plan.Quote(topic), err)
	}
	return nil
}

func (s *Subscriber) initialize(topic string) error {
	queue, err := topology.QueueOf(s.config, topic)
	if err != nil {
		return err
	}
	if err := s.enter(); err != nil {
		return err
	}
	defer s.busy.Done()
	link, err := s.main.Link(s.calls)
	if err != nil {
		return err
	}
	return s.declarer.Queue(s.calls, link, queue)
}

// Close ends every subscription. Messages that are not acked go back to their
// queues, at no cost in attempts. It may be called again.
func (s *Subscriber) Close() error {
	s.close()
	return nil
}
