package millotel_test

import (
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/observe/millotel"
	"github.com/millpond-go/millpond/schedule"
)

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func TestOneTraceSpansADelayItsRetriesAndTheOutput(t *testing.T) {
	env, spans := brokertest.New(t), tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	tracing := millotel.NewTracing(millotel.TracingConfig{Provider: provider})
	config, in, out := millpond.NewQueueConfig(env.URL), env.Name("in"), env.Name("out")
	plain, err := millpond.NewPublisher(config, nil, millpond.WithPrefix(env.Prefix))
	require.NoError(t, err)
	publisher := tracing.Publisher(plain)
	subscriber, err := millpond.NewSubscriber(config, nil, millpond.WithPrefix(env.Prefix))
	require.NoError(t, err)
	retries, err := retry.New(retry.Config{Schedule: []time.Duration{10 * time.Millisecond, 10 * time.Millisecond}})
	require.NoError(t, err)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	defer router.Close()
	router.AddMiddleware(retries, tracing.Middleware)
	router.AddHandler("handler", in, subscriber, out, publisher, func(msg *message.Message) ([]*message.Message, error) {
		switch retry.Attempt(msg.Context()) {
		case 1:
			return nil, retry.After(time.Millisecond, errors.New("not yet"))
		case 2:
			panic("still not")
		}
		return []*message.Message{message.NewMessage("output", nil)}, nil
	})
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	<-router.Running()

	began := time.Now()
	ctx, request := provider.Tracer("test").Start(t.Context(), "request")
	msg := message.NewMessage("input", nil)
	msg.SetContext(delay.WithContext(ctx, delay.For(50*time.Millisecond)))
	require.NoError(t, publisher.Publish(in, msg))
	assert.Empty(t, msg.Metadata, "the caller's message stays as it was")
	env.Eventually("five spans", func() bool { return len(spans.Ended()) == 5 })

	started := spans.Started()[1:]
	send, attempts, output := started[0], started[1:4], started[4]
	assert.Equal(t, request.SpanContext().SpanID(), send.Parent().SpanID())
	assert.GreaterOrEqual(t, attempts[0].StartTime().Sub(began), 50*time.Millisecond, "the context's delay survives")
	for i, status := range []codes.Code{codes.Error, codes.Error, codes.Unset} {
		assert.Equal(t, "process "+in, attempts[i].Name())
		assert.Equal(t, send.SpanContext().SpanID(), attempts[i].Parent().SpanID())
		assert.Equal(t, status, attempts[i].Status().Code)
		assert.Contains(t, attempts[i].Attributes(), attribute.Int("millpond.attempt", i+1))
	}
	assert.Contains(t, send.Attributes(), attribute.String("messaging.operation.name", "send"))
	assert.Contains(t, attempts[0].Attributes(), attribute.String("messaging.operation.name", "process"))
	assert.Contains(t, attempts[0].Attributes(), attribute.String("error.type", "*errors.errorString"))
	assert.Contains(t, attempts[1].Attributes(), attribute.String("error.type", "panic"))
	assert.Equal(t, attempts[2].SpanContext().SpanID(), output.Parent().SpanID())
	assert.Equal(t, request.SpanContext().TraceID(), output.SpanContext().TraceID())
}

