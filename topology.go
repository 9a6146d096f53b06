package millpond

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
)

// Topology returns every queue, exchange and binding that publishing to and
// subscribing to these topics can need, delays and retries included, and a
// policy that shields millpond's queues from catch-all policies. The result is
// JSON for `rabbitmqctl import_definitions`. Topology makes no connection.
//
// Pass the options that the program uses. The user's own objects are described
// as the default TopologyBuilder declares them. Messages of AMQP priority 5 and
// above need the rungs of `millpond topology export --high-priority` as well.
func Topology(config amqp.Config, topics []string, options ...Option) (json.RawMessage, error) {
	definitions, err := describe(config, topics, options)
	if err != nil {
		return nil, fmt.Errorf("millpond: topology: %w", err)
	}
	return json.MarshalIndent(definitions, "", "  ")
}

func describe(config amqp.Config, topics []string, options []Option) (plan.Definitions, error) {
	s, err := newSettings(options)
	uri, urlErr := transport.ParseURL(config.Connection.AmqpURI)
	if err := errors.Join(err, urlErr); err != nil {
		return plan.Definitions{}, err
	}
	if own := config.Connection.AmqpConfig; own != nil && own.Vhost != "" {
		uri.Vhost = own.Vhost
	}
	objects, err := topology.Describe(withDefaults(config), topics, topology.Description{Prefix: s.plan.Prefix, Layout: s.backend.Layout(s.plan), Discard: s.discard})
	if err != nil {
		return plan.Definitions{}, err
	}
	return s.plan.Prefix.Definitions(uri.Vhost, objects), nil
}
