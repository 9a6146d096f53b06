package consume

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// restoreEvery is how soon a deleted exchange, binding or dead-letter queue is
// back. The broker tells a consumer only of the deletion of its own queue.
const restoreEvery = 10 * time.Second

// declarations keeps up what a session needs on the broker: the user's own
// objects, and the binding by which copies return to the queue. It uses the
// consuming connection, the only one that may touch an exclusive queue.
type declarations struct {
	queue             *Queue
	link              *transport.Link
	exchange, binding plan.Object
	// needsWayBack is set once the way back has been declared.
	needsWayBack atomic.Bool
}

func newDeclarations(q *Queue, link *transport.Link) *declarations {
	exchange, binding := q.Prefix.WayBack(q.Back())
	return &declarations{queue: q, link: link, exchange: exchange, binding: binding}
}

// resume looks after retries from before this session, if the vhost has had
// any. Their queue may have been deleted with its binding, or they may be parked.
func (d *declarations) resume(ctx context.Context) {
	if !d.queue.Declarer.WithoutDeclare && declare.Verify(ctx, d.link, d.exchange) == nil {
		_ = d.ProvideWayBack(ctx) // The first retry tries again.
	}
}

// ProvideWayBack implements Channel.
func (d *declarations) ProvideWayBack(ctx context.Context) error {
	if d.queue.Declarer.WithoutDeclare || d.needsWayBack.Load() {
		return nil
	}
	err := declare.Unsaved(ctx, d.link, d.exchange, d.binding)
	if err == nil {
		d.needsWayBack.Store(true)
	}
	return err
}

// restore declares everything again from time to time, until ctx ends. Even
// the look-up of WithoutDeclare keeps a classic queue from expiring while it has
// no consumer, as during a long job.
func (d *declarations) restore(ctx context.Context) {
	for transport.Sleep(ctx, interval.Of(d.queue.Prefix, restoreEvery)) {
		err := d.queue.Declarer.Queue(ctx, d.link, d.queue.Queue)
		if d.needsWayBack.Load() {
			err = errors.Join(err, declare.Unsaved(ctx, d.link, d.exchange, d.binding))
		}
		if err != nil && ctx.Err() == nil && !errors.Is(err, transport.ErrNotConnected) {
			d.queue.OnError(err)
		}
	}
}
