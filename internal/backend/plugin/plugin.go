// Package plugin is the backend on RabbitMQ's delayed-message plugin. A message
// waits in the plugin's exchange, and then passes its lane as on the ladder.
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
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// ErrMissing marks a broker without the plugin.
var ErrMissing = errors.New("the broker lacks the delayed-message plugin")

// Plugin implements backend.Backend. It owns nothing.
type Plugin struct {
	Layout
	ladder *ladder.Ladder
	detour ladder.Detour
}

var _ backend.Backend = (*Plugin)(nil)

// New returns the backend. [Require] tells whether the broker can serve it.
func New(lanes *ladder.Ladder) *Plugin {
	layout := NewLayout(lanes.Planner)
	return &Plugin{Layout: layout, ladder: lanes, detour: ladder.Detour{
		Exchange: Exchange(lanes.Prefix).Name, Objects: ExchangeObjects(lanes.Prefix), Holds: layout.Holds,
	}}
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

// Limit implements backend.Backend.
func (p *Plugin) Limit() time.Duration { return Limit }

// Send implements backend.Backend.
func (p *Plugin) Send(ctx context.Context, batch backend.Batch) error {
	link, err := p.ladder.Conn().Link(ctx)
	if err != nil {
		return err
	}
	return p.SendOn(ctx, link, batch)
}

// Admit is as on the ladder, whose lanes a policy would reach.
func (p *Plugin) Admit(ctx context.Context, link *transport.Link, batch backend.Batch) error {
	if batch.ExchangeType == ExchangeType {
		return nil
	}
	return p.ladder.Admit(ctx, link, batch)
}

// Keep is as on the ladder.
func (p *Plugin) Keep(ctx context.Context, link *transport.Link, queues ...string) error {
	return p.ladder.Keep(ctx, link, queues...)
}

// SendOn is Send on one connection, for a caller that must fail with it.
func (p *Plugin) SendOn(ctx context.Context, link *transport.Link, batch backend.Batch) error {
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if !m.Delayed {
			continue
		}
		if _, err := p.Round(m.Wait); err != nil {
			return err
		}
		// The user's own exchange of the plugin's type does the waiting itself.
		ownExchange := batch.ExchangeType == ExchangeType && m.To.Exchange != "" && m.Wait > 0
		if ownExchange || p.Holds(m.Wait) {
			m.Headers[wire.HeaderDelay] = XDelay(m.Wait)
		}
		if ownExchange {
			m.Delayed = false
		}
	}
	return p.ladder.SendVia(ctx, link, batch, p.detour)
}

// StoreDeadLetters implements backend.Backend.
func (p *Plugin) StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	return p.ladder.StoreDeadLetters(ctx, queue, letters...)
}
