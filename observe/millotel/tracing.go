package millotel

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/schedule"
)

// scheduleMetadata holds the key of a schedule, beside the context of the span that
// published it. It tells the middleware that this span sent every tick, not just one.
const scheduleMetadata = "_millpond_trace_schedule"

const keyAttribute = attribute.Key("millpond.key")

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
//
// The publisher that it returns is also a [schedule.Keys], and passes those calls on to next.
func (t *Tracing) Publisher(next message.Publisher) message.Publisher {
	return publisher{Publisher: next, Keys: schedule.KeysOf(next), Tracing: t}
}

// publisher adds spans to another publisher.
type publisher struct {
	message.Publisher
	schedule.Keys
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
		var options []trace.SpanStartOption
		if !trace.SpanContextFromContext(ctx).IsValid() {
			ctx, options = p.extract(ctx, msg)
		}
		ctx, span := p.start(ctx, "send", topic, msg, append(options, trace.WithSpanKind(trace.SpanKindProducer))...)
		spans = append(spans, span)
		copies[i] = msg.Copy()
		delete(copies[i].Metadata, scheduleMetadata) // A tick that is passed on is an ordinary message.
		if r, found, _ := rule.Of(msg); found {
			span.SetAttributes(keyAttribute.String(r.Key))
			if r.Repeats() {
				copies[i].Metadata[scheduleMetadata] = r.Key
			}
		}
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
//
// A schedule may tick for years, so each tick has a trace of its own, with a link
// to the span that published the schedule. The tick's retries are in that trace.
func (t *Tracing) Middleware(next message.HandlerFunc) message.HandlerFunc {
	return func(msg *message.Message) (out []*message.Message, err error) {
		outer := msg.Context()
		ctx, options := t.extract(outer, msg)
		ctx, span := t.start(ctx, "process", message.SubscribeTopicFromCtx(outer), msg, append(options, trace.WithSpanKind(trace.SpanKindConsumer))...)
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

// extract returns the context in which a message's next span starts, and that span's options.
func (t *Tracing) extract(ctx context.Context, msg *message.Message) (context.Context, []trace.SpanStartOption) {
	ctx = t.propagator.Extract(ctx, propagation.MapCarrier(msg.Metadata))
	key, ofSchedule := msg.Metadata[scheduleMetadata]
	if h := attempt.From(ctx); h != nil && h.UUID == msg.UUID && h.Entry.Rule != "" {
		// This also finds a schedule that an earlier release or other instrumentation has published.
		key = h.Entry.Key
	} else if !ofSchedule {
		return ctx, nil
	}
	if _, hasRule, _ := rule.Of(msg); hasRule {
		return ctx, nil // This is the schedule itself, on its way out of an outbox.
	}
	// A tick gets a trace and no parent, so its spans are roots and are sampled as such.
	// A retry is a copy of the tick as it arrived, and so finds the same trace.
	link := trace.LinkFromContext(ctx)
	sum := sha256.Sum256([]byte(link.SpanContext.SpanID().String() + msg.UUID))
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}.WithTraceID(trace.TraceID(sum[:])))
	return ctx, []trace.SpanStartOption{trace.WithLinks(link), trace.WithAttributes(keyAttribute.String(key))}
}

func (t *Tracing) start(ctx context.Context, operation, topic string, msg *message.Message, options ...trace.SpanStartOption) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, operation+" "+topic, append(options, trace.WithAttributes(
		attribute.String("messaging.system", "rabbitmq"),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		attribute.String("messaging.destination.name", topic),
		attribute.String("messaging.message.id", msg.UUID),
	))...)
}

func end(span trace.Span, err error) {
	if err != nil && !retry.IsSnooze(err) {
		span.RecordError(err)
		span.SetStatus(codes.Error, err.Error())
		span.SetAttributes(attribute.String("error.type", errorType(err)))
	}
	span.End()
}

var errPanicked = errors.New("the handler panicked")

// errorType names the Go type of the innermost error, since wrappers such as
// fmt.Errorf's and retry.Permanent's say nothing about the cause.
func errorType(err error) string {
	if errors.Is(err, errPanicked) {
		return "panic"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}
