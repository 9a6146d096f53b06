// Package millotel reports millpond's events as OpenTelemetry metrics, and
// carries a trace across delays and retries. Only a program that imports it
// compiles OpenTelemetry.
package millotel

import (
	"context"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	otelmetric "go.opentelemetry.io/otel/metric"

	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/observe/internal/metric"
)

const scope = "github.com/millpond-go/millpond/observe/millotel"

// Hooks returns hooks for millpond.WithHooks. A nil provider is the global one.
func Hooks(provider otelmetric.MeterProvider) (observe.Hooks, error) {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	meter := provider.Meter(scope)
	hooks, err := metric.Hooks(func(m metric.Metric) (metric.Record, error) { return instrument(meter, m) })
	if err != nil {
		return observe.Hooks{}, fmt.Errorf("millotel: %w", err)
	}
	return hooks, nil
}

// instrument makes the OpenTelemetry instrument of one metric, and returns what records to it.
func instrument(meter otelmetric.Meter, m metric.Metric) (metric.Record, error) {
	ctx := context.Background()
	help := otelmetric.WithDescription(m.Help)
	with := func(labels []string) otelmetric.MeasurementOption {
		attributes := make([]attribute.KeyValue, len(labels))
		for i, value := range labels {
			attributes[i] = attribute.String(m.Labels[i], value)
		}
		return otelmetric.WithAttributes(attributes...)
	}
	switch m.Kind {
	case metric.Counter:
		counter, err := meter.Int64Counter(m.Name, help)
		return func(value float64, labels ...string) { counter.Add(ctx, int64(value), with(labels)) }, err
	case metric.Level:
		level, err := meter.Int64UpDownCounter(m.Name, help)
		return func(value float64, labels ...string) { level.Add(ctx, int64(value), with(labels)) }, err
	default:
		histogram, err := meter.Float64Histogram(m.Name, help, otelmetric.WithUnit("s"), otelmetric.WithExplicitBucketBoundaries(m.Buckets...))
		return func(value float64, labels ...string) { histogram.Record(ctx, value, with(labels)) }, err
	}
}
