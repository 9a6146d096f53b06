package millpond

import (
	"context"
	"iter"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/schedule"
)

var _ schedule.Keys = (*Publisher)(nil)

// WithoutDispatching keeps this client from standing for election as a topic's
// dispatcher, which holds its keys in memory and releases its keyed messages.
// Some other publisher or subscriber of the topic must then run.
func WithoutDispatching() Option {
	return newOption(func(s *settings) { s.WithoutDispatching = true })
}

// WithCopyMemory sets how many bytes this client may use, while it is a dispatcher, for
// copies of pending messages. [Publisher.Peek], [Publisher.Fire] and a [Publisher.Move] to
// an earlier time need a copy, and keys that take turns drain faster with them. The default,
// which 0 means too, is 64 MiB. Give it to every program that dispatches.
func WithCopyMemory(bytes int) Option {
	return newOption(func(s *settings) { s.CopyBytes = bytes })
}

// Cancel cancels what is pending under a key, and tells whether anything was.
// True means that it will never be delivered, or for a recurring message that
// no further tick will be. A message that has been released cannot be cancelled. Of a key
// whose messages take turns, it drops those that wait their turn or a retry.
//
// After an error the cancel may or may not take effect. Publishing a
// [schedule.Cancellation] does the same without waiting for the answer.
func (p *Publisher) Cancel(ctx context.Context, topic, key string) (bool, error) {
	return p.keys().Cancel(ctx, topic, key)
}

// CancelAll cancels every key that starts with keyPrefix, all at one moment, and
// counts them. An empty prefix fails with [schedule.ErrInvalidRule].
func (p *Publisher) CancelAll(ctx context.Context, topic, keyPrefix string) (int, error) {
	return p.keys().CancelAll(ctx, topic, keyPrefix)
}

// Move changes when a key's message is due, in one step. It returns false if nothing
// is pending, and then makes nothing: so it cannot bring back a message that was
// cancelled meanwhile. A time in the past means now. A schedule skips its ticks
// before due, and keeps its beat.
//
// A move to an earlier time fails with [schedule.ErrNotKept] if the dispatcher has no copy of the message.
func (p *Publisher) Move(ctx context.Context, topic, key string, due time.Time) (bool, error) {
	return p.keys().Move(ctx, topic, key, due)
}

// Fire releases a key's message now, and tells whether one was pending. A schedule
// runs once more, and keeps its beat. It fails with [schedule.ErrNotKept] if the
// dispatcher has no copy of the message.
func (p *Publisher) Fire(ctx context.Context, topic, key string) (bool, error) {
	return p.keys().Fire(ctx, topic, key)
}

// Lookup returns what is pending under a key, or [schedule.ErrNotFound]. It sees
// every Publish and call on keys that has returned, in any process.
func (p *Publisher) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	return p.keys().Lookup(ctx, topic, key)
}

// Peek returns a key's message as a subscriber will get it, or [schedule.ErrNotFound].
// It fails with [schedule.ErrNotKept] if the dispatcher has no copy of the message.
func (p *Publisher) Peek(ctx context.Context, topic, key string) (*message.Message, error) {
	return p.keys().Peek(ctx, topic, key)
}

// Pending yields what is pending under the keys that start with keyPrefix, in
// the order of the keys' bytes. It reads a page at a time, so it may or may not
// show a change that is made meanwhile. An error ends it.
func (p *Publisher) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return p.keys().Pending(ctx, topic, keyPrefix)
}

func (p *Publisher) keys() keyed.Keys {
	return keyed.Keys{Package: "millpond", Ask: p.asker, Unmarshal: unmarshaler(p.config.Marshaler)}
}

// asker reaches a topic's dispatcher. Each request is a call that Close waits for.
func (p *Publisher) asker(topic string) keyed.Asker {
	return func(ctx context.Context, call keyed.Call) (keyed.Result, error) {
		if !p.busy.Enter() {
			return keyed.Result{}, ErrClosed
		}
		defer p.busy.Done()
		to, err := topology.DestinationOf(p.config, topic, p.settings.Discard)
		if err != nil {
			return keyed.Result{}, err
		}
		ctx, stop := p.untilAborted(ctx)
		defer stop()
		return p.inboxes.Ask(to)(ctx, call)
	}
}
