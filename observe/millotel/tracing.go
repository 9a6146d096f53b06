package millotel

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/millpond-go/millpond/middleware/retry"
)

// TracingConfig says where spans go, and how their context travels.
type TracingConfig struct {
	// Provider defaults to the global one.
	Provider trace.TracerProvider
	// Propagator defaults to W3C trace context and baggage. OpenTelemetry's
	// global one carries nothing until it is set.
	Propagator propagation.TextMapPropagator
}

// Tracing keeps a trace's context in a message's metadata, which survives
// delays, retries and a stay among the dead letters.
type Tracing struct {
	tracer     trace.Tracer
	propagator propagation.TextMapPropagator
}

// NewTracing fills in the defaults.
func NewTracing(config TracingConfig) *Tracing {
	if config.Provider == nil {
		config.Provider = otel.GetTracerProvider()
	}
	if config.Propagator == nil {
		config.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	return &Tracing{tracer: config.Provider.Tracer(scope), propagator: config.Propagator}
}

// Publisher gives each message a producer span. Its parent is the span in the
// message's context or, as behind an outbox, the one in its metadata. The
// caller's messages stay as they were.
func (t *Tracing) Publisher(next message.Publisher) message.Publisher { return publisher{next, t} }

type publisher struct {
	message.Publisher
	*Tracing
}

func (p publisher) Publish(topic string, messages ...*message.Message) error {
	copies := make([]*message.Message, len(messages))
	spans := make([]trace.Span, 0, len(messages))
	for i, msg := range messages {
		if msg == nil {
			continue // The publisher says what is wrong with that.
		}
		ctx := msg.Context()
		if !trace.SpanContextFromContext(ctx).IsValid() {
			ctx = p.propagator.Extract(ctx, propagation.MapCarrier(msg.Metadata))
		}
		ctx, span := p.start(ctx, "send", trace.SpanKindProducer, topic, msg)
		copies[i] = msg.Copy()
		spans = append(spans, span)
		copies[i].SetContext(ctx)
		p.propagator.Inject(ctx, propagation.MapCarrier(copies[i].Metadata))
	}
	err := p.Publisher.Publish(topic, copies...)
	for _, span := range spans {
		end(span, err)
	}
	return err
}

// Middleware gives each attempt a consumer span, a child of the span that sent
// the message. Add it after the retry middleware, which hides failures from
// those added before it.
func (t *Tracing) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (out []*message.Message, err error) {
		outer := msg.Context()
		ctx := t.propagator.Extract(outer, propagation.MapCarrier(msg.Metadata))
		ctx, span := t.start(ctx, "process", trace.SpanKindConsumer, message.SubscribeTopicFromCtx(outer), msg)
		span.SetAttributes(
			attribute.String("millpond.handler", message.HandlerNameFromCtx(outer)),
			attribute.Int("millpond.attempt", retry.Attempt(outer)),
		)
		msg.SetContext(ctx)
		failure := errPanicked
		defer func() { end(span, failure) }()

		out, err = next(msg)
		failure = err
		// The Router publishes these after the span has ended.
		for _, produced := range out {
			if produced != nil && !trace.SpanContextFromContext(produced.Context()).IsValid() {
				produced.SetContext(trace.ContextWithSpanContext(produced.Context(), span.SpanContext()))
			}
		}
		return out, err
	}
}

var errPanicked = errors.New("the handler panicked")

func (t *Tracing) start(ctx context.Context, operation string, kind trace.SpanKind, topic string, msg *message.Message) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, operation+" "+topic, trace.WithSpanKind(kind), trace.WithAttributes(
		attribute.String("messaging.system", "rabbitmq"),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", topic),
		attribute.String("messaging.message.id", msg.UUID),
	))
}

func end(span trace.Span, err error) {
	if err != nil && !retry.IsSnooze(err) {
		span.RecordError(err)
		span.SetStatus(codes.Error, err.Error())
	}
	span.End()
}
