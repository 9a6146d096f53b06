package ladder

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

// leaderPatience is how long a queue may be silent before messages go round it.
const leaderPatience = 3 * time.Second

// router plans routes and provides them, going round queues that have no leader.
type router struct {
	planner *plan.Planner
	objects *declarations
}

// provide makes routes and other objects ready for use. It may change the routes.
func (r *router) provide(ctx context.Context, link *transport.Link, routes []plan.Route, others []plan.Object) error {
	for {
		leaderless := r.objects.leaderless(link)
		var hops []plan.Hop
		for i := range routes {
			if leaderless != nil {
				r.goRound(&routes[i], leaderless)
			}
			if i == 0 || routes[i].Key != routes[i-1].Key {
				hops = append(hops, routes[i].Hops()...)
			}
		}
		err := r.objects.ensure(ctx, link, hops, others)
		if !errors.Is(err, transport.ErrNoLeader) || !r.foundWayRound(link, hops, leaderless) {
			return err
		}
	}
}

// foundWayRound tells whether one of hops has just proved to have no leader.
func (r *router) foundWayRound(link *transport.Link, hops []plan.Hop, before map[string]bool) bool {
	now := r.objects.leaderless(link)
	return !r.objects.config.WithoutDeclare && slices.ContainsFunc(hops, func(hop plan.Hop) bool {
		queue := r.planner.Prefix.Queue(hop)
		return now[queue] && !before[queue]
	})
}

// goRound moves each hop on to the next shard that may have a leader, if there is one.
func (r *router) goRound(route *plan.Route, leaderless map[string]bool) {
	if r.objects.config.WithoutDeclare {
		return
	}
	for i, hop := range route.Hops() {
		for step := range uint8(plan.Shards) {
			other := r.planner.Shard(hop, (hop.Shard()+step)%plan.Shards)
			if !leaderless[r.planner.Prefix.Queue(other)] {
				route.Replace(i, other)
				break
			}
		}
	}
}

// checkLeader renews a queue. That keeps one which was about to expire, and shows
// that it has a leader: declaring succeeds without one.
func (d *declarations) checkLeader(ctx context.Context, k *known, queue string) error {
	prefix := d.config.Prefix
	canGoRound := !d.config.WithoutDeclare && plan.IsHop(queue) && !plan.IsDead(queue)
	canDoWithout := queue == prefix.Parked() || prefix.IsUpkeep(queue)
	patience := k.link.Timeout()
	if canGoRound || canDoWithout {
		patience = min(patience, leaderPatience)
	}
	err := k.link.Renew(ctx, transport.Renewal{Queue: queue, Patience: patience})
	silent := errors.Is(err, transport.ErrNoLeader)
	d.mu.Lock()
	if silent {
		k.leaderless[queue] = true
	} else {
		delete(k.leaderless, queue)
	}
	d.mu.Unlock()
	if silent {
		err = fmt.Errorf("%w; if the cluster is whole, see \"The broker is in trouble\" in the runbook", err)
	}
	// A user who may write dead letters need not be allowed to read them.
	if silent || !plan.IsDead(queue) {
		d.config.report(ctx, "check a queue", queue, err)
	}
	if silent && !canDoWithout {
		return err
	}
	return nil
}

// recheckLeaders finds the queues that have a leader again.
func (d *declarations) recheckLeaders(ctx context.Context, link *transport.Link) {
	for queue := range d.leaderless(link) {
		_ = d.checkLeader(ctx, d.on(link), queue) // It has reported what it found.
	}
}

// leaderless is the set of queues that were found to have no leader. It is nearly always nil.
func (d *declarations) leaderless(link *transport.Link) map[string]bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if d.known.link != link || len(d.known.leaderless) == 0 {
		return nil
	}
	return maps.Clone(d.known.leaderless)
}
