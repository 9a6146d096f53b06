// Package admin counts, checks and repairs millpond's queues on a broker, and
// lists and cancels keys for any program. It is what the millpond command and
// the dashboard call, besides millpond.DeadLetters. [Client.Maintain] is the
// daemon. Long work reports to a context from millpond.ReportProgress.
//
// What AMQP cannot tell comes from the management API. Without that API each
// call does what it can, and lists in Unseen what it could not see.
//
// For maintainers: each call takes one survey of the vhost (survey.go), and judges
// or changes it from there. These hold throughout:
//   - What could not be seen is reported as unseen, and never as zero or absent.
//   - A step that the call can do without gets only half of its caller's time.
//   - Doctor, and a [Scope] with OnlyDispatched, release and delete nothing.
//   - Only Remove deletes queues, and unless forced only those proven empty.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// DefaultTimeout is the default of Config.Timeout.
const DefaultTimeout = transport.DefaultTimeout

// Match these with errors.Is.
var (
	// ErrNoManagement is a call that cannot be done without the management API.
	ErrNoManagement = errors.New("the management API is not available")
	// ErrNoStatistics is a call that must count held messages, on a broker whose management metrics are off.
	ErrNoStatistics = errors.New("the management API's metrics are switched off")
)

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
	// StandIn lets [Client.Status] count the keys of an inbox that has no dispatcher,
	// by being one for a moment. That releases what is due. Default false: they are unknown.
	StandIn bool
	// WithoutDeclare is millpond.WithoutDeclare for the calls on keys and for
	// [Client.Maintain]. Apply and Repair declare regardless. Default false.
	WithoutDeclare bool
}

// Validate checks the broker's URL, the prefix and the timeout. It makes no connection.
func (c Config) Validate() error {
	errs := []error{c.dial().Validate(), c.prefix().Validate()}
	if c.Timeout < 0 {
		errs = append(errs, fmt.Errorf("Timeout is %s: use a positive duration", c.Timeout))
	}
	return errors.Join(errs...)
}

func (c Config) prefix() plan.Prefix { return plan.Prefix(cmp.Or(c.Prefix, plan.DefaultPrefix)) }

func (c Config) dial() transport.Config {
	return transport.Config{ConnectionConfig: c.Connection, Timeout: cmp.Or(c.Timeout, DefaultTimeout), Logger: watermill.NopLogger{}}
}

// Client works on the ladder of one prefix on one vhost. It owns its
// connections, and is safe for concurrent use.
type Client struct {
	prefix         plan.Prefix
	pair           transport.Pair
	api            *management
	standIn        bool
	withoutDeclare bool
}

// NewClient checks config. It connects on first use, and again after a loss.
func NewClient(config Config) (*Client, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	api, err := newManagement(config.ManagementURL, config.dial())
	if err != nil {
		return nil, err
	}
	return &Client{
		prefix: config.prefix(), pair: transport.NewPair(config.dial()), api: api,
		standIn: config.StandIn, withoutDeclare: config.WithoutDeclare,
	}, nil
}

// Close ends the client's connections.
func (c *Client) Close() error {
	c.pair.Close()
	c.api.transport.CloseIdleConnections()
	return nil
}

// link returns the connection that never publishes, and so still answers during an alarm.
func (c *Client) link(ctx context.Context) (*transport.Link, error) { return c.pair.Consume.Link(ctx) }

// newLadder returns a ladder for one call, which the caller closes. onError may be nil.
func (c *Client) newLadder(logger watermill.LoggerAdapter, onError func(observe.Error)) *ladder.Ladder {
	config := plan.DefaultConfig()
	config.Prefix = c.prefix
	return ladder.New(c.pair.Publish, ladder.Config{Config: config, WithoutDeclare: c.withoutDeclare, Logger: logger, OnError: onError})
}

// withLadder lends do a ladder, and the link on which it publishes.
func (c *Client) withLadder(ctx context.Context, do func(*ladder.Ladder, *transport.Link) error) error {
	link, err := c.pair.Publish.Link(ctx)
	if err != nil {
		return err
	}
	backend := c.newLadder(watermill.NopLogger{}, nil)
	defer backend.Close()
	return do(backend, link)
}
