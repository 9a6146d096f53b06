package relay

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/schedule"
)

// keys is what millpond's publishers can do besides publishing.
type keys interface {
	Cancel(ctx context.Context, topic, key string) (bool, error)
	Lookup(ctx context.Context, topic, key string) (schedule.Entry, error)
	Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error]
}

func (r *Relay) keys() (keys, error) {
	publisher, able := r.config.Publisher.(keys)
	if !able {
		return nil, fmt.Errorf("relay: %w: Config.Publisher is a %T, which has no Cancel, Lookup and Pending: "+
			"pass millpond's own publisher, and wrap the Relay", errors.ErrUnsupported, r.config.Publisher)
	}
	return publisher, nil
}

// Cancel is millpond.Publisher.Cancel for a key of the target's topic.
func (r *Relay) Cancel(ctx context.Context, topic, key string) (bool, error) {
	publisher, err := r.keys()
	if err != nil {
		return false, err
	}
	return publisher.Cancel(rule.WithTopic(ctx, topic), r.config.Topic, key)
}

// Lookup is millpond.Publisher.Lookup for a key of the target's topic.
func (r *Relay) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	publisher, err := r.keys()
	if err != nil {
		return schedule.Entry{}, err
	}
	return publisher.Lookup(rule.WithTopic(ctx, topic), r.config.Topic, key)
}

// Pending is millpond.Publisher.Pending for the keys of the target's topic.
func (r *Relay) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	publisher, err := r.keys()
	if err != nil {
		return func(yield func(schedule.Entry, error) bool) { yield(schedule.Entry{}, err) }
	}
	return publisher.Pending(rule.WithTopic(ctx, topic), r.config.Topic, keyPrefix)
}
