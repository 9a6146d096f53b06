package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// rebindEvery is how soon a deleted way back is restored.
const rebindEvery = 15 * time.Second

// wayBack keeps the binding by which retries return to a session's queue. It
// uses the consuming connection, the only one that may touch an exclusive queue.
type wayBack struct {
	consumer          *Consumer
	link              *transport.Link
	exchange, binding plan.Object
	bound             atomic.Bool
	stop              context.CancelFunc
	keeper            sync.WaitGroup
}

func newWayBack(c *Consumer, link *transport.Link) *wayBack {
	w := &wayBack{consumer: c, link: link}
	w.exchange, w.binding = c.Scheduler.Prefix.WayBack(c.Queue.Back())
	ctx, stop := context.WithCancel(context.Background())
	w.stop = stop
	w.keeper.Go(func() {
		for transport.Sleep(ctx, rebindEvery) {
			if w.bound.Load() {
				_ = declare.Objects(ctx, link, w.exchange, w.binding) // The next round tries again.
			}
		}
	})
	return w
}

// resume looks after retries from before this session, if the vhost has had
// any. Their queue may have been deleted with its binding, or they may be parked.
func (w *wayBack) resume(ctx context.Context) {
	if !w.consumer.Declarer.WithoutDeclare && declare.Verify(ctx, w.link, w.exchange) == nil && w.ensure(ctx) == nil {
		w.consumer.Scheduler.Resume()
	}
}

func (w *wayBack) ensure(ctx context.Context) error {
	if w.consumer.Declarer.WithoutDeclare || w.bound.Load() {
		return nil
	}
	err := declare.Objects(ctx, w.link, w.exchange, w.binding)
	w.bound.Store(err == nil)
	return err
}

func (w *wayBack) close() {
	w.stop()
	w.keeper.Wait()
}
