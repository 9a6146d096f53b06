package ladder

import (
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
)

// speedUp moves busy delays to their own lanes, and spreads busy queues over their
// shards. The messages of one call take the same shard, so they keep their order.
// It returns the flows that left the usual way, with their usual standing.
func (c *call) speedUp(messages []*backend.Message, routes []plan.Route) map[flowID]standing {
	if c.Spreading == plan.SpreadNever {
		return nil
	}
	s := &speeding{call: c, messages: messages, routes: routes, now: time.Now(), moved: map[flowID]standing{}}
	s.spreadHops(s.takeOwnLanes())
	return s.moved
}

// speeding is the work of one speedUp.
type speeding struct {
	*call
	messages []*backend.Message
	routes   []plan.Route
	now      time.Time
	moved    map[flowID]standing
}

// takeOwnLanes returns the places of the messages that wait, and stay on the ladder.
func (s *speeding) takeOwnLanes() (usual []int) {
	loads := map[flowID]int{}
	for i, m := range s.messages {
		// Waits that count down to a point in time are never whole, and do not recur.
		if id, has := ownLane(m, &s.routes[i]); has && m.Wait%time.Millisecond == 0 {
			loads[id] += loadOf(m)
		}
	}
	choices := map[flowID]choice{}
	for i, m := range s.messages {
		id, has := ownLane(m, &s.routes[i])
		if !has {
			if m.Wait > 0 {
				usual = append(usual, i)
			}
			continue
		}
		least := onLadder
		if s.routes[i].Lane().Wait > 0 {
			least = oneQueue // It is a fixed delay.
		}
		chosen, made := choices[id]
		if !made {
			chosen = s.choose(id, least, loads[id])
			choices[id] = chosen
		}
		switch {
		case chosen.standing > least:
			spec := id.lane
			spec.Destination = m.To
			spec.Shard = chosen.shard
			s.routes[i] = s.OneHop(spec)
			s.moved[id] = least
		case least == onLadder && !chosen.asking: // One that is about to leave the rungs must not spread them.
			usual = append(usual, i)
		}
	}
	return usual
}

// spreadHops picks a shard for each rung and lane on the routes of some messages.
func (s *speeding) spreadHops(places []int) {
	loads := map[flowID]int{}
	for _, i := range places {
		for _, hop := range s.routes[i].Hops() {
			loads[flowOf(hop)] += loadOf(s.messages[i])
		}
	}
	shards := map[flowID]uint8{}
	for id, load := range loads {
		if shard := s.choose(id, oneQueue, load).shard; shard > 0 {
			shards[id] = shard
			s.moved[id] = oneQueue
		}
	}
	if len(shards) == 0 {
		return
	}
	for _, i := range places {
		for n, hop := range s.routes[i].Hops() {
			if shard := shards[flowOf(hop)]; shard > 0 {
				s.routes[i].Replace(n, s.Shard(hop, shard))
			}
		}
	}
}

func loadOf(m *backend.Message) int { return 1 + len(m.Body)/bytesPerLoad }

// ownLane is the lane in which a message could do all of its waiting.
func ownLane(m *backend.Message, route *plan.Route) (flowID, bool) {
	spec := plan.LaneSpec{Destination: route.Lane().Destination, Wait: route.Total, Urgent: plan.IsUrgent(m.Priority)}
	return flowID{lane: spec}, route.Total > 0 && route.Total < plan.MaxDelay
}

func flowOf(hop plan.Hop) flowID {
	if hop.Lane != nil {
		return flowID{lane: hop.Lane.LaneSpec}
	}
	return flowID{rung: hop.Rung}
}

// choose makes new queues in the background, so that no call waits for them.
func (s *speeding) choose(id flowID, least standing, load int) choice {
	chosen := s.traffic.choose(id, least, load, s.now)
	if chosen.ask {
		s.tasks.Go(func() { s.promote(s.link, id, chosen.standing) })
	}
	return chosen
}
