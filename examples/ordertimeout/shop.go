package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/schedule"
)

// CancelUnlessPaid is a command. It waits under the order's id, so that a payment can withdraw it.
type CancelUnlessPaid struct{ ID string }

// timeouts is the topic of that command.
const timeouts = "examples.CancelUnlessPaid"

type status string

const (
	unpaid    status = "unpaid"
	paid      status = "paid"
	cancelled status = "cancelled"
)

type publisher interface {
	message.Publisher
	schedule.Keys
}

// shopConfig holds nothing of RabbitMQ, so a test can pass millpondtest's Pub/Sub.
type shopConfig struct {
	Router     *message.Router
	Publisher  publisher
	Subscriber message.Subscriber
	Timeout    time.Duration
	// OnTimeout is told how an order stands once its time is up.
	OnTimeout func(id string, s status)
}

type shop struct {
	shopConfig
	commands *cqrs.CommandBus
	orders   sync.Map // ID to status; a real shop has a database
}

func topic(name string) (string, error) { return "examples." + name, nil }

func newShop(config shopConfig) (*shop, error) {
	marshaler := cqrs.JSONMarshaler{GenerateName: cqrs.StructName}
	commands, commandBusErr := cqrs.NewCommandBusWithConfig(config.Publisher, cqrs.CommandBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(p cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return topic(p.CommandName) },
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
	if err := errors.Join(commandBusErr, commandsErr); err != nil {
		return nil, err
	}
	s := &shop{shopConfig: config, commands: commands}
	return s, onCommands.AddHandlers(cqrs.NewCommandHandler("cancel_unless_paid", s.cancelUnlessPaid))
}

func (s *shop) place(ctx context.Context, id string) error {
	s.orders.Store(id, unpaid)
	// The context is made inside the call, so no other command can get its delay and key.
	return s.commands.Send(
		schedule.WithContext(delay.WithContext(ctx, delay.For(s.Timeout)), schedule.First(id)),
		&CancelUnlessPaid{ID: id},
	)
}

// pay tells whether the order's timeout was still pending.
func (s *shop) pay(ctx context.Context, id string) (bool, error) {
	s.orders.CompareAndSwap(id, unpaid, paid)
	return s.Publisher.Cancel(ctx, timeouts, id)
}

// extend gives the customer the whole timeout again, and tells whether it was still pending.
// Move only changes what is pending. Publishing the command again could bring back
// a timeout that a payment has just withdrawn.
func (s *shop) extend(ctx context.Context, id string) (bool, error) {
	return s.Publisher.Move(ctx, timeouts, id, time.Now().Add(s.Timeout))
}

// cancelUnlessPaid still looks at the order, for a payment made just as its
// time ran out. It is safe to repeat, as delivery is at least once.
func (s *shop) cancelUnlessPaid(_ context.Context, command *CancelUnlessPaid) error {
	s.orders.CompareAndSwap(command.ID, unpaid, cancelled)
	if now, known := s.orders.Load(command.ID); known {
		s.OnTimeout(command.ID, now.(status))
	}
	return nil
}
