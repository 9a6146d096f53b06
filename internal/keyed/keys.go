package keyed

import (
	"context"
	"fmt"
	"iter"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

// Keys is the calls on keys as users see them, for the publisher and for the test kit.
type Keys struct {
	// Package starts every error.
	Package string
	// Ask reaches a topic's dispatcher.
	Ask       func(topic string) Asker
	Unmarshal func(amqp091.Delivery) (*message.Message, error)
}

var _ schedule.Keys = Keys{}

func (k Keys) explain(verb, topic, key string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %s %s of %s: %w", k.Package, verb, plan.Quote(key), plan.Quote(topic), err)
}

// Cancel implements schedule.Keys.
func (k Keys) Cancel(ctx context.Context, topic, key string) (bool, error) {
	cancelled, err := k.Ask(topic).Cancel(ctx, topic, key)
	return cancelled, k.explain("cancel key", topic, key, err)
}

// CancelAll implements schedule.Keys.
func (k Keys) CancelAll(ctx context.Context, topic, keyPrefix string) (int, error) {
	cancelled, err := k.Ask(topic).CancelAll(ctx, topic, keyPrefix)
	return cancelled, k.explain("cancel the keys with prefix", topic, keyPrefix, err)
}

// Move implements schedule.Keys.
func (k Keys) Move(ctx context.Context, topic, key string, due time.Time) (bool, error) {
	moved, err := k.Ask(topic).Move(ctx, topic, key, 0, due)
	return moved, k.explain("move key", topic, key, err)
}

// Fire implements schedule.Keys.
func (k Keys) Fire(ctx context.Context, topic, key string) (bool, error) {
	fired, err := k.Ask(topic).Fire(ctx, topic, key, 0)
	return fired, k.explain("fire key", topic, key, err)
}

// Lookup implements schedule.Keys.
func (k Keys) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	entry, err := k.Ask(topic).Lookup(ctx, topic, key)
	return entry.Entry, k.explain("look up key", topic, key, err)
}

// Peek implements schedule.Keys.
func (k Keys) Peek(ctx context.Context, topic, key string) (msg *message.Message, err error) {
	_, d, err := k.Ask(topic).Peek(ctx, topic, key)
	if err == nil {
		msg, err = wire.Decode(k.Unmarshal, d)
	}
	return msg, k.explain("peek at key", topic, key, err)
}

// Pending implements schedule.Keys.
func (k Keys) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		for entry, err := range k.Ask(topic).Pending(ctx, topic, keyPrefix) {
			if err != nil {
				err = fmt.Errorf("%s: list the keys of %s: %w", k.Package, plan.Quote(topic), err)
			}
			if !yield(entry.Entry, err) {
				return
			}
		}
	}
}
