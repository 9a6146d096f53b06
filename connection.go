package millpond

import (
	"context"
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
	pair       transport.Pair
	schedulers ladder.Pool
	ctx        context.Context // ends on Close
	stop       context.CancelFunc
}

// NewConnection connects to the broker. A nil logger is silent.
func NewConnection(config amqp.ConnectionConfig, logger watermill.LoggerAdapter, options ...Option) (*Connection, error) {
	s, err := newSettings(options)
	if err != nil {
		return nil, fmt.Errorf("millpond: %w", err)
	}
	c, err := newConnection(config, orSilent(logger), s)
	if err == nil {
		if _, err = c.pair.Publish.Link(c.ctx); err == nil {
			return c, nil
		}
		_ = c.Close()
	}
	return nil, fmt.Errorf("millpond: %w", err)
}

func newConnection(config amqp.ConnectionConfig, logger watermill.LoggerAdapter, s settings) (*Connection, error) {
	ctx, stop := context.WithCancel(context.Background())
	report := hooks.Guard(s.hooks, ctx.Done())
	dial := transport.Config{
		ConnectionConfig: config, Failover: s.failover, Timeout: s.timeout,
		Logger: logger, OnState: report.Connection, OnError: report.Error,
	}
	if err := dial.Validate(); err != nil {
		stop()
		return nil, err
	}
	c := &Connection{pair: transport.NewPair(dial), ctx: ctx, stop: stop}
	c.schedulers.Conn = c.pair.Publish
	return c, nil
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
