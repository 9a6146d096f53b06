// Package millpondtest is an in-memory Pub/Sub with millpond's delays, keys,
// retries and dead letters. It runs the same code as the real one over queues
// in memory.
//
// Under testing/synctest its clock is the bubble's, so a test of a 30-minute
// timeout takes milliseconds.
package millpondtest

import (
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/pattern"
	"github.com/millpond-go/millpond/internal/plan"
)

// Broker holds topics, queues and waiting messages. They outlast the
// publishers and subscribers, as on RabbitMQ.
//
// It routes as millpond.NewTopicConfig does: a topic reaches the queue of every
// group whose subscription matches it, wildcards included. A delayed message that
// no queue takes is held for the first that does. An ordinary one is kept for the
// topic's work queue, which a subscriber with no group reads, and no group gets it.
type Broker struct {
	t       testing.TB
	planner *plan.Planner
	// name tells this broker's subscriptions from those of another in the process.
	name string

	mu       sync.Mutex
	queues   map[string]*queue
	bindings []binding
	held     []amqp091.Delivery // due, and taken by no queue yet
	waiting  []*waiting         // in order of arrival
	timer    *time.Timer        // fires at the first arrival
	machine  *machine.Machine
	// turnTimer wakes the machine for a key that has a rate.
	turnTimer *time.Timer
}

// binding sends the topics that match a pattern to a queue.
type binding struct {
	pattern string
	queue   *queue
}

// NewBroker returns an empty broker. It and all its publishers and subscribers
// are closed when the test ends. With synctest, call it inside the bubble.
func NewBroker(t testing.TB) *Broker {
	b := &Broker{
		t: t, planner: plan.NewPlanner(plan.DefaultConfig()), name: watermill.NewUUID(),
		queues: map[string]*queue{},
	}
	b.machine = newMachine(b.planner)
	b.timer = time.AfterFunc(time.Hour, b.deliverDue)
	b.timer.Stop()
	b.turnTimer = time.AfterFunc(time.Hour, b.startTurns)
	b.turnTimer.Stop()
	t.Cleanup(func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.waiting = nil
		b.timer.Stop()
		b.turnTimer.Stop()
	})
	return b
}

// The methods below need b.mu.

func (b *Broker) declare(name string) *queue {
	if b.queues[name] == nil {
		b.queues[name] = &queue{name: name, broker: b}
	}
	return b.queues[name]
}

// bind makes a queue take the topics that match a pattern, and gives it what is held for them.
func (b *Broker) bind(topicPattern, name string) *queue {
	bound := binding{pattern: topicPattern, queue: b.declare(name)}
	if !slices.Contains(b.bindings, bound) {
		b.bindings = append(b.bindings, bound)
		b.held = slices.DeleteFunc(b.held, b.route)
		b.machine.TestNow()
		b.finishDispatching()
	}
	return bound.queue
}

// route tells whether any queue took the message.
func (b *Broker) route(d amqp091.Delivery) (taken bool) {
	for _, bound := range b.bindings {
		if pattern.MatchesTopic(bound.pattern, d.RoutingKey) {
			bound.queue.push(d)
			taken = true
		}
	}
	return taken
}
