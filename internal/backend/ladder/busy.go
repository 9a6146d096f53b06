package ladder

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
)

// Each hop costs the broker a write, and a queue passes on only 32 messages at a
// time. So a busy delay gets a lane of its own, and a busy queue gets shards. The
// messages of one call make the same choices, and so keep their order.

// routeBusyFlows sends the messages of busy flows through their own lanes and shards, and returns those flows.
func (c *call) routeBusyFlows(messages []routed, routes []plan.Route) []flow {
	if c.Spreading == plan.SpreadNever {
		return nil
	}
	// First the lanes, since a route that changes has other queues to spread.
	loads := map[flow]int{}
	for i, m := range messages {
		f, has := laneFlow(m, &routes[i])
		// Waits that count down to a point in time are never whole, and do not recur.
		// They earn no lane, but take one that others have earned.
		load := 0
		if m.Wait%time.Millisecond == 0 {
			load = loadOf(m)
		}
		if has {
			loads[f] += load
		}
	}
	lanes := c.chooseAll(loads)

	// Then the shards, of whichever queues the routes now have.
	clear(loads)
	for i, m := range messages {
		f, has := laneFlow(m, &routes[i])
		lane := lanes[f]
		if has && lane.granted {
			f.wantsLane.Destination = m.To
			routes[i] = c.OneHop(f.wantsLane)
		}
		// A flow that is about to leave the rungs must not have them spread.
		if m.Wait > 0 && !lane.pending {
			for _, hop := range routes[i].Hops() {
				loads[shardFlow(hop)] += loadOf(m)
			}
		}
	}
	shards := c.chooseAll(loads)
	for i, m := range messages {
		for n, hop := range routes[i].Hops() {
			if shard := shards[shardFlow(hop)].shard; shard > 0 && m.Wait > 0 {
				routes[i].Replace(n, c.Shard(hop, shard))
			}
		}
	}
	return slices.AppendSeq(slices.Collect(maps.Keys(lanes)), maps.Keys(shards))
}

func loadOf(m routed) int { return 1 + len(m.Body)/bytesPerLoad }

// laneFlow is the flow of the messages with the same delay and destination, if they pass any rung.
func laneFlow(m routed, route *plan.Route) (flow, bool) {
	spec := plan.LaneSpec{Destination: route.Lane().Destination, Wait: route.Total, Urgent: plan.IsUrgent(m.Priority)}
	return flow{wantsLane: spec}, len(route.Hops()) > 1 && route.Total < plan.MaxDelay
}

// shardFlow is the flow of all messages into a hop's queue, from whichever level.
func shardFlow(hop plan.Hop) flow { return flow{hop: plan.Hop{Rung: hop.Rung, Lane: hop.Lane}} }

// chooseAll returns the choices of the flows that have more queues, or are getting them.
// Those are made in the background, so that no call waits for them.
func (c *call) chooseAll(loads map[flow]int) map[flow]choice {
	now := time.Now()
	choices := map[flow]choice{}
	for f, load := range loads {
		chosen := c.traffic.choose(f, load, now)
		if chosen.makeQueues {
			c.tasks.Go(func() { c.makeQueues(c.tasks.Context(), f) })
		}
		if chosen.granted || chosen.pending {
			choices[f] = chosen
		}
	}
	return choices
}

// makeQueues gives a busy flow its lane or its shards.
func (c *call) makeQueues(ctx context.Context, f flow) {
	hops := []plan.Hop{f.hop}
	if f.wantsLane.Wait > 0 {
		hops[0].Lane = c.Lane(f.wantsLane)
	}
	for shard := uint8(1); f.wantsLane.Wait == 0 && shard < plan.Shards; shard++ {
		hops = append(hops, c.Shard(f.hop, shard))
	}
	var err error
	if lane := hops[0].Lane; lane != nil && c.MayDeclare() {
		_, err = c.claimSlot(ctx, c.link, c.Prefix.BusySlots(lane), hops)
	} else { // The shards of a rung need no slot.
		err = c.Declared.Ensure(ctx, c.link, hops)
	}
	if err == nil {
		c.traffic.grant(f)
		return
	}
	// Its messages lose nothing but speed.
	c.config.Logger.Info("A busy delay stays on its usual way", watermill.LogFields{"queue": c.Prefix.Queue(hops[0]), "reason": err.Error()})
	until := time.Now()
	if declare.IsRefusal(err) || errors.Is(err, errNoSlot) {
		until = until.Add(refusalLasts)
	}
	c.traffic.refuse(f, until)
}
