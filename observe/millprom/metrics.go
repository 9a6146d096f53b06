// Package millprom reports millpond's events as Prometheus metrics. Only a
// program that imports it compiles the Prometheus client.
package millprom

import (
	"errors"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/observe/internal/metric"
)

// Hooks registers the metrics, and returns hooks for millpond.WithHooks. A nil
// registerer is Prometheus's default one. Hooks made on one registerer share
// their metrics.
func Hooks(registerer prometheus.Registerer) (observe.Hooks, error) {
	if registerer == nil {
		registerer = prometheus.DefaultRegisterer
	}
	hooks, err := metric.Hooks(func(m metric.Metric) (metric.Record, error) { return instrument(registerer, m) })
	if err != nil {
		return observe.Hooks{}, fmt.Errorf("millprom: %w", err)
	}
	return hooks, nil
}

func instrument(r prometheus.Registerer, m metric.Metric) (metric.Record, error) {
	name := strings.ReplaceAll(m.Name, ".", "_")
	switch m.Kind {
	case metric.Counter:
		vec, err := register(r, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name + "_total", Help: m.Help}, m.Labels))
		return func(value float64, labels ...string) { vec.WithLabelValues(labels...).Add(value) }, err
	case metric.Level:
		vec, err := register(r, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: m.Help}, m.Labels))
		return func(value float64, labels ...string) { vec.WithLabelValues(labels...).Add(value) }, err
	default:
		vec, err := register(r, prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name + "_seconds", Help: m.Help, Buckets: m.Buckets}, m.Labels))
		return func(value float64, labels ...string) { vec.WithLabelValues(labels...).Observe(value) }, err
	}
}

// register returns the collector that is in use, which may be an earlier one.
func register[C prometheus.Collector](r prometheus.Registerer, collector C) (C, error) {
	err := r.Register(collector)
	var twice prometheus.AlreadyRegisteredError
	if errors.As(err, &twice) {
		if existing, same := twice.ExistingCollector.(C); same {
			return existing, nil
		}
	}
	return collector, err
}
