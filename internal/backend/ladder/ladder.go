// Package ladder makes messages wait in quorum queues on a stock RabbitMQ. It picks
// each message's route, declares what that needs, and sends the message along it.
//
// A route never ends before the message's wait does, and is whole before a message
// enters it. What is only for speed, such as the queues of a busy delay, is made in
// the background and never fails a call. Package upkeep mends and renews the queues.
//
// Read send.go and way.go first. Each other file is one thing that a call may ask:
//
//   - native.go: can the broker hold this message by itself, in one hop?
//   - policy.go: has a policy made the ladder unsafe?
//   - budget.go: may this routing key have a lane?
//   - busy.go and traffic.go: is this delay frequent enough for queues of its own?
package ladder

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/upkeep"
)

// Config is what a Ladder needs besides its connection.
type Config = upkeep.Config

// Ladder sends messages that wait. It owns its Keeper, and the goroutines that make
// queues for busy delays. It is safe for concurrent use.
type Ladder struct {
	*plan.Planner
	*upkeep.Keeper
	config  Config
	conn    *transport.Conn
	traffic *traffic
	tasks   *background.Group
	facts   transport.PerLink[brokerFacts]
}

// brokerFacts is what a ladder has learnt on one connection. The next may reach another broker.
type brokerFacts struct {
	// policy is the result of the latest check for drop-head, or nil. policyLock is held during one.
	policy     atomic.Pointer[policyResult]
	policyLock *transport.Lock

	budgets sync.Map // a *budget for each plan.Destination.Owner
	hasLane sync.Map // the answer of HasLane for each plan.Destination
	// laneless counts the answers that were no.
	laneless atomic.Int64
}

// New returns a ladder on a publishing connection, which it does not own.
func New(conn *transport.Conn, config Config) *Ladder {
	l := &Ladder{
		Planner: plan.NewPlanner(config.Config), Keeper: upkeep.New(conn, config),
		config: config, conn: conn, traffic: newTraffic(), tasks: background.NewGroup(context.Background()),
	}
	l.facts.New = func() *brokerFacts { return &brokerFacts{policyLock: transport.NewLock()} }
	return l
}

// Conn is the connection that the ladder publishes on.
func (l *Ladder) Conn() *transport.Conn { return l.conn }

// MayDeclare is false under WithoutDeclare.
func (l *Ladder) MayDeclare() bool { return !l.config.WithoutDeclare }

// Close stops the background work and waits for it.
func (l *Ladder) Close() {
	l.tasks.Close()
	l.Keeper.Close()
	l.facts.Reset(l.conn.Current())
}
