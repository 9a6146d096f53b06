package millpond

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/hooks"
	"github.com/millpond-go/millpond/internal/transport"
)

// Connection is a publishing and a consuming connection that any number of
// publishers and subscribers share through [WithConnection]. Closing one of
// those leaves it open.
type Connection struct {
	settings settings // which its clients inherit
	pair     transport.Pair
	ladders  *ladder.Pool
	ctx      context.Context // ends on Close, and with it every client
	stop     context.CancelFunc
}

// NewConnection connects to the broker. Its clients inherit the options. A nil
// logger is silent.
func NewConnection(config amqp.ConnectionConfig, logger watermill.LoggerAdapter, options ...Option) (*Connection, error) {
	s, err := newSettings(options)
	if s.connection != nil {
		err = errors.New("WithConnection cannot take effect in NewConnection: give it to a publisher or subscriber")
	}
	if err != nil {
		return nil, fmt.Errorf("millpond: %w", err)
	}
	c, err := newConnection(config, orSilent(logger), s)
	if err != nil {
		return nil, fmt.Errorf("millpond: %w", err)
	}
	if _, err := c.pair.Publish.Link(c.ctx); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("millpond: %w", err)
	}
	return c, nil
}

func newConnection(config amqp.ConnectionConfig, logger watermill.LoggerAdapter, s settings) (*Connection, error) {
	ctx, stop := context.WithCancel(context.Background())
	report := hooks.Guard(s.hooks, ctx.Done())
	dial := transport.Config{
		ConnectionConfig: config, Failover: s.failover, ProbeExchange: s.plan.Prefix.Entry(), Timeout: s.timeout,
		Logger: logger, OnState: report.Connection, OnError: report.Error,
	}
	if err := dial.Validate(); err != nil {
		stop()
		return nil, err
	}
	pair := transport.NewPair(dial)
	return &Connection{settings: s, pair: pair, ladders: ladder.NewPool(pair.Publish), ctx: ctx, stop: stop}, nil
}

// Close ends both connections and the subscriptions on them. Close publishers
// and subscribers first, so that their work in hand is settled.
func (c *Connection) Close() error {
	c.stop()
	c.pair.Close()
	return nil
}

func orSilent(logger watermill.LoggerAdapter) watermill.LoggerAdapter {
	if logger == nil {
		return watermill.NopLogger{}
	}
	return logger
}
