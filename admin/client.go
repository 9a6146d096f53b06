// Package admin inspects and maintains millpond's queues on a broker. It is
// what the millpond command calls.
//
// What AMQP cannot tell comes from the management API. Without that API each
// call does what it can, and lists in Unseen what it could not see.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// ErrNoManagement is a call that cannot be done without the management API.
var ErrNoManagement = errors.New("the management API is not available")

// Config says which ladder to work on.
type Config struct {
	// Connection names the broker and the vhost. Its TLSConfig also serves the
	// management API.
	Connection amqp.ConnectionConfig
	// ManagementURL is the management API's address, without "/api". Default:
	// the broker's host on port 15672, or 15671 with TLS. A URL with no user
	// takes the broker's.
	ManagementURL string
	// Prefix is what programs pass to millpond.WithPrefix. Default "millpond".
	Prefix string
	// Timeout bounds each wait for the broker. Default 15 s.
	Timeout time.Duration
}

// DefaultTimeout is the default of Config.Timeout.
const DefaultTimeout = transport.DefaultTimeout

// Validate checks the broker's URL and the prefix. It makes no connection.
func (c Config) Validate() error {
	_, _, err := c.resolve()
	return err
}

// resolve returns the prefix, and the broker's address with its real vhost.
func (c Config) resolve() (plan.Prefix, amqp091.URI, error) {
	prefix := plan.Prefix(cmp.Or(c.Prefix, plan.DefaultPrefix))
	uri, err := transport.ParseURL(c.Connection.AmqpURI)
	if own := c.Connection.AmqpConfig; own != nil && own.Vhost != "" {
		uri.Vhost = own.Vhost
	}
	return prefix, uri, errors.Join(err, prefix.Validate())
}

// Client works on the ladder of one prefix on one vhost.
type Client struct {
	prefix plan.Prefix
	pair   transport.Pair
	api    *management
}

// NewClient checks config. It connects on first use, and again after a loss.
func NewClient(config Config) (*Client, error) {
	prefix, uri, err := config.resolve()
	if err != nil {
		return nil, err
	}
	if config.Timeout < 0 {
		return nil, fmt.Errorf("Timeout is %s: use a positive duration", config.Timeout)
	}
	dial := transport.Config{
		ConnectionConfig: config.Connection, Timeout: cmp.Or(config.Timeout, transport.DefaultTimeout), Logger: watermill.NopLogger{},
	}
	api, err := newManagement(config.ManagementURL, uri, dial)
	if err := errors.Join(err, dial.Validate()); err != nil {
		return nil, err
	}
	return &Client{prefix: prefix, pair: transport.NewPair(dial), api: api}, nil
}

// Close ends the client's connections.
func (c *Client) Close() error {
	c.pair.Close()
	c.api.transport.CloseIdleConnections()
	return nil
}

// link never publishes, so it still answers during an alarm.
func (c *Client) link(ctx context.Context) (*transport.Link, error) { return c.pair.Consume.Link(ctx) }
