package setup

import (
	"context"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/transport"
)

// Connection is what any number of clients can share. It owns the pair of connections.
type Connection struct {
	// Settings are those that its clients inherit.
	Settings Settings
	Pair     transport.Pair
	Ladders  *ladder.Pool
	// Open ends on Close, and with it every client.
	Open context.Context
	stop context.CancelFunc
}

// NewConnection returns a connection that has not dialled yet.
func NewConnection(config amqp.ConnectionConfig, logger watermill.LoggerAdapter, s Settings) (*Connection, error) {
	ctx, stop := context.WithCancel(context.Background())
	report := GuardHooks(s.Hooks, ctx.Done())
	dial := transport.Config{
		ConnectionConfig: config, Failover: s.Failover, ProbeExchange: s.Plan.Prefix.Entry(), Timeout: s.Timeout,
		Logger: logger, OnState: report.Connection, OnError: report.Error,
	}
	if err := dial.Validate(); err != nil {
		stop()
		return nil, err
	}
	pair := transport.NewPair(dial)
	return &Connection{Settings: s, Pair: pair, Ladders: ladder.NewPool(pair.Publish), Open: ctx, stop: stop}, nil
}

// Close ends both connections.
func (c *Connection) Close() {
	c.stop()
	c.Pair.Close()
}
