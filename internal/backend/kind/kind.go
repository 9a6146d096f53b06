// Package kind lists the backends that a program can choose.
package kind

import (
	"context"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Backend is a backend on a broker.
type Backend interface {
	backend.Backend
	// SendOn is Send on one connection, for a caller that must fail with it.
	SendOn(ctx context.Context, link *transport.Link, batch backend.Batch) error
	// Keep has queues renewed, so that they do not expire while they have no consumer.
	Keep(ctx context.Context, link *transport.Link, queues ...string) error
	// Admit tells beforehand whether a policy would have a batch refused.
	Admit(ctx context.Context, link *transport.Link, batch backend.Batch) error
}

// Kind is one way of waiting in a broker.
type Kind interface {
	// Layout describes the backend's queues and exchanges.
	Layout(config plan.Config) plan.Layout
	// Open returns the backend. It leans on the lanes and dead letters of a
	// ladder, which it does not own.
	Open(ctx context.Context, lanes *ladder.Ladder) (Backend, error)
}

// Ladder waits in quorum queues on a stock RabbitMQ.
type Ladder struct{}

// Layout implements Kind.
func (Ladder) Layout(config plan.Config) plan.Layout { return plan.NewPlanner(config) }

// Open implements Kind.
func (Ladder) Open(_ context.Context, lanes *ladder.Ladder) (Backend, error) {
	return lanes, nil
}

// Plugin waits in the delayed-message plugin.
type Plugin struct{}

// Layout implements Kind.
func (Plugin) Layout(config plan.Config) plan.Layout {
	return plugin.NewLayout(plan.NewPlanner(config))
}

// Open implements Kind.
func (Plugin) Open(ctx context.Context, lanes *ladder.Ladder) (Backend, error) {
	if err := plugin.Require(ctx, lanes); err != nil {
		return nil, err
	}
	return plugin.New(lanes), nil
}
