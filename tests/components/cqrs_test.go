package components_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

type (
	OrderPlaced struct{ ID string }
	OrderPaid   struct{ ID string }
	CancelOrder struct{ ID string }
)

var marshaler = cqrs.JSONMarshaler{GenerateName: cqrs.StructName}

func (a *app) commandBus() *cqrs.CommandBus {
	bus, err := cqrs.NewCommandBusWithConfig(a.pub, cqrs.CommandBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(cqrs.CommandBusGeneratePublishTopicParams) (string, error) { return a.Name("commands"), nil },
	})
	require.NoError(a.t, err)
	return bus
}

func (a *app) eventBus() *cqrs.EventBus {
	bus, err := cqrs.NewEventBusWithConfig(a.pub, cqrs.EventBusConfig{
		Marshaler:            marshaler,
		GeneratePublishTopic: func(cqrs.GenerateEventPublishTopicParams) (string, error) { return a.Name("events"), nil },
	})
	require.NoError(a.t, err)
	return bus
}

func (a *app) onCommands(handlers ...cqrs.CommandHandler) {
	processor, err := cqrs.NewCommandProcessorWithConfig(a.router, cqrs.CommandProcessorConfig{
		Marshaler: marshaler,
		GenerateSubscribeTopic: func(cqrs.CommandProcessorGenerateSubscribeTopicParams) (string, error) {
			return a.Name("commands"), nil
		},
		SubscriberConstructor: func(p cqrs.CommandProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return a.subscriber(p.HandlerName), nil
		},
	})
	require.NoError(a.t, err)
	require.NoError(a.t, processor.AddHandlers(handlers...))
}

func (a *app) onEvents(handlers ...cqrs.EventHandler) {
	processor, err := cqrs.NewEventProcessorWithConfig(a.router, cqrs.EventProcessorConfig{
		Marshaler: marshaler, AckOnUnknownEvent: true,
		GenerateSubscribeTopic: func(cqrs.EventProcessorGenerateSubscribeTopicParams) (string, error) {
			return a.Name("events"), nil
		},
		SubscriberConstructor: func(p cqrs.EventProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return a.subscriber(p.HandlerName), nil
		},
	})
	require.NoError(a.t, err)
	require.NoError(a.t, processor.AddHandlers(handlers...))
}

func (a *app) onEventGroup(handlers ...cqrs.GroupEventHandler) {
	processor, err := cqrs.NewEventGroupProcessorWithConfig(a.router, cqrs.EventGroupProcessorConfig{
		Marshaler: marshaler,
		GenerateSubscribeTopic: func(cqrs.EventGroupProcessorGenerateSubscribeTopicParams) (string, error) {
			return a.Name("events"), nil
		},
		SubscriberConstructor: func(p cqrs.EventGroupProcessorSubscriberConstructorParams) (message.Subscriber, error) {
			return a.subscriber(p.EventGroupName), nil
		},
	})
	require.NoError(a.t, err)
	require.NoError(a.t, processor.AddHandlersGroup("group", handlers...))
}

func TestAnEventHandlerSendsADeferredCommand(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		commands, events := a.commandBus(), a.eventBus()
		sent, cancels := make(chan time.Time, 8), newCalls[*CancelOrder]()
		a.onEvents(cqrs.NewEventHandler("timeout", func(ctx context.Context, e *OrderPlaced) error {
			sent <- time.Now()
			return commands.Send(delay.WithContext(ctx, delay.For(wait)), &CancelOrder{ID: e.ID})
		}))
		a.onCommands(cqrs.NewCommandHandler("cancel", cancels.failing(0)))
		a.run()

		require.NoError(t, events.Publish(t.Context(), &OrderPlaced{ID: "1"}))
		got := brokertest.Receive(t, cancels)
		assert.Equal(t, "1", got.value.ID)
		assertNotEarly(t, brokertest.Receive(t, sent), got.at, wait)
	})
}

func TestWhatADeferredCommandPublishesDoesNotInheritItsDelay(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		events, placed := a.eventBus(), newCalls[*OrderPlaced]()
		a.onCommands(cqrs.NewCommandHandler("cancel", func(ctx context.Context, c *CancelOrder) error {
			return events.Publish(ctx, &OrderPlaced{ID: c.ID})
		}))
		a.onEvents(cqrs.NewEventHandler("placed", placed.failing(0)))
		a.run()

		began := time.Now()
		require.NoError(t, a.commandBus().SendWithModifiedMessage(t.Context(), &CancelOrder{ID: "1"}, func(msg *message.Message) error {
			delay.Message(msg, delay.For(2*time.Second))
			return nil
		}))
		assertNotEarly(t, began, brokertest.Receive(t, placed).at, 2*time.Second)
		assert.Equal(t, []string{a.Name("commands")}, a.waited(1))
	})
}

