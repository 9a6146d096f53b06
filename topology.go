package millpond

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/setup"
	"github.com/millpond-go/millpond/internal/transport"
)

// Topology returns every queue, exchange and binding that publishing to and
// subscribing to these topics can need, delays and retries included, and a
// policy that shields millpond's queues from catch-all policies. The result is
// JSON for `rabbitmqctl import_definitions`. Topology makes no connection.
//
// Pass the options that the program uses. The user's own objects are described
// as the default TopologyBuilder declares them. Add [WithHighPriority] if the
// program delays messages of AMQP priority 5 and above.
func Topology(config amqp.Config, topics []string, options ...Option) (json.RawMessage, error) {
	s, optionsErr := setup.Resolve(options)
	uri, urlErr := transport.URIOf(config.Connection)
	if err := errors.Join(optionsErr, urlErr); err != nil {
		return nil, fmt.Errorf("millpond: topology: %w", err)
	}
	objects, err := s.Objects(config, topics)
	if err != nil {
		return nil, fmt.Errorf("millpond: topology: %w", err)
	}
	return json.MarshalIndent(s.Plan.Prefix.Definitions(uri.Vhost, objects), "", "  ")
}

// WithHighPriority makes [Topology] include the rungs and lanes in which messages
// of AMQP priority 5 and above wait. Clients declare those when they need them.
func WithHighPriority() Option {
	return newOption(func(s *settings) { s.HighPriority = true })
}
