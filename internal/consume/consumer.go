package consume

import (
	"context"
	"math"
	"time"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// The pause before a subscription is opened again doubles, within these bounds.
const firstReopenPause, lastReopenPause = 50 * time.Millisecond, 5 * time.Second

// Consumer keeps one subscription to a broker's queue alive.
type Consumer struct {
	Queue     topology.Queue
	Declarer  topology.Declarer
	Scheduler *ladder.Ladder
	Workers   *Workers
	// Unguarded leaves delivery limits to the broker.
	Unguarded bool
}

// Open begins consuming. The caller must call run, which returns when the
// subscription has ended and its output channel is closed.
func (c *Consumer) Open(ctx context.Context) (run func(), err error) {
	link, err := c.Declarer.Conn.Link(ctx)
	if err != nil {
		return nil, err
	}
	first, err := c.open(ctx, link)
	if err != nil {
		return nil, err
	}
	return func() {
		var last *session
		c.Workers.Run(func(ctx context.Context, workers chan<- Delivery) { last = c.feed(ctx, first, workers) })
		if last != nil {
			last.finish()
		}
		close(c.Workers.Out)
	}, nil
}

// feed goes from session to session, and returns the one that is open when the
// subscription ends.
func (c *Consumer) feed(ctx context.Context, s *session, workers chan<- Delivery) *session {
	pause := firstReopenPause
	for {
		began := time.Now()
		err := s.pump(ctx, workers)
		if ctx.Err() != nil {
			return s
		}
		s.finish()
		if time.Since(began) > time.Second {
			pause = firstReopenPause
		}
		for s = nil; s == nil; pause = min(2*pause, lastReopenPause) {
			c.Workers.Logger.Error("The subscription is interrupted, and will resume", err, nil)
			if !transport.Sleep(ctx, pause) {
				return nil
			}
			link, closed := c.Declarer.Conn.Await(ctx)
			if closed != nil {
				return nil
			}
			s, err = c.open(ctx, link)
		}
	}
}

// prefetch also returns how many acks may share a frame without leaving a worker idle.
func (c *Consumer) prefetch() (prefetch, batch int) {
	const largestBatch = 64
	prefetch = c.Queue.Config.Consume.Qos.PrefetchCount
	if prefetch == 0 { // No limit.
		return 0, largestBatch
	}
	prefetch = max(prefetch, c.Workers.Concurrency)
	return prefetch, min(max((prefetch-c.Workers.Concurrency)/4, 1), largestBatch)
}

// mayScout is false where basic.get would get round a consumer's settings.
func (c *Consumer) mayScout() bool {
	config := c.Queue.Config
	return plan.IsQuorum(config.Queue.Arguments) && !plan.IsDead(c.Queue.Name) &&
		config.Queue.Arguments["x-single-active-consumer"] != true && !config.Consume.Exclusive && len(config.Consume.Arguments) == 0
}

// limit guards a queue that has no dead-letter exchange. Only a quorum queue counts returns.
func (c *Consumer) limit(link *transport.Link) Limit {
	if c.Unguarded || c.Queue.DeadLetters() || plan.IsDead(c.Queue.Name) {
		return Limit{}
	}
	if own, set := wire.Integer(c.Queue.Config.Queue.Arguments[plan.ArgDeliveryLimit]); set {
		return Limit{Crashing: int(min(max(own, 0), math.MaxInt32))}
	}
	if link.Major() >= 4 {
		return Limit{Bury: defaultLimit, Crashing: defaultLimit}
	}
	return Limit{Crashing: defaultLimit}
}
