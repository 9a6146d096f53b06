// Package relay gives delays and keys to a Pub/Sub that has none, such as Kafka.
// A message waits in RabbitMQ, and is published to the other Pub/Sub when it is due.
//
// Watermill's forwarder does not do for this: its envelope hides a delay in the
// message's metadata. Here the message travels as itself, with its topic beside it.
package relay

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/middleware/retry"
)

// topicKey is the metadata key that holds the target's topic on the way.
const topicKey = "_millpond_relay_topic"

// Subscriber is a subscriber of millpond or of millpondtest.
type Subscriber interface {
	message.Subscriber
	message.SubscribeInitializer
}

// Config says where messages wait. Every field is required.
type Config struct {
	// Publisher and Subscriber are millpond's, made from the same amqp.Config.
	Publisher  message.Publisher
	Subscriber Subscriber
	// Topic carries all the relay's messages through RabbitMQ, whatever their
	// own topics. Each target needs a different one.
	Topic string
}

func (c Config) validate() error {
	var errs []error
	if c.Publisher == nil {
		errs = append(errs, errors.New("Publisher is nil: pass a millpond publisher"))
	}
	if c.Subscriber == nil {
		errs = append(errs, errors.New("Subscriber is nil: pass a millpond subscriber"))
	}
	if c.Topic == "" {
		errs = append(errs, errors.New("Topic is empty: name one that only this relay uses"))
	}
	return errors.Join(errs...)
}

// Relay is a message.Publisher whose messages reach another Pub/Sub when they
// are due, at least once. Some process must run [Relay.AddHandler]'s handler.
type Relay struct {
	config Config
}

var _ message.Publisher = (*Relay)(nil)

// New declares the relay's queue, so that nothing published before the first
// handler runs is lost.
func New(config Config) (*Relay, error) {
	err := config.validate()
	if err == nil {
		err = config.Subscriber.SubscribeInitialize(config.Topic)
	}
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	return &Relay{config: config}, nil
}

// Publish stores messages for the target's topic, and leaves them as they were.
// A delay may be in a message's metadata or its context. A message with none
// passes through RabbitMQ too, without waiting. So may a rule of package
// schedule, whose key belongs to the target's topic.
func (r *Relay) Publish(topic string, messages ...*message.Message) error {
	if topic == "" {
		return fmt.Errorf("relay: %w: the topic is empty", millpond.ErrInvalidMessage)
	}
	addressed := make([]*message.Message, len(messages))
	for i, msg := range messages {
		if msg == nil {
			return fmt.Errorf("relay: publish to %q: %w: the message is nil", topic, millpond.ErrInvalidMessage)
		}
		addressed[i] = msg.CopyWithContext()
		addressed[i].Metadata.Set(topicKey, topic)
		addressed[i].SetContext(rule.WithTopic(msg.Context(), topic))
	}
	if err := r.config.Publisher.Publish(r.config.Topic, addressed...); err != nil {
		return fmt.Errorf("relay: publish to %q: %w", topic, err)
	}
	return nil
}

// Close closes Config.Publisher. Messages that wait stay in RabbitMQ.
func (r *Relay) Close() error { return r.config.Publisher.Close() }

// AddHandler adds the handler "relay_<Topic>", which publishes each message to
// target when it is due. A message that target refuses is retried under policy,
// and then kept in the dead letters of the relay's queue. The caller closes target.
func (r *Relay) AddHandler(router *message.Router, target message.Publisher, policy retry.Config) (*message.Handler, error) {
	if router == nil || target == nil {
		return nil, errors.New("relay: AddHandler needs a router and a target")
	}
	retries, err := retry.New(policy)
	if err != nil {
		return nil, fmt.Errorf("relay: %w", err)
	}
	handler := router.AddConsumerHandler("relay_"+r.config.Topic, r.config.Topic, r.config.Subscriber,
		func(msg *message.Message) error { return forward(msg, target) })
	handler.AddMiddleware(retries)
	return handler, nil
}

func forward(msg *message.Message, target message.Publisher) error {
	topic := msg.Metadata.Get(topicKey)
	if topic == "" {
		return retry.Permanent(fmt.Errorf("relay: the message has no %s: publish it through the Relay", topicKey))
	}
	// A copy, since a target may ack or change what it is given.
	out := msg.CopyWithContext()
	delete(out.Metadata, topicKey)
	if err := target.Publish(topic, out); err != nil {
		return fmt.Errorf("relay: forward to %q: %w", topic, err)
	}
	return nil
}
