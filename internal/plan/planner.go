package plan

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// DefaultMaxDestinations is how many routing keys of one exchange get a lane.
const DefaultMaxDestinations = 60

// The ways in which planning fails.
var (
	ErrDelayTooLong        = errors.New("delay is too long")
	ErrTooManyDestinations = errors.New("too many delayed destinations")
)

// Config is what shapes routes.
type Config struct {
	Prefix          Prefix
	FixedDelays     []time.Duration
	MaxRounding     time.Duration
	MaxDestinations int
	Spreading       Spreading
	// WithoutNative keeps delays on the rungs, also where the broker has native delay.
	WithoutNative bool
}

// Spreading says whether busy delays get more queues.
type Spreading uint8

const (
	// SpreadWhenBusy makes them when they are needed.
	SpreadWhenBusy Spreading = iota
	// SpreadExported also has an export describe the shards of every lane.
	SpreadExported
	// SpreadNever keeps each delay on one way.
	SpreadNever
)

// DefaultConfig is the ladder with no options.
func DefaultConfig() Config {
	return Config{Prefix: DefaultPrefix, MaxRounding: DefaultMaxRounding, MaxDestinations: DefaultMaxDestinations}
}

// Validate names each option that is out of range.
func (c Config) Validate() error {
	errs := []error{c.Prefix.Validate()}
	for _, fixed := range c.FixedDelays {
		// The broker's longest TTL is MaxDelay, and a lane's is 1 ms above its delay.
		if fixed <= 0 || fixed > MaxDelay-time.Millisecond {
			errs = append(errs, fmt.Errorf("WithFixedDelays(%s): use delays above zero and below 3650 days", fixed))
		}
	}
	if c.MaxRounding < Step {
		errs = append(errs, fmt.Errorf("WithMaxRounding(%s): use at least %s, the ladder's step", c.MaxRounding, Step))
	}
	if c.MaxDestinations < 1 {
		errs = append(errs, fmt.Errorf("WithMaxDestinations(%d): use at least 1", c.MaxDestinations))
	}
	return errors.Join(errs...)
}

// Planner plans routes. It owns the lanes that it has planned, so that a lane is
// always the same pointer. It is safe for concurrent use.
type Planner struct {
	Config
	entry, native string // the exchanges at which routes start

	mu    sync.RWMutex
	lanes map[LaneSpec]*Lane
}

// NewPlanner returns a planner for a valid config.
func NewPlanner(config Config) *Planner {
	config.FixedDelays = slices.Clone(config.FixedDelays)
	for i, fixed := range config.FixedDelays {
		config.FixedDelays[i] = WholeMilliseconds(fixed)
	}
	slices.Sort(config.FixedDelays)
	config.FixedDelays = slices.Compact(config.FixedDelays)
	return &Planner{Config: config, entry: config.Prefix.Entry(), native: config.Prefix.NativeExchange().Name, lanes: map[LaneSpec]*Lane{}}
}

// Fixed returns the fixed delay that wait rounds up to, if there is one.
func (p *Planner) Fixed(wait time.Duration) (time.Duration, bool) {
	i, _ := slices.BinarySearch(p.FixedDelays, wait)
	if wait <= 0 || i == len(p.FixedDelays) || p.FixedDelays[i]-wait > allowance(wait, p.MaxRounding) {
		return 0, false
	}
	return p.FixedDelays[i], true
}

// Round returns the Total of a route for wait, which is the same for every destination.
func (p *Planner) Round(wait time.Duration) (time.Duration, error) {
	if wait > MaxDelay {
		return 0, fmt.Errorf("%w: %s is above the limit of 3650 days (10 years)", ErrDelayTooLong, wait)
	}
	if wait <= 0 {
		return 0, nil
	}
	if fixed, found := p.Fixed(wait); found {
		return fixed, nil
	}
	return round(wait, allowance(wait, p.MaxRounding)), nil
}

// Route plans the way to a destination. A wait of zero or less goes straight
// to the lane.
func (p *Planner) Route(wait time.Duration, to Destination, urgent bool) (Route, error) {
	total, err := p.Round(wait)
	if err != nil {
		return Route{}, err
	}
	if _, fixed := p.Fixed(wait); fixed {
		return p.OneHop(LaneSpec{Destination: to, Wait: total, Urgent: urgent}), nil
	}
	route := p.newRoute(to, total)
	// The longest hop comes first, so a bulk import spreads its short hops over
	// time, and the rung that a message sits in tells roughly how long is left.
	from := Start
	rest := total
	for level := Start + 1; level < levelCount; level++ {
		unit := levels[level].unit
		if rest >= unit {
			route.add(Hop{From: from, Rung: Rung{Level: level, Digit: uint8(rest / unit), Urgent: urgent}})
			from = level
			rest %= unit
		}
	}
	route.add(Hop{From: from, Lane: p.Lane(LaneSpec{Destination: to})})
	route.writeKey()
	return route, nil
}

// OneHop plans the route that has only this lane.
func (p *Planner) OneHop(spec LaneSpec) Route {
	route := p.newRoute(spec.Destination, spec.Wait)
	if spec.entersNatively() {
		route.Exchange = p.native
	}
	route.add(Hop{Lane: p.Lane(spec)})
	route.writeKey()
	return route
}

func (p *Planner) newRoute(to Destination, total time.Duration) Route {
	route := Route{Exchange: p.entry, Total: total}
	if to.Mode == ToTemporary {
		route.lastWord = digest(to.Key)
	}
	return route
}

// Lane is Prefix.Lane, remembered.
func (p *Planner) Lane(spec LaneSpec) *Lane {
	if spec.Mode == ToTemporary {
		// Temporary queues come and go without bound, and share their lanes.
		spec.Destination = Destination{Mode: ToTemporary}
	}
	p.mu.RLock()
	lane := p.lanes[spec]
	p.mu.RUnlock()
	if lane != nil {
		return lane
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.lanes[spec] == nil {
		p.lanes[spec] = p.Prefix.Lane(spec)
	}
	return p.lanes[spec]
}

// Shard returns the same hop into another shard of its queue.
func (p *Planner) Shard(hop Hop, shard uint8) Hop {
	if hop.Lane == nil {
		hop.Rung.Shard = shard
		return hop
	}
	spec := hop.Lane.LaneSpec
	spec.Shard = shard
	hop.Lane = p.Lane(spec)
	return hop
}

// Avoid moves each hop of a route that enters one of these queues on to its next
// shard that is not among them, if there is one.
func (p *Planner) Avoid(route *Route, queues map[string]bool) {
	for i, hop := range route.Hops() {
		for step := range uint8(Shards) {
			other := p.Shard(hop, (hop.Shard()+step)%Shards)
			if !queues[p.Prefix.Queue(other)] {
				route.Replace(i, other)
				break
			}
		}
	}
}
