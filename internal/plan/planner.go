package plan

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

// DefaultMaxDestinations is how many routing keys of one exchange get a lane.
const DefaultMaxDestinations = 63

// The ways in which planning fails.
var (
	ErrDelayTooLong        = errors.New("delay is too long")
	ErrTooManyDestinations = errors.New("too many delayed destinations")
)

// Config is what shapes routes.
type Config struct {
	Prefix          Prefix
	Backend         Backend
	FixedDelays     []time.Duration
	MaxRounding     time.Duration
	MaxDestinations int
}

// DefaultConfig is the ladder with no options.
func DefaultConfig() Config {
	return Config{Prefix: DefaultPrefix, Backend: Ladder{}, MaxRounding: DefaultMaxRounding, MaxDestinations: DefaultMaxDestinations}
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

// Planner plans routes. It remembers lanes, and is safe for concurrent use.
type Planner struct {
	Config
	entry, delayed string

	mu      sync.RWMutex
	targets map[Destination]*target
	shared  map[laneKey]*Lane
}

// target is what the planner remembers of a destination.
type target struct {
	lane  *Lane
	fixed [][2]*Lane // by fixed delay, then urgency
	last  string
}

// NewPlanner returns a planner for a valid config.
func NewPlanner(config Config) *Planner {
	config.FixedDelays = slices.Clone(config.FixedDelays)
	for i, fixed := range config.FixedDelays {
		config.FixedDelays[i] = ceil(fixed, time.Millisecond)
	}
	slices.Sort(config.FixedDelays)
	config.FixedDelays = slices.Compact(config.FixedDelays)
	return &Planner{
		Config: config, entry: config.Prefix.Entry(), delayed: config.Prefix.Delayed(),
		targets: map[Destination]*target{}, shared: map[laneKey]*Lane{},
	}
}

// Route plans the way to a destination. A wait of zero or less goes straight
// to the lane.
func (p *Planner) Route(wait time.Duration, to Destination, urgent bool) (Route, error) {
	if err := p.Check(wait); err != nil {
		return Route{}, err
	}
	t, err := p.target(to)
	if err != nil {
		return Route{}, err
	}
	route := Route{Exchange: p.entry}
	slack := allowance(wait, p.MaxRounding)
	i, _ := slices.BinarySearch(p.FixedDelays, wait)
	switch {
	case wait <= 0:
		route.add(Hop{Lane: t.lane})
	case i < len(p.FixedDelays) && p.FixedDelays[i]-wait <= slack:
		lane := t.fixed[i][0]
		if urgent {
			lane = t.fixed[i][1]
		}
		route.Total = lane.Wait
		route.add(Hop{Lane: lane})
	default:
		route = p.Backend.route(p, wait, slack, t.lane, urgent)
	}
	route.spell(t.last)
	return route, nil
}

// Round returns the Total of a route for wait, which is the same for every destination.
func (p *Planner) Round(wait time.Duration) (time.Duration, error) {
	route, err := p.Route(wait, Destination{Mode: ToTemporary}, false)
	return route.Total, err
}

// Check refuses a wait that the backend cannot hold.
func (p *Planner) Check(wait time.Duration) error {
	if limit, text := p.Backend.Limit(); wait > limit {
		return fmt.Errorf("%w: %s is above the limit of %s", ErrDelayTooLong, wait, text)
	}
	return nil
}

func (p *Planner) target(to Destination) (*target, error) {
	p.mu.RLock()
	t := p.targets[to]
	p.mu.RUnlock()
	if t != nil {
		return t, nil
	}
	if to.Mode == ToTemporary {
		// Temporary queues come and go without bound, so only their shared lanes are kept.
		p.mu.Lock()
		defer p.mu.Unlock()
		t = p.newTarget(Destination{Mode: ToTemporary}, func(key laneKey) *Lane {
			if p.shared[key] == nil {
				p.shared[key] = p.Prefix.lane(key)
			}
			return p.shared[key]
		})
		t.last = digest(to.Key)
		return t, nil
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if t = p.targets[to]; t != nil {
		return t, nil
	}
	t = p.newTarget(to, p.Prefix.lane)
	p.targets[to] = t
	return t, nil
}

func (p *Planner) newTarget(to Destination, lane func(laneKey) *Lane) *target {
	t := &target{lane: lane(laneKey{Destination: to})}
	for _, fixed := range p.FixedDelays {
		t.fixed = append(t.fixed, [2]*Lane{lane(laneKey{to, fixed, false}), lane(laneKey{to, fixed, true})})
	}
	return t
}

// Objects is everything that any route to these destinations can need. With
// urgent it includes the rungs and lanes of high-priority messages.
func (p *Planner) Objects(destinations []Destination, urgent bool) ([]Object, error) {
	hops := p.Backend.sharedHops(urgent)
	var ways []Object
	for _, to := range destinations {
		t, err := p.target(to)
		if err != nil {
			return nil, err
		}
		hops = append(hops, p.Backend.laneHops(t.lane)...)
		for _, fixed := range t.fixed {
			hops = append(hops, Hop{Lane: fixed[0]})
			if urgent {
				hops = append(hops, Hop{Lane: fixed[1]})
			}
		}
		if to.IsQueue() {
			_, binding := p.Prefix.WayBack(to)
			ways = append(ways, binding)
		}
	}
	var objects []Object
	for _, hop := range hops {
		objects = append(objects, p.Prefix.HopObjects(hop)...)
	}
	return Unique(append(objects, ways...)), nil
}

// Unique drops every object that stands earlier in the list.
func Unique(objects []Object) []Object {
	seen := map[string]bool{}
	return slices.DeleteFunc(objects, func(o Object) bool {
		id := o.String()
		again := seen[id]
		seen[id] = true
		return again
	})
}