func TestEachTickAndItsRetriesHaveATraceThatLinksToThePublisher(t *testing.T) {
	env, spans := brokertest.New(t), tracetest.NewSpanRecorder()
	tracing := millotel.NewTracing(millotel.TracingConfig{Provider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))})
	config, topic := millpond.NewQueueConfig(env.URL), env.Name("ticks")
	publisher, err := millpond.NewPublisher(config, nil, millpond.WithPrefix(env.Prefix))
	require.NoError(t, err)
	defer publisher.Close()
	subscriber, err := millpond.NewSubscriber(config, nil, millpond.WithPrefix(env.Prefix))
	require.NoError(t, err)
	retries, err := retry.New(retry.Config{Schedule: []time.Duration{10 * time.Millisecond}})
	require.NoError(t, err)
	router := message.NewDefaultRouter(nil)
	defer router.Close()
	router.AddMiddleware(retries, tracing.Middleware)
	router.AddConsumerHandler("handler", topic, subscriber, func(msg *message.Message) error {
		if retry.Attempt(msg.Context()) == 1 {
			return errors.New("not yet")
		}
		return nil
	})
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	<-router.Running()

	// The inner publisher stands for an outbox's forwarder, which has only the metadata.
	forwarder := forgetful{tracing.Publisher(publisher)}
	msg := message.NewMessageWithContext(schedule.WithContext(t.Context(), schedule.Every("report", 100*time.Millisecond)), "m", nil)
	require.NoError(t, tracing.Publisher(schedule.NewPublisher(forwarder)).Publish(topic, msg))
	written, sent := spans.Started()[0], spans.Started()[1]
	assert.Equal(t, written.SpanContext().SpanID(), sent.Parent().SpanID())

	env.Eventually("four traces of two attempts", func() bool {
		attempts, complete := map[trace.TraceID]int{}, 0
		for _, span := range spans.Started()[2:] {
			require.False(t, span.Parent().IsValid())
			require.NotEqual(t, sent.SpanContext().TraceID(), span.SpanContext().TraceID())
			require.Equal(t, sent.SpanContext().SpanID(), span.Links()[0].SpanContext.SpanID())
			require.Contains(t, span.Attributes(), attribute.String("millpond.key", "report"))
			attempts[span.SpanContext().TraceID()]++
		}
		for _, n := range attempts {
			require.LessOrEqual(t, n, 2)
			complete += n / 2
		}
		return complete >= 4
	})
}

// forgetful publishes messages without their contexts.
type forgetful struct{ message.Publisher }

func (f forgetful) Publish(topic string, messages ...*message.Message) error {
	return f.Publisher.Publish(topic, messages[0].Copy())
}

func TestEventsBecomeMetrics(t *testing.T) {
	reader := sdkmetric.NewManualReader()
	hooks, err := millotel.Hooks(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)))
	require.NoError(t, err)
	hooks.Delivered(observe.Delivered{Topic: "t", Queue: "q", Attempt: 2, Delayed: true, Lateness: 250 * time.Millisecond})
	hooks.Connection(observe.Connection{Role: "publish", State: observe.Connected})
	hooks.Connection(observe.Connection{Role: "publish", Previous: observe.Connected, State: observe.Closed})

	var collected metricdata.ResourceMetrics
	require.NoError(t, reader.Collect(t.Context(), &collected))
	got := map[string]float64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		name := func(set attribute.Set) string { return m.Name + " " + set.Encoded(attribute.DefaultEncoder()) }
		switch data := m.Data.(type) {
		case metricdata.Sum[int64]:
			got[name(data.DataPoints[0].Attributes)] = float64(data.DataPoints[0].Value)
		case metricdata.Histogram[float64]:
			got[name(data.DataPoints[0].Attributes)] = data.DataPoints[0].Sum
		}
	}
	assert.Equal(t, map[string]float64{
		"millpond.delivered kind=retry,queue=q,topic=t":     1,
		"millpond.lateness queue=q,topic=t":                 0.25,
		"millpond.connections role=publish,state=connected": 0,
		"millpond.connection_losses role=publish":           0,
	}, got)
}

func TestOnlyAnAdapterBringsItsLibraryIn(t *testing.T) {
	dependencies := func(packages ...string) string {
		out, err := exec.Command("go", append([]string{"list", "-deps"}, packages...)...).Output()
		require.NoError(t, err)
		return string(out)
	}
	assert.NotRegexp(t, "opentelemetry|prometheus|cobra", dependencies("../..", "..", "../../middleware/retry", "../../admin"))
	assert.NotContains(t, dependencies("."), "prometheus")
	assert.NotContains(t, dependencies("../millprom"), "opentelemetry")
}
