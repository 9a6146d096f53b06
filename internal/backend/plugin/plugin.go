// Package plugin is the backend on RabbitMQ's delayed-message plugin. A message
// waits in the plugin's exchange, and then passes its lane as on the ladder.
// While it waits it is on one node only, and nothing can count it.
package plugin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// ErrMissing marks a broker without the plugin.
var ErrMissing = errors.New("the broker lacks the delayed-message plugin")

// Plugin sends messages that wait in the plugin. It owns nothing.
type Plugin struct {
	Layout
	ladder *ladder.Ladder
	detour ladder.Detour
	// userExchangeDelays is set if the user's exchanges are of the plugin's type, and so do the waiting themselves.
	userExchangeDelays bool
}

// New returns the backend for a client whose own exchanges have this type.
// [Require] tells whether the broker can serve it.
func New(lanes *ladder.Ladder, exchangeType string) *Plugin {
	layout := NewLayout(lanes.Planner)
	return &Plugin{
		Layout: layout, ladder: lanes, userExchangeDelays: exchangeType == ExchangeType,
		detour: ladder.Detour{Exchange: Exchange(lanes.Prefix).Name, Objects: ExchangeObjects(lanes.Prefix), Holds: layout.Holds},
	}
}

// Require fails with ErrMissing on a broker without the plugin.
func Require(ctx context.Context, lanes *ladder.Ladder) error {
	// An unknown exchange type can close the whole connection.
	err := lanes.Conn().Spare(ctx, func(link *transport.Link) error {
		if lanes.MayDeclare() {
			return declare.Unsaved(ctx, link, Exchange(lanes.Prefix))
		}
		return declare.Verify(ctx, link, Exchange(lanes.Prefix))
	})
	var refusal *amqp091.Error
	if errors.As(err, &refusal) && refusal.Server && (refusal.Code == amqp091.CommandInvalid || refusal.Code == amqp091.PreconditionFailed) {
		return fmt.Errorf("%w: drop WithPlugin, or run `rabbitmq-plugins enable rabbitmq_delayed_message_exchange` (RabbitMQ 4.2 and older): %w",
			ErrMissing, refusal)
	}
	return err
}

// Limit is the longest wait that the plugin holds.
func (p *Plugin) Limit() time.Duration { return Limit }

// SendOn returns nil once the broker has confirmed every message. They must have
// passed wire.Check, and wait no longer than Limit.
func (p *Plugin) SendOn(ctx context.Context, link *transport.Link, batch backend.Batch) error {
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if m.Handling != backend.Delayed {
			continue
		}
		inUserExchange := p.userExchangeDelays && m.To.Exchange != "" && m.Wait > 0
		if inUserExchange || p.Holds(m.Wait) {
			m.Headers[wire.HeaderDelay] = XDelay(m.Wait)
		}
		if inUserExchange {
			m.Handling = backend.Direct
		}
	}
	return p.ladder.SendVia(ctx, link, batch, p.detour)
}
