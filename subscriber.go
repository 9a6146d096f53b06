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
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/wire"
)

// Subscriber is a message.Subscriber that decodes delayed messages, and carries
// out the retry middleware's decisions. It is safe for concurrent use.
type Subscriber struct {
	client
	subscriptions *consume.Group
}

var (
	_ message.Subscriber           = (*Subscriber)(nil)
	_ message.SubscribeInitializer = (*Subscriber)(nil)
)

// NewSubscriber connects to the broker. A nil logger is silent.
func NewSubscriber(config amqp.Config, logger watermill.LoggerAdapter, options ...Option) (*Subscriber, error) {
	s := &Subscriber{}
	if err := s.init(config, logger, options, checkSubscriber(config), consuming); err != nil {
		return nil, err
	}
	s.subscriptions = consume.NewGroup(s.busy)
	s.ladder.Resume()
	return s, nil
}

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
// It holds half a second's work, and never more than the Config's prefetch. A
// message's context ends on shutdown, and when the broker takes the message back.
//
// When ctx ends, messages in hand may be acked for 30 more seconds, or as
// [Subscriber.Close] says. Then the rest go back to the queue, and the channel is closed.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (_ <-chan *message.Message, err error) {
	defer sayWhatFailed(&err, "subscribe to", topic)
	queue, err := topology.QueueOf(s.config, topic)
	if err != nil {
		return nil, err
	}
	source := &consume.Queue{Queue: queue, Declarer: s.declarer, UnknownLimit: s.settings.BrokerLimit}
	s.inboxes.Watch(queue.InboxDestinations()...)
	return s.subscriptions.Subscribe(ctx, s.calls, consume.Config{
		Topic: topic, Back: queue.Back(), Source: source, Backend: s.backend, Dispatchers: s.inboxes,
		Concurrency: s.settings.Concurrency, Prefetch: s.config.Consume.Qos.PrefetchCount,
		NoRequeueOnNack: s.config.Consume.NoRequeueOnNack, Unmarshal: unmarshaler(s.config.Marshaler),
		Broker: s.config.Connection.AmqpURI, Hooks: s.hooks, Logger: s.logger,
	})
}

// SubscribeInitialize declares the topic's queue without consuming it, so that
// it keeps what is published from now on.
func (s *Subscriber) SubscribeInitialize(topic string) (err error) {
	defer sayWhatFailed(&err, "initialize", topic)
	queue, err := topology.QueueOf(s.config, topic)
	if err != nil {
		return err
	}
	if !s.busy.Enter() {
		return ErrClosed
	}
	defer s.busy.Done()
	link, err := s.main.Link(s.calls)
	if err != nil {
		return err
	}
	return s.declarer.Queue(s.calls, link, queue)
}

// Ready returns nil while every subscription is consuming and failed messages
// can be stored. Otherwise it returns the reason, which matches [ErrClosed],
// [ErrDraining], [ErrNotConnected], [ErrBlocked] or [ErrInterrupted]. It does no
// I/O, so it suits a readiness probe.
func (s *Subscriber) Ready() error {
	return s.ready(s.subscriptions.Ready(), s.connection.Pair.Publish.Ready())
}

// Drain takes no more messages, and returns once the handlers at work have
// finished, with their contexts alive. If ctx ends first it returns ctx's
// error, and they go on. It cannot be undone: call Close next.
func (s *Subscriber) Drain(ctx context.Context) error {
	if err := s.subscriptions.Drain(ctx); err != nil {
		return fmt.Errorf("millpond: drain: %w", err)
	}
	return nil
}

// Close ends every subscription, and cancels the contexts of the messages in
// hand. Their acks count for 3 more seconds, and what is not acked by then goes
// back to its queue at no cost in attempts. It may be called again.
//
// Behind the retry middleware a handler has as long as it needs. Close then
// returns after the 3 seconds, and the connection and the subscription's
// channel, on which a Router waits, close when the handler has finished.
func (s *Subscriber) Close() error {
	s.subscriptions.Close(s.close)
	return nil
}
