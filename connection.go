package millpond

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/setup"
)

// Connection is a publishing and a consuming connection that any number of
// publishers and subscribers share through [WithConnection]. Closing one of
// those leaves it open.
type Connection struct {
	shared *setup.Connection
}

// NewConnection connects to the broker. Its clients inherit the options. A nil
// logger is silent.
func NewConnection(config amqp.ConnectionConfig, logger watermill.LoggerAdapter, options ...Option) (*Connection, error) {
	s, err := setup.Resolve(options)
	if s.Connection != nil {
		err = errors.New("WithConnection cannot take effect in NewConnection: give it to a publisher or subscriber")
	}
	if err != nil {
		return nil, fmt.Errorf("millpond: %w", err)
	}
	c, err := setup.NewConnection(config, orSilent(logger), s)
	if err != nil {
		return nil, fmt.Errorf("millpond: %w", err)
	}
	if _, err := c.Pair.Publish.Link(c.Open); err != nil {
		c.Close()
		return nil, fmt.Errorf("millpond: %w", err)
	}
	return &Connection{shared: c}, nil
}

// Close ends both connections and the subscriptions on them. Close publishers
// and subscribers first, so that their work in hand is settled.
func (c *Connection) Close() error {
	c.shared.Close()
	return nil
}

func orSilent(logger watermill.LoggerAdapter) watermill.LoggerAdapter {
	if logger == nil {
		return watermill.NopLogger{}
	}
	return logger
}
