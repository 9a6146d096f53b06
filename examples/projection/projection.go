package main

import (
	"context"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/schedule"
)

// topic is the projection's work queue. A key belongs to a topic, so every kind of event goes to this one.
const topic = "examples.balances"

// Header starts every event. Version counts an account's events from 1.
type Header struct {
	Account string
	Version int
}

func (h Header) header() Header { return h }

type event interface{ header() Header }

// Deposited and InterestPaid give another balance when they change places.
type (
	Deposited struct {
		Header
		Amount int
	}
	InterestPaid struct {
		Header
		Percent int
	}
)

var marshaler = cqrs.JSONMarshaler{GenerateName: cqrs.StructName}

// newEventBus returns a bus that gives each event its account as an ordered key.
func newEventBus(pub message.Publisher) (*cqrs.EventBus, error) {
	return cqrs.NewEventBusWithConfig(pub, cqrs.EventBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return topic, nil },
		OnPublish: func(p cqrs.OnEventSendParams) error {
			e, hasAccount := p.Event.(event)
			if !hasAccount {
				return fmt.Errorf("%s names no account", p.EventName)
			}
			schedule.Message(p.Message, schedule.InOrder(e.header().Account))
			return nil
		},
	})
}

// addProjection has a router keep the balances. A failed event is retried before the next of its account starts.
func addProjection(router *message.Router, sub message.Subscriber, balances *table) error {
	retries, err := retry.New(retry.Config{InitialInterval: 500 * time.Millisecond})
	if err != nil {
		return err
	}
	router.AddMiddleware(retries)
	processor, err := cqrs.NewEventGroupProcessorWithConfig(router, cqrs.EventGroupProcessorConfig{
		Marshaler:              marshaler,
		GenerateSubscribeTopic: func(cqrs.EventGroupProcessorGenerateSubscribeTopicParams) (string, error) { return topic, nil },
		SubscriberConstructor: func(cqrs.EventGroupProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return sub, nil
		},
	})
	if err != nil {
		return err
	}
	return processor.AddHandlersGroup("balances",
		cqrs.NewGroupEventHandler(func(_ context.Context, e *Deposited) error {
			return balances.update(e.Header, func(balance int) int { return balance + e.Amount })
		}),
		cqrs.NewGroupEventHandler(func(_ context.Context, e *InterestPaid) error {
			return balances.update(e.Header, func(balance int) int { return balance + balance*e.Percent/100 })
		}),
	)
}
