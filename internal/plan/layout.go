package plan

import (
	"slices"
	"time"
)

// Layout is what a backend keeps on the broker. It does no I/O.
type Layout interface {
	// Objects is everything that any delay to these destinations can need. With
	// urgent it includes the queues of high-priority messages.
	Objects(destinations []Destination, urgent bool) []Object
	// Stops lists where a delay waits. It ends with the lane.
	Stops(wait time.Duration, urgent bool) ([]Stop, error)
	// FitsNative tells whether the delay takes one hop instead, where the broker has native delay.
	FitsNative(wait time.Duration) bool
}

// Stop is one place in which a message waits.
type Stop struct {
	// Kind is "rung", "lane", or the name of another backend.
	Kind string
	// Name is the queue or exchange. A lane's name depends on its destination, and ends in "*".
	Name string
	Wait time.Duration
}

var _ Layout = (*Planner)(nil)

// Stops implements Layout.
func (p *Planner) Stops(wait time.Duration, urgent bool) ([]Stop, error) {
	route, err := p.Route(wait, Destination{Mode: ToTemporary}, urgent)
	if err != nil {
		return nil, err
	}
	var stops []Stop
	for _, hop := range route.Hops() {
		if hop.Lane != nil {
			stops = append(stops, Stop{Kind: "lane", Name: p.Prefix.Lanes() + "*", Wait: hop.Lane.Wait})
		} else {
			stops = append(stops, Stop{Kind: "rung", Name: p.Prefix.Rung(hop.Rung), Wait: hop.Rung.Wait()})
		}
	}
	return stops, nil
}

// Objects implements Layout.
func (p *Planner) Objects(destinations []Destination, urgent bool) []Object {
	rungs := Rungs(false)
	if urgent {
		rungs = AllRungs()
	}
	var objects []Object
	for _, rung := range rungs {
		for from := range rung.Level {
			objects = append(objects, p.Prefix.HopObjects(Hop{From: from, Rung: rung})...)
		}
	}
	return Unique(append(objects, p.laneObjects(destinations, urgent, levelCount)...))
}

// LaneObjects is Objects for a backend that needs no rungs.
func (p *Planner) LaneObjects(destinations []Destination, urgent bool) []Object {
	return Unique(p.laneObjects(destinations, urgent, Start+1))
}

// laneObjects is the destinations' lanes and ways back, and the probe. A lane with no
// wait can follow any rung, so it is bound to every level before end.
func (p *Planner) laneObjects(destinations []Destination, urgent bool, end Level) []Object {
	var objects []Object
	for _, to := range destinations {
		for _, spec := range p.laneSpecs(to, urgent) {
			lane := p.Prefix.Lane(spec)
			objects = append(objects, p.Prefix.HopObjects(Hop{Lane: lane})...)
			for from := Start + 1; from < end && spec.Wait == 0; from++ {
				objects = append(objects, p.Prefix.HopObjects(Hop{From: from, Lane: lane})...)
			}
		}
		if to.IsQueue() {
			_, binding := p.Prefix.WayBack(to)
			objects = append(objects, binding)
		}
	}
	return append(objects, p.Prefix.ProbeObjects()...)
}

// laneSpecs lists the lanes that an export has for one destination.
func (p *Planner) laneSpecs(to Destination, urgent bool) []LaneSpec {
	specs := []LaneSpec{{Destination: to}}
	for _, fixed := range p.FixedDelays {
		specs = append(specs, LaneSpec{Destination: to, Wait: fixed})
		if urgent {
			specs = append(specs, LaneSpec{Destination: to, Wait: fixed, Urgent: true})
		}
	}
	if p.Spreading == SpreadExported {
		for _, spec := range slices.Clone(specs) {
			for shard := uint8(1); shard < Shards; shard++ {
				spec.Shard = shard
				specs = append(specs, spec)
			}
		}
	}
	return specs
}
