package schedule

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Keys is the calls on keys. millpond's Publisher has them, and documents each. So do
// the relay, the test kit's publisher and the publisher that millotel wraps around any of those.
type Keys interface {
	Cancel(ctx context.Context, topic, key string) (bool, error)
	CancelAll(ctx context.Context, topic, keyPrefix string) (int, error)
	Move(ctx context.Context, topic, key string, due time.Time) (bool, error)
	Fire(ctx context.Context, topic, key string) (bool, error)
	Lookup(ctx context.Context, topic, key string) (Entry, error)
	Peek(ctx context.Context, topic, key string) (*message.Message, error)
	Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[Entry, error]
}

// KeysOf returns a publisher's calls on keys, for a wrapper that passes them on. If the
// publisher has none, each call fails with an error that matches errors.ErrUnsupported.
func KeysOf(publisher message.Publisher) Keys {
	if keys, hasKeys := publisher.(Keys); hasKeys {
		return keys
	}
	return noKeys{fmt.Errorf("%w: the publisher is a %T, which has no calls on keys: use millpond's own, and wrap what is built on it", errors.ErrUnsupported, publisher)}
}

// noKeys fails every call.
type noKeys struct{ err error }

func (n noKeys) Cancel(context.Context, string, string) (bool, error)          { return false, n.err }
func (n noKeys) CancelAll(context.Context, string, string) (int, error)        { return 0, n.err }
func (n noKeys) Move(context.Context, string, string, time.Time) (bool, error) { return false, n.err }
func (n noKeys) Fire(context.Context, string, string) (bool, error)            { return false, n.err }
func (n noKeys) Lookup(context.Context, string, string) (Entry, error)         { return Entry{}, n.err }
func (n noKeys) Peek(context.Context, string, string) (*message.Message, error) {
	return nil, n.err
}

func (n noKeys) Pending(context.Context, string, string) iter.Seq2[Entry, error] {
	return func(yield func(Entry, error) bool) { yield(Entry{}, n.err) }
}
