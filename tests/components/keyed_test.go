package components_test

import (
	"context"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/cqrs"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/observe/millotel"
	"github.com/millpond-go/millpond/schedule"
)

func latestIn(ctx context.Context, key string, wait time.Duration) context.Context {
	return schedule.WithContext(delay.WithContext(ctx, delay.For(wait)), schedule.Latest(key))
}

func TestACommandBusMovesACommandThroughItsContext(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		handled := newCalls[*CancelOrder]()
		a.onCommands(cqrs.NewCommandHandler("cancel", handled.failing(0)))
		a.run()
		bus := a.commandBus()
		// This is beyond the plugin's limit, and so needs a second wait.
		yearly := schedule.WithContext(t.Context(), schedule.Every("order", 365*24*time.Hour))
		require.NoError(t, bus.Send(yearly, &CancelOrder{ID: "replaced"}))
		entry, err := a.pub.Lookup(t.Context(), a.Name("commands"), "order")
		require.NoError(t, err)
		assert.Equal(t, "every 8760h0m0s", entry.Repeats)

		began := time.Now()
		require.NoError(t, bus.Send(latestIn(t.Context(), "order", wait), &CancelOrder{ID: "moved"}))
		got := brokertest.Receive(t, handled)
		assertNotEarly(t, began, got.at, wait)
		assert.Equal(t, "moved", got.value.ID)
	})
}

func TestAnOutboxSchedulesAndCancelsAndKeepsTheTrace(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		provider := sdktrace.NewTracerProvider()
		tracing := millotel.NewTracing(millotel.TracingConfig{Provider: provider})
		topic := a.Name("timeouts")
		// As a table does, this keeps order and drops contexts.
		table := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, nil)
		_, err := forwarder.NewForwarder(table, tracing.Publisher(a.pub), watermill.NopLogger{}, forwarder.Config{Router: a.router})
		require.NoError(t, err)
		arrived := a.collect(topic)
		a.run()
		outbox, err := delay.NewPublisher(schedule.NewPublisher(forwarder.NewPublisher(table, forwarder.PublisherConfig{})), delay.PublisherConfig{AllowNoDelay: true})
		require.NoError(t, err)
		outbox = tracing.Publisher(outbox)

		ctx, span := provider.Tracer("test").Start(t.Context(), "request")
		require.NoError(t, outbox.Publish(topic,
			message.NewMessageWithContext(latestIn(ctx, "paid", time.Hour), "paid", nil),
			message.NewMessageWithContext(latestIn(ctx, "open", time.Hour), "open", nil),
			schedule.Cancellation("paid"),
			message.NewMessageWithContext(latestIn(ctx, "unpaid", wait), "unpaid", nil)))
		got := brokertest.Receive(t, arrived).value
		assert.Equal(t, "unpaid", got.UUID)
		assert.Contains(t, got.Metadata.Get("traceparent"), span.SpanContext().TraceID().String())
		var pending []string
		for entry, err := range a.pub.Pending(t.Context(), topic, "") {
			require.NoError(t, err)
			pending = append(pending, entry.Key)
		}
		assert.Equal(t, []string{"open"}, pending)
	})
}

func TestARelayKeepsTheKeysOfEachTopicApart(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		r, forwarded := a.relay(0, retry.Config{})
		a.run()
		for _, topic := range []string{"cancelled", "withdrawn", "moved"} {
			require.NoError(t, r.Publish(topic, message.NewMessageWithContext(latestIn(t.Context(), "k", time.Hour), topic, nil)))
		}
		cancelled, err := r.Cancel(t.Context(), "cancelled", "k")
		require.NoError(t, err)
		assert.True(t, cancelled)
		require.NoError(t, r.Publish("withdrawn", schedule.Cancellation("k")))
		_, err = r.Lookup(t.Context(), "withdrawn", "k")
		assert.ErrorIs(t, err, schedule.ErrNotFound)
		var pending []string
		for entry, err := range r.Pending(t.Context(), "moved", "") {
			require.NoError(t, err)
			pending = append(pending, entry.Topic+" "+entry.UUID)
		}
		assert.Equal(t, []string{"moved moved"}, pending)

		now := message.NewMessage("now", nil)
		schedule.Message(now, schedule.Latest("k"))
		require.NoError(t, r.Publish("moved", now))
		got := brokertest.Receive(t, forwarded).value
		assert.Equal(t, "moved now", got.topic+" "+got.msg.UUID)
		assert.Empty(t, got.msg.Metadata)
	})
}
