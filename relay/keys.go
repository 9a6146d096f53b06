package relay

import (
	"context"
	"iter"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/schedule"
)

var _ schedule.Keys = (*Relay)(nil)

func (r *Relay) keys() schedule.Keys { return schedule.KeysOf(r.config.Publisher) }

// Cancel is millpond.Publisher.Cancel for a key of the target's topic.
func (r *Relay) Cancel(ctx context.Context, topic, key string) (bool, error) {
	return r.keys().Cancel(rule.WithTopic(ctx, topic), r.config.Topic, key)
}

// CancelAll is millpond.Publisher.CancelAll for the keys of the target's topic.
func (r *Relay) CancelAll(ctx context.Context, topic, keyPrefix string) (int, error) {
	return r.keys().CancelAll(rule.WithTopic(ctx, topic), r.config.Topic, keyPrefix)
}

// Move is millpond.Publisher.Move for a key of the target's topic.
func (r *Relay) Move(ctx context.Context, topic, key string, due time.Time) (bool, error) {
	return r.keys().Move(rule.WithTopic(ctx, topic), r.config.Topic, key, due)
}

// Fire is millpond.Publisher.Fire for a key of the target's topic.
func (r *Relay) Fire(ctx context.Context, topic, key string) (bool, error) {
	return r.keys().Fire(rule.WithTopic(ctx, topic), r.config.Topic, key)
}

// Lookup is millpond.Publisher.Lookup for a key of the target's topic.
func (r *Relay) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	return r.keys().Lookup(rule.WithTopic(ctx, topic), r.config.Topic, key)
}

// Peek is millpond.Publisher.Peek for a key of the target's topic.
func (r *Relay) Peek(ctx context.Context, topic, key string) (*message.Message, error) {
	msg, err := r.keys().Peek(rule.WithTopic(ctx, topic), r.config.Topic, key)
	if err == nil {
		delete(msg.Metadata, topicKey)
	}
	return msg, err
}

// Pending is millpond.Publisher.Pending for the keys of the target's topic.
func (r *Relay) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return r.keys().Pending(rule.WithTopic(ctx, topic), r.config.Topic, keyPrefix)
}