func TestADelayedEventReachesEveryHandlerAndHoldsNoOtherUp(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		events, billing, shipping := a.eventBus(), newCalls[*OrderPlaced](), newCalls[*OrderPlaced]()
		a.onEvents(cqrs.NewEventHandler("billing", billing.failing(0)), cqrs.NewEventHandler("shipping", shipping.failing(0)))
		a.run()

		require.NoError(t, events.Publish(delay.WithContext(t.Context(), delay.For(time.Hour)), &OrderPlaced{ID: "later"}))
		due := time.Now().Add(wait)
		require.NoError(t, events.Publish(delay.WithContext(t.Context(), delay.Until(due)), &OrderPlaced{ID: "soon"}))
		for _, handler := range []calls[*OrderPlaced]{billing, shipping} {
			got := brokertest.Receive(t, handler)
			assert.Equal(t, "soon", got.value.ID)
			assertNotEarly(t, due, got.at, 0)
		}
	})
}

// assertAttempts expects a first call, and one more after each wait.
func assertAttempts[T any](t *testing.T, c calls[T], waits ...time.Duration) {
	t.Helper()
	last := brokertest.Receive(t, c)
	assert.Equal(t, 1, last.attempt)
	for i, wait := range waits {
		next := brokertest.Receive(t, c)
		assert.Equal(t, i+2, next.attempt)
		assert.Equal(t, last.value, next.value)
		assertNotEarly(t, last.at, next.at, wait)
		last = next
	}
}

func TestACommandIsRetriedAndThenKeptAsADeadLetter(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		cancels := newCalls[*CancelOrder]()
		a.retryAfter(wait/2, wait)
		a.onCommands(cqrs.NewCommandHandler("cancel", cancels.failing(3)))
		a.run()

		require.NoError(t, a.commandBus().Send(t.Context(), &CancelOrder{ID: "1"}))
		assertAttempts(t, cancels, wait/2, wait)

		queue := a.Name("commands") + "_cancel"
		a.AwaitReady(millpond.DeadLetterQueue(queue), 1)
		dead, err := millpond.NewDeadLetters(millpond.NewQueueConfig(a.URL), nil, a.options...)
		require.NoError(t, err)
		defer dead.Close()
		var letters []millpond.DeadLetter
		for letter, err := range dead.List(t.Context(), queue, millpond.DeadLetterFilter{}) {
			require.NoError(t, err)
			letters = append(letters, letter)
		}
		require.Len(t, letters, 1)
		assert.Equal(t, "cancel", letters[0].Handler)
		assert.Equal(t, errNotYet.Error(), letters[0].Reason)
		assert.Equal(t, 3, letters[0].Attempts)
		assert.Equal(t, "CancelOrder", marshaler.NameFromMessage(letters[0].Message))
	})
}

func TestAnEventIsRetriedOnlyForTheHandlerThatFailed(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		events, flaky, sound := a.eventBus(), newCalls[*OrderPlaced](), newCalls[*OrderPlaced]()
		a.retryAfter(wait/2, wait)
		a.onEvents(cqrs.NewEventHandler("flaky", flaky.failing(2)), cqrs.NewEventHandler("sound", sound.failing(0)))
		a.run()

		require.NoError(t, events.Publish(t.Context(), &OrderPlaced{ID: "1"}))
		assertAttempts(t, flaky, wait/2, wait)

		// A stray retry would stand ahead of this one in the sound handler's queue.
		require.NoError(t, events.Publish(t.Context(), &OrderPlaced{ID: "2"}))
		assert.Equal(t, "1", brokertest.Receive(t, sound).value.ID)
		assert.Equal(t, "2", brokertest.Receive(t, sound).value.ID)
	})
}

func TestAGroupRetriesAnEventWithAllItsHandlers(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		first, flaky := newCalls[*OrderPlaced](), newCalls[*OrderPlaced]()
		a.retryAfter(wait)
		a.onEventGroup(cqrs.NewGroupEventHandler(first.failing(0)), cqrs.NewGroupEventHandler(flaky.failing(1)))
		a.run()

		require.NoError(t, a.eventBus().Publish(t.Context(), &OrderPlaced{ID: "1"}))
		assertAttempts(t, flaky, wait)
		assertAttempts(t, first, wait)
	})
}

func TestAGroupGoesOnWhileARetryWaits(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		events, placed, paid := a.eventBus(), newCalls[*OrderPlaced](), newCalls[*OrderPaid]()
		a.retryAfter(time.Hour)
		a.onEventGroup(cqrs.NewGroupEventHandler(placed.failing(1)), cqrs.NewGroupEventHandler(paid.failing(0)))
		a.run()

		require.NoError(t, events.Publish(t.Context(), &OrderPlaced{ID: "1"}))
		require.NoError(t, events.Publish(t.Context(), &OrderPaid{ID: "1"}))
		assert.Equal(t, 1, brokertest.Receive(t, paid).attempt)
		assert.Len(t, placed, 1)
	})
}
