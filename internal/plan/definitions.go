package plan

import (
	"regexp"

	"github.com/rabbitmq/amqp091-go"
)

// Definitions is the JSON that `rabbitmqctl import_definitions` reads.
type Definitions struct {
	Policies  []PolicyDefinition   `json:"policies"`
	Queues    []QueueDefinition    `json:"queues"`
	Exchanges []ExchangeDefinition `json:"exchanges"`
	Bindings  []BindingDefinition  `json:"bindings"`
}

// PolicyDefinition is a policy.
type PolicyDefinition struct {
	Vhost      string        `json:"vhost"`
	Name       string        `json:"name"`
	Pattern    string        `json:"pattern"`
	ApplyTo    string        `json:"apply-to"`
	Priority   int           `json:"priority"`
	Definition amqp091.Table `json:"definition"`
}

// QueueDefinition is a queue.
type QueueDefinition struct {
	Vhost      string        `json:"vhost"`
	Name       string        `json:"name"`
	Durable    bool          `json:"durable"`
	AutoDelete bool          `json:"auto_delete"`
	Arguments  amqp091.Table `json:"arguments"`
}

// ExchangeDefinition is an exchange.
type ExchangeDefinition struct {
	QueueDefinition
	Type     string `json:"type"`
	Internal bool   `json:"internal"`
}

// BindingDefinition is a binding.
type BindingDefinition struct {
	Vhost           string        `json:"vhost"`
	Source          string        `json:"source"`
	Destination     string        `json:"destination"`
	DestinationType Kind          `json:"destination_type"`
	RoutingKey      string        `json:"routing_key"`
	Arguments       amqp091.Table `json:"arguments"`
}

// NoLimit is a length that no queue reaches.
const NoLimit = int64(1e15)

// Shield is a policy that changes nothing. A queue obeys only its policy of
// highest priority, so this one keeps catch-all policies off millpond's queues.
// It raises a length limit and does not remove it, which would leave a queue
// that is full rejecting for ever on RabbitMQ 3.10.
func (p Prefix) Shield(vhost string) PolicyDefinition {
	return PolicyDefinition{
		Vhost: vhost, Name: p.Root() + "shield", Pattern: "^" + regexp.QuoteMeta(p.Root()),
		ApplyTo: "queues", Priority: 1_000_000, Definition: amqp091.Table{"overflow": "reject-publish", "max-length": NoLimit},
	}
}

// Definitions describes objects, and the shield, on a vhost. It does not
// describe the vhost itself, whose settings an import would reset.
func (p Prefix) Definitions(vhost string, objects []Object) Definitions {
	d := Definitions{
		Policies: []PolicyDefinition{p.Shield(vhost)},
		Queues:   []QueueDefinition{}, Exchanges: []ExchangeDefinition{}, Bindings: []BindingDefinition{},
	}
	for _, o := range objects {
		o.Arguments = o.AllArguments()
		named := QueueDefinition{Vhost: vhost, Name: o.Name, Durable: !o.Transient, AutoDelete: o.AutoDelete, Arguments: o.Arguments}
		switch o.Kind {
		case Queue:
			d.Queues = append(d.Queues, named)
		case Exchange:
			d.Exchanges = append(d.Exchanges, ExchangeDefinition{QueueDefinition: named, Type: o.Type, Internal: o.Internal})
		case Binding:
			target := Queue
			if o.ToExchange {
				target = Exchange
			}
			d.Bindings = append(d.Bindings, BindingDefinition{
				Vhost: vhost, Source: o.Source, Destination: o.Name, DestinationType: target, RoutingKey: o.Key, Arguments: o.Arguments,
			})
		}
	}
	return d
}
