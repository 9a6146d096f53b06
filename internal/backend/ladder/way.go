package ladder

import (
	"context"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Way is how a message gets to its destination.
type Way uint8

const (
	// Straight is to the destination's own exchange.
	Straight Way = iota
	// StraightOrRoute tries that first, and takes a route if no queue is there.
	StraightOrRoute
	// AnyRoute is through a native lane where one serves, and otherwise over the rungs.
	AnyRoute
	// RungRoute never waits natively.
	RungRoute
	// DetourRoute waits in the Delayer's detour, and then passes its lane.
	DetourRoute
)

// Delayer decides where messages wait. The Ladder is one. The plugin and inqueue
// start from its choices, and have some messages wait elsewhere.
type Delayer interface {
	// Round is as in backend.Backend.
	Round(wait time.Duration) (time.Duration, error)
	// Ways returns the way of each message. One that is to wait outside the ladder gets the header for that.
	Ways(ctx context.Context, link *transport.Link, messages []backend.Message) []Way
	// Detour is nil, or an exchange that takes the place of the rungs, followed by what that needs.
	Detour() []plan.Object
}

// Ways implements Delayer.
func (l *Ladder) Ways(_ context.Context, _ *transport.Link, messages []backend.Message) []Way {
	ways := make([]Way, len(messages))
	for i := range messages {
		switch m := &messages[i]; {
		case m.Handling == backend.DirectOrHeld:
			ways[i] = StraightOrRoute
		case m.Handling == backend.Delayed && m.OnRungs:
			ways[i] = RungRoute
		case m.Handling == backend.Delayed:
			ways[i] = AnyRoute
		}
	}
	return ways
}

// Detour implements Delayer.
func (l *Ladder) Detour() []plan.Object { return nil }
