package declare

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// LeaderPatience is how long a queue may be silent before it counts as having no leader.
const LeaderPatience = 3 * time.Second

// EnsureRoutes is Ensure for the hops of routes. Where a rung or lane has no
// leader, it changes the routes to pass through one of its shards instead.
func (c *Cache) EnsureRoutes(ctx context.Context, link *transport.Link, planner *plan.Planner, routes []plan.Route, others ...plan.Object) error {
	for {
		avoided := c.Leaderless(link)
		var hops []plan.Hop
		for i := range routes {
			if avoided != nil && !c.config.WithoutDeclare {
				planner.Avoid(&routes[i], avoided)
			}
			if i == 0 || routes[i].Key != routes[i-1].Key {
				hops = append(hops, routes[i].Hops()...)
			}
		}
		err := c.Ensure(ctx, link, hops, others...)
		if !errors.Is(err, transport.ErrNoLeader) || c.config.WithoutDeclare {
			return err
		}
		leaderless := c.Leaderless(link)
		foundAnother := slices.ContainsFunc(hops, func(hop plan.Hop) bool {
			queue := c.config.Prefix.Queue(hop)
			return leaderless[queue] && !avoided[queue]
		})
		if !foundAnother {
			return err
		}
	}
}

// checkLeader renews a queue. That keeps one which was about to expire, and shows
// that it has a leader: declaring succeeds without one.
func (c *Cache) checkLeader(ctx context.Context, link *transport.Link, known *knownObjects, queue string) error {
	prefix := c.config.Prefix
	hasShards := !c.config.WithoutDeclare && plan.IsHop(queue) && !plan.IsDead(queue)
	optional := queue == prefix.Parked() || prefix.IsUpkeep(queue)
	patience := link.Timeout()
	if hasShards || optional {
		patience = min(patience, LeaderPatience)
	}
	err := link.Renew(ctx, transport.Renewal{Queue: queue, Patience: patience})
	silent := errors.Is(err, transport.ErrNoLeader)
	c.mu.Lock()
	if silent {
		known.leaderless[queue] = true
	} else {
		delete(known.leaderless, queue)
	}
	c.mu.Unlock()
	if silent {
		err = fmt.Errorf("%w; if the cluster is whole, see \"The broker is in trouble\" in the runbook", err)
	}
	// A user who may write dead letters need not be allowed to read them.
	if silent || !plan.IsDead(queue) {
		c.config.Report(ctx, "check a queue", queue, err)
	}
	if silent && !optional {
		return err
	}
	return nil
}

// RecheckLeaders finds the queues that have a leader again.
func (c *Cache) RecheckLeaders(ctx context.Context, link *transport.Link) {
	for queue := range c.Leaderless(link) {
		_ = c.checkLeader(ctx, link, c.known.Of(link), queue) // It has reported what it found.
	}
}

// Leaderless is the set of queues that were found to have no leader. It is nearly always nil.
func (c *Cache) Leaderless(link *transport.Link) map[string]bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if leaderless := c.known.Of(link).leaderless; len(leaderless) > 0 {
		return maps.Clone(leaderless)
	}
	return nil
}
