package admin

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/backend/kind"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
)

// Program describes a program that uses millpond, as far as that shapes what
// it needs on the broker. The zero value needs the shared rungs and no lanes.
type Program struct {
	// Config is what it passes to its publishers and subscribers. Its
	// Connection is not used.
	Config amqp.Config
	// Topics are those that it publishes or subscribes to.
	Topics []string

	// These mirror the options of the same names.
	FixedDelays       []time.Duration
	MaxRounding       time.Duration
	Plugin            bool
	DiscardUnroutable bool

	// HighPriority is for messages of AMQP priority 5 and above, which wait in
	// rungs of their own.
	HighPriority bool
}

func (p Program) plan(prefix plan.Prefix) (plan.Config, error) {
	config := plan.DefaultConfig()
	config.Prefix, config.FixedDelays, config.MaxRounding = prefix, p.FixedDelays, cmp.Or(p.MaxRounding, config.MaxRounding)
	return config, config.Validate()
}

func (p Program) layout(config plan.Config) plan.Layout {
	if p.Plugin {
		return kind.Plugin{}.Layout(config)
	}
	return kind.Ladder{}.Layout(config)
}

func (p Program) objects(prefix plan.Prefix) ([]plan.Object, error) {
	config, err := p.plan(prefix)
	if err != nil {
		return nil, err
	}
	if len(p.Topics) == 0 {
		p.Config = millpond.NewQueueConfig("")
	}
	if p.Config.TopologyBuilder == nil {
		p.Config.TopologyBuilder = &amqp.DefaultTopologyBuilder{}
	}
	return topology.Describe(p.Config, p.Topics, topology.Description{Prefix: prefix, Layout: p.layout(config), Discard: p.DiscardUnroutable, Urgent: p.HighPriority})
}

// Export returns all that a program can need, and the shield policy, as JSON
// for `rabbitmqctl import_definitions`. Of config it uses the vhost and the
// prefix. It makes no connection.
func Export(config Config, program Program) (json.RawMessage, error) {
	prefix, uri, err := config.resolve()
	if err != nil {
		return nil, err
	}
	objects, err := program.objects(prefix)
	if err != nil {
		return nil, err
	}
	return json.MarshalIndent(prefix.Definitions(uri.Vhost, objects), "", "  ")
}

// Explanation is the route of a delay. In JSON its durations are nanoseconds.
type Explanation struct {
	Delay time.Duration `json:"delay_ns"`
	// Rounding is what the route adds to Delay.
	Rounding time.Duration `json:"rounding_ns"`
	// Hops ends with the lane.
	Hops []Hop `json:"hops"`
}

// Hop is one stop on a route.
type Hop struct {
	// Kind is "rung", "plugin" or "lane".
	Kind string `json:"kind"`
	// Name is the queue, or the plugin's exchange. A lane's name depends on its
	// destination, and ends in "*" here.
	Name string        `json:"name"`
	Wait time.Duration `json:"wait_ns"`
}

// Explain returns the route that a program gives a delay. Of config it uses
// the prefix. It makes no connection.
func Explain(config Config, program Program, delay time.Duration) (Explanation, error) {
	prefix := plan.Prefix(cmp.Or(config.Prefix, plan.DefaultPrefix))
	settings, err := program.plan(prefix)
	if delay < 0 {
		err = errors.Join(err, fmt.Errorf("%w: %s is negative", millpond.ErrInvalidDelay, delay))
	}
	if err != nil || delay == 0 {
		return Explanation{Hops: []Hop{}}, err
	}
	stops, err := program.layout(settings).Stops(delay, program.HighPriority)
	if err != nil {
		return Explanation{}, err
	}
	explanation := Explanation{Delay: delay, Rounding: -delay}
	for _, stop := range stops {
		explanation.Rounding += stop.Wait
		explanation.Hops = append(explanation.Hops, Hop(stop))
	}
	return explanation, nil
}
