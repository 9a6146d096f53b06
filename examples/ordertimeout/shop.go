package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
)

// OrderPlaced is an event.
type OrderPlaced struct{ ID string }

// CancelUnlessPaid is a command. A delayed message cannot be withdrawn, so its
// handler decides whether it still applies.
type CancelUnlessPaid struct{ ID string }

type status string

const (
	unpaid    status = "unpaid"
	paid      status = "paid"
	cancelled status = "cancelled"
)

// shopConfig holds nothing of RabbitMQ, so a test can pass millpondtest's Pub/Sub.
type shopConfig struct {
	Router     *message.Router
	Publisher  message.Publisher
	Subscriber message.Subscriber
	Timeout    time.Duration
	// OnTimeout is told how an order stands once its time is up.
	OnTimeout func(id string, s status)
}

type shop struct {
	shopConfig
	events   *cqrs.EventBus
	commands *cqrs.CommandBus
	orders   sync.Map // ID to status; a real shop has a database
}

func topic(name string) (string, error) { return "examples." + name, nil }

func newShop(config shopConfig) (*shop, error) {
	marshaler := cqrs.JSONMarshaler{GenerateName: cqrs.StructName}
	events, eventBusErr := cqrs.NewEventBusWithConfig(config.Publisher, cqrs.EventBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(p cqrs.GenerateEventPublishTopicParams) (string, error) { return topic(p.EventName) },
	})
	commands, commandBusErr := cqrs.NewCommandBusWithConfig(config.Publisher, cqrs.CommandBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(p cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return topic(p.CommandName) },
	})
	onEvents, eventsErr := cqrs.NewEventProcessorWithConfig(config.Router, cqrs.EventProcessorConfig{
		Marshaler: marshaler,
		GenerateSubscribeTopic: func(p cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) {
			return topic(p.EventName)
		},
		SubscriberConstructor: func(cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return config.Subscriber, nil
		},
	})
	onCommands, commandsErr := cqrs.NewCommandProcessorWithConfig(config.Router, cqrs.CommandProcessorConfig{
		Marshaler: marshaler,
		GenerateSubscribeTopic: func(p cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) {
			return topic(p.CommandName)
		},
		SubscriberConstructor: func(cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return config.Subscriber, nil
		},
	})
	if err := errors.Join(eventBusErr, commandBusErr, eventsErr, commandsErr); err != nil {
		return nil, err
	}
	s := &shop{shopConfig: config, events: events, commands: commands}
	return s, errors.Join(
		onEvents.AddHandlers(cqrs.NewEventHandler("start_timeout", s.startTimeout)),
		onCommands.AddHandlers(cqrs.NewCommandHandler("cancel_unless_paid", s.cancelUnlessPaid)),
	)
}

func (s *shop) place(ctx context.Context, id string) error {
	s.orders.Store(id, unpaid)
	return s.events.Publish(ctx, &OrderPlaced{ID: id})
}

// pay tells whether the order was still open.
func (s *shop) pay(id string) bool { return s.orders.CompareAndSwap(id, unpaid, paid) }

// startTimeout is all that a deferred command takes.
func (s *shop) startTimeout(ctx context.Context, event *OrderPlaced) error {
	return s.commands.Send(delay.WithContext(ctx, delay.For(s.Timeout)), &CancelUnlessPaid{ID: event.ID})
}

// cancelUnlessPaid is safe to repeat, as delivery is at least once.
func (s *shop) cancelUnlessPaid(_ context.Context, command *CancelUnlessPaid) error {
	s.orders.CompareAndSwap(command.ID, unpaid, cancelled)
	if now, known := s.orders.Load(command.ID); known {
		s.OnTimeout(command.ID, now.(status))
	}
	return nil
}
