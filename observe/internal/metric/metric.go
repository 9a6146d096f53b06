// Package metric says which metrics millpond's events stand for, so that every
// adapter reports the same ones.
package metric

import (
	"errors"
	"strings"

	"github.com/millpond-go/millpond/observe"
)

// Kind is how a metric's values combine.
type Kind int

// The kinds of metric.
const (
	// Counter only rises.
	Counter Kind = iota
	// Level rises and falls by the values recorded.
	Level
	// Seconds is a histogram of durations.
	Seconds
)

// Metric describes one metric.
type Metric struct {
	Kind Kind
	// Name has dots, and neither a unit nor "total".
	Name, Help string
	Labels     []string
	Buckets    []float64
}

// Record takes a value, and the values of the metric's labels in order.
type Record func(value float64, labels ...string)

const minute, hour, day = 60, 3600, 86400

var (
	delayBuckets    = []float64{0.1, 1, 10, minute, 10 * minute, hour, 6 * hour, day, 7 * day, 30 * day, 365 * day}
	latenessBuckets = []float64{0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 30, minute, 3 * minute, 10 * minute, hour}
)

// Hooks makes each metric through instrument, and returns hooks that record them.
func Hooks(instrument func(Metric) (Record, error)) (observe.Hooks, error) {
	var errs []error
	define := func(kind Kind, name, help string, buckets []float64, labels ...string) Record {
		record, err := instrument(Metric{Kind: kind, Name: "millpond." + name, Help: help, Labels: labels, Buckets: buckets})
		errs = append(errs, err)
		return func(value float64, labels ...string) {
			for i, label := range labels {
				labels[i] = strings.ToValidUTF8(label, "\uFFFD") // Prometheus panics on other text.
			}
			record(value, labels...)
		}
	}
	var (
		scheduled   = define(Counter, "scheduled", "Delayed messages that the broker confirmed.", nil, "topic")
		delay       = define(Seconds, "delay", "The delays that were asked for.", delayBuckets, "topic")
		delivered   = define(Counter, "delivered", "Messages handed out: immediate, delayed or retry.", nil, "topic", "queue", "kind")
		lateness    = define(Seconds, "lateness", "Time from when a delayed message or retry was due until it was handed out.", latenessBuckets, "topic", "queue")
		retried     = define(Counter, "retried", "Failed messages that were scheduled for another try.", nil, "topic", "queue", "handler")
		snoozed     = define(Counter, "snoozed", "Messages that a handler snoozed.", nil, "topic", "queue", "handler")
		dead        = define(Counter, "dead_lettered", "Messages that millpond moved to the dead letters.", nil, "topic", "queue", "handler", "cause")
		keyed       = define(Counter, "keyed", "Keyed messages that were released, ticked, cancelled, replaced or dropped.", nil, "topic", "outcome")
		dispatchers = define(Level, "dispatchers", "Clients that are the inbox's dispatcher.", nil, "inbox")
		keys        = define(Level, "keys", "Pending keys, as their dispatcher counts them.", nil, "inbox")
		schedules   = define(Level, "schedules", "Pending keys that repeat.", nil, "inbox")
		connections = define(Level, "connections", "Connections that are connected, blocked or disconnected.", nil, "role", "state")
		losses      = define(Counter, "connection_losses", "Connections that were lost.", nil, "role")
		failures    = define(Counter, "errors", "Failures of background work, which is tried again.", nil, "operation", "queue")
	)
	return observe.Hooks{
		Scheduled: func(e observe.Scheduled) {
			scheduled(1, e.Topic)
			delay(e.Delay.Seconds(), e.Topic)
		},
		Delivered: func(e observe.Delivered) {
			delivered(1, e.Topic, e.Queue, kind(e))
			if e.Delayed {
				lateness(max(e.Lateness, 0).Seconds(), e.Topic, e.Queue)
			}
		},
		Retried: func(e observe.Retried) {
			if e.Snoozed {
				snoozed(1, e.Topic, e.Queue, e.Handler)
			} else {
				retried(1, e.Topic, e.Queue, e.Handler)
			}
		},
		DeadLettered: func(e observe.DeadLettered) { dead(1, e.Topic, e.Queue, e.Handler, e.Cause) },
		Error:        func(e observe.Error) { failures(1, string(e.Operation), e.Queue) },
		Keyed:        func(e observe.Keyed) { keyed(1, e.Topic, string(e.Outcome)) },
		Dispatcher: func(e observe.Dispatcher) {
			if e.Active && !e.Previous.Active {
				dispatchers(1, e.Inbox)
			} else if !e.Active {
				dispatchers(-1, e.Inbox)
			}
			keys(float64(e.Keys-e.Previous.Keys), e.Inbox)
			schedules(float64(e.Schedules-e.Previous.Schedules), e.Inbox)
		},
		Connection: func(e observe.Connection) {
			if e.Previous == "" {
				losses(0, e.Role) // A rate needs a sample from before the first loss.
			} else {
				connections(-1, e.Role, string(e.Previous))
			}
			if e.State != observe.Closed {
				connections(1, e.Role, string(e.State))
			}
			if e.State == observe.Disconnected {
				losses(1, e.Role)
			}
		},
	}, errors.Join(errs...)
}

func kind(e observe.Delivered) string {
	switch {
	case e.Attempt > 1:
		return "retry"
	case e.Delayed:
		return "delayed"
	}
	return "immediate"
}
