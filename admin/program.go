package admin

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/setup"
)

// Program describes a program that uses millpond, as far as that shapes what
// it needs on the broker. The zero value needs the shared rungs and no lanes.
type Program struct {
	// Config is what it passes to its publishers and subscribers. Its
	// Connection is not used.
	Config amqp.Config
	// Topics are those that it publishes or subscribes to.
	Topics []string
	// Options are those that it passes too. The prefix need not be among them.
	Options []millpond.Option
}

func (p Program) config() amqp.Config {
	if len(p.Topics) == 0 {
		return millpond.NewQueueConfig("")
	}
	return p.Config
}

func (p Program) options(prefix plan.Prefix) []millpond.Option {
	return append([]millpond.Option{millpond.WithPrefix(string(prefix))}, p.Options...)
}

func (p Program) objects(prefix plan.Prefix) ([]plan.Object, error) {
	settings, err := setup.Resolve(p.options(prefix))
	if err != nil {
		return nil, err
	}
	if settings.Plan.Prefix != prefix {
		return nil, fmt.Errorf("the program has the prefix %q, and this client %q: set Config.Prefix", settings.Plan.Prefix, prefix)
	}
	return settings.Objects(p.config(), p.Topics)
}

// Export is [millpond.Topology] for a program, with the vhost and the prefix of config.
func Export(config Config, program Program) (json.RawMessage, error) {
	described := program.config()
	described.Connection = config.Connection
	return millpond.Topology(described, program.Topics, program.options(config.prefix())...)
}

// Explanation is the route of a delay. In JSON its durations are nanoseconds.
type Explanation struct {
	Delay time.Duration `json:"delay_ns"`
	// Rounding is what the route adds to Delay.
	Rounding time.Duration `json:"rounding_ns"`
	// Hops ends with the lane.
	Hops []Hop `json:"hops"`
	// Native is the one hop that the delay takes instead, with no rounding, where the
	// broker has native delay. It is nil if the delay never does.
	Native *Hop `json:"native,omitempty"`
}

// Hop is one stop on a route.
type Hop struct {
	// Kind is "rung", "plugin", "lane", or "queue" for a work queue itself.
	Kind string `json:"kind"`
	// Name is the queue, or the plugin's exchange. A lane's name depends on its
	// destination, and ends in "*" here.
	Name string        `json:"name"`
	Wait time.Duration `json:"wait_ns"`
}

// Explain returns the route that a program gives a delay. Of config it uses
// the prefix. It makes no connection.
func Explain(config Config, program Program, delay time.Duration) (Explanation, error) {
	settings, err := setup.Resolve(program.options(config.prefix()))
	switch {
	case err != nil:
		return Explanation{}, err
	case delay < 0:
		return Explanation{}, fmt.Errorf("%w: %s is negative", millpond.ErrInvalidDelay, delay)
	case delay == 0:
		return Explanation{Hops: []Hop{}}, nil
	}
	layout := settings.Layout()
	stops, err := layout.Stops(delay, settings.HighPriority)
	if err != nil {
		return Explanation{}, err
	}
	explanation := Explanation{Delay: delay, Rounding: -delay}
	for _, stop := range stops {
		explanation.Rounding += stop.Wait
		explanation.Hops = append(explanation.Hops, Hop(stop))
	}
	if layout.FitsNative(delay) {
		explanation.Native = &Hop{Kind: "lane", Name: settings.Plan.Prefix.Lanes() + "*", Wait: delay}
		if settings.InQueue {
			explanation.Native = &Hop{Kind: "queue", Name: "*", Wait: delay}
		}
	}
	return explanation, nil
}
