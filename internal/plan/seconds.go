package plan

import (
	"strconv"
	"time"
)

// Most scattered delays end with a rung of seconds and then their lane. A lane
// with that rung's TTL does the work of both.

// secondsSlots is how many destinations of a prefix may have such lanes.
const secondsSlots = 2

// LastSeconds is the wait of the route's last rung, if that is an ordinary one of seconds, or 0.
func (r *Route) LastSeconds() int {
	if r.count < 2 {
		return 0
	}
	rung := r.hops[r.count-2].Rung
	if levels[rung.Level].unit != time.Second || rung.Urgent {
		return 0
	}
	return int(rung.Digit)
}

// EndInSecondsLane makes one hop of the last two, on a route that has LastSeconds.
func (p *Planner) EndInSecondsLane(r *Route) {
	last := r.hops[r.count-2]
	lane := p.Lane(LaneSpec{Destination: r.Lane().Destination, Wait: last.Rung.Wait()})
	r.count--
	r.Replace(int(r.count)-1, Hop{From: last.From, Lane: lane})
}

// SecondsLanes lists the hops into a destination's lanes of 1 to 59 seconds.
func (p *Planner) SecondsLanes(to Destination) (hops []Hop) {
	for wait := time.Second; wait < time.Minute; wait += time.Second {
		hops = append(hops, Hop{Lane: p.Lane(LaneSpec{Destination: to, Wait: wait})})
	}
	return hops
}

// SecondsSlots lists the slots of which a destination must claim one to get those lanes.
func (p Prefix) SecondsSlots(to Destination) []Object {
	slots := make([]Object, secondsSlots)
	for i := range slots {
		slots[i] = p.slot("seconds."+strconv.Itoa(i), p.PlainLane(to))
	}
	return slots
}
