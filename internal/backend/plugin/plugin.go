// Package plugin is the backend on RabbitMQ's delayed-message plugin. A message
// waits in the plugin's exchange, and then passes its lane as on the ladder.
// While it waits it is on one node only, and nothing can count it.
package plugin

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// ErrMissing marks a broker without the plugin.
var ErrMissing = errors.New("the broker lacks the delayed-message plugin")

// Plugin is the ladder.Delayer that has messages wait in the plugin. It owns nothing.
type Plugin struct {
	Layout
	ladder *ladder.Ladder
	detour []plan.Object
	// userExchangeDelays is set if the user's exchanges are of the plugin's type, and so do the waiting themselves.
	userExchangeDelays bool
}

// New returns the backend for a client whose own exchanges have this type.
// [Require] tells whether the broker can serve it.
func New(lanes *ladder.Ladder, exchangeType string) *Plugin {
	return &Plugin{Layout: NewLayout(lanes.Planner), ladder: lanes, detour: ExchangeObjects(lanes.Prefix), userExchangeDelays: exchangeType == ExchangeType}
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

// Detour implements ladder.Delayer.
func (p *Plugin) Detour() []plan.Object { return p.detour }

// Ways implements ladder.Delayer. No message may wait longer than Limit.
func (p *Plugin) Ways(ctx context.Context, link *transport.Link, messages []backend.Message) []ladder.Way {
	ways := p.ladder.Ways(ctx, link, messages)
	for i := range messages {
		switch m := &messages[i]; {
		case m.Handling != backend.Delayed:
		case p.userExchangeDelays && m.To.Exchange != "" && m.Wait > 0:
			ways[i] = ladder.Straight
			m.Headers[wire.HeaderDelay] = XDelay(m.Wait)
		case p.Holds(m.Wait):
			ways[i] = ladder.DetourRoute
			m.Headers[wire.HeaderDelay] = XDelay(m.Wait)
		default:
			ways[i] = ladder.RungRoute
		}
	}
	return ways
}
