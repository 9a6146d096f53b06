package millpond

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"github.com/millpond-go/millpond/internal/dispatch"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/observe"
	"github.com/millpond-go/millpond/schedule"
)

// ErrNoDispatcher is a Cancel, Lookup or Pending that the broker has stored, and
// that no program answered within [WithTimeout]. It also matches [ErrTimeout].
var ErrNoDispatcher = dispatch.ErrNoDispatcher

// WithoutDispatching keeps this client from standing for election as a topic's
// dispatcher, which holds its keys in memory and releases its keyed messages.
// Some other publisher or subscriber of the topic must then run.
func WithoutDispatching() Option {
	return Option{func(s *settings) { s.withoutDispatching = true }}
}

// Cancel cancels what is pending under a key, and tells whether anything was.
// True means that it will never be delivered, or for a recurring message that
// no further tick will be. A message that has been released cannot be cancelled.
//
// After an error the cancel may or may not take effect. Publishing a
// [schedule.Cancellation] does the same without waiting for the answer.
func (p *Publisher) Cancel(ctx context.Context, topic, key string) (bool, error) {
	cancelled, err := p.asker(topic).Cancel(ctx, topic, key)
	if err != nil {
		return false, fmt.Errorf("millpond: cancel key %s of %s: %w", plan.Quote(key), plan.Quote(topic), err)
	}
	return cancelled, nil
}

// Lookup returns what is pending under a key, or [schedule.ErrNotFound]. It sees
// every Publish and Cancel that has returned, in any process.
func (p *Publisher) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	entry, err := p.asker(topic).Lookup(ctx, topic, key)
	if err != nil {
		return schedule.Entry{}, fmt.Errorf("millpond: look up key %s of %s: %w", plan.Quote(key), plan.Quote(topic), err)
	}
	return entry, nil
}

// Pending yields what is pending under the keys that start with keyPrefix, in
// the order of the keys' bytes. It reads a page at a time, so it may or may not
// show a change that is made meanwhile. An error ends it.
func (p *Publisher) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		for entry, err := range p.asker(topic).Pending(ctx, topic, keyPrefix) {
			if err != nil {
				err = fmt.Errorf("millpond: list the keys of %s: %w", plan.Quote(topic), err)
			}
			if !yield(entry, err) {
				return
			}
		}
	}
}

// asker reaches a topic's dispatcher. Each request is a call that Close waits for.
func (p *Publisher) asker(topic string) keyed.Asker {
	return func(ctx context.Context, item keyed.Item) (keyed.Result, error) {
		if err := p.enter(); err != nil {
			return keyed.Result{}, err
		}
		defer p.busy.Done()
		to, err := topology.DestinationOf(p.config, topic, p.settings.discard)
		if err != nil {
			return keyed.Result{}, err
		}
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(p.calls, func() { cancel(ErrClosed) })()
		return p.dispatcher.Ask(to)(ctx, item)
	}
}

// newDispatcher returns what adds keys to the client's ladder.
func (c *client) newDispatcher() *dispatch.Client {
	s := c.settings
	return dispatch.New(dispatch.Config{
		Conn: c.connection.pair.Publish, Ladder: c.ladder, Prefix: s.plan.Prefix,
		WithoutDeclare: s.withoutDeclare, WithoutDispatching: s.withoutDispatching,
		Logger: c.logger, Hooks: c.hooks,
		WithEvents: slices.ContainsFunc(s.hooks, func(h observe.Hooks) bool { return h.Keyed != nil }),
	})
}
