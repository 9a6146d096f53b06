// Package observe defines the events that millpond reports. Pass a [Hooks] to
// millpond.WithHooks, or take one from an adapter beneath this package.
package observe

import "time"

// Hooks are called from millpond's own goroutines, several at a time, and must
// not block. They may call Close. Any of them may be nil.
type Hooks struct {
	// Scheduled is called once the broker has confirmed a delayed message.
	Scheduled func(Scheduled)
	// Delivered is called just before a message is handed out.
	Delivered func(Delivered)
	// Retried is called once the broker has confirmed a retry's copy.
	Retried func(Retried)
	// DeadLettered is called once the broker has confirmed a dead letter. It
	// does not see what the broker dead-letters by itself.
	DeadLettered func(DeadLettered)
	// Keyed is called when a keyed message is released, cancelled, replaced or dropped.
	Keyed func(Keyed)
	// Dispatcher is called when this client is elected, when it ceases to
	// dispatch, and at most once a second while its keys change.
	Dispatcher func(Dispatcher)
	// Connection is called when a connection is made, lost, blocked or closed.
	Connection func(Connection)
	// Error is called when work that no caller waits for fails. millpond tries
	// it again by itself.
	Error func(Error)
}

// Operation is a kind of work that millpond does in the background.
type Operation string

// The operations that can fail.
const (
	// Connecting is keeping a connection up.
	Connecting Operation = "connect"
	// Consuming is keeping a subscription up.
	Consuming Operation = "consume"
	// Storing is making a retry or a dead letter.
	Storing Operation = "store"
	// Upkeep is mending and renewing the queues in which messages wait.
	Upkeep Operation = "upkeep"
	// Dispatching is releasing keyed messages.
	Dispatching Operation = "dispatch"
)

// Error is a failure of background work.
type Error struct {
	Operation Operation
	// Topic and Queue are empty where the work concerns no single one.
	Topic, Queue string
	Err          error
}

// Scheduled is a delayed message that now waits in the broker.
type Scheduled struct {
	Topic, UUID string
	// Delay is the wait before rounding.
	Delay time.Duration
	// Hops counts the queues on its route, the lane included. It is zero for
	// a message that a dispatcher routes.
	Hops int
}

// Delivered is a message on its way to a handler.
type Delivered struct {
	Topic, Queue, UUID string
	// Attempt is 1 on the first try.
	Attempt int
	// Delayed is true for a delayed message and for a retry.
	Delayed bool
	// Lateness is the time since a delayed message was due. It includes
	// rounding and the wait in the subscriber's queue.
	Lateness time.Duration
}

// Retried is a failed or snoozed message that now waits for its next try.
type Retried struct {
	Topic, Queue, UUID, Handler string
	// Attempt is the try that just ended.
	Attempt int
	Wait    time.Duration
	Snoozed bool
}

// DeadLettered is a message that millpond moved to the dead letters.
type DeadLettered struct {
	Topic, Queue, UUID, Handler string
	// Cause is "failed", "undecodable", "expired" or "delivery_limit".
	Cause    string
	Reason   string
	Attempts int
}

// State is the state of a connection.
type State string

// The states of a connection. One that has not been made yet has none.
const (
	Connected State = "connected"
	// Blocked is a connection that the broker has stopped reading, during a
	// memory or disk alarm.
	Blocked      State = "blocked"
	Disconnected State = "disconnected"
	Closed       State = "closed"
)

// Connection is a change in the state of a connection.
type Connection struct {
	// Role is "publish" or "consume".
	Role string
	// Previous is empty when the connection is first made.
	Previous, State State
	// Err says why the connection was lost or blocked.
	Err error
}

// Join returns hooks that call each of the given ones in turn. None of its
// fields is nil.
func Join(all ...Hooks) Hooks {
	return Hooks{
		Scheduled:    join(all, func(h Hooks) func(Scheduled) { return h.Scheduled }),
		Delivered:    join(all, func(h Hooks) func(Delivered) { return h.Delivered }),
		Retried:      join(all, func(h Hooks) func(Retried) { return h.Retried }),
		DeadLettered: join(all, func(h Hooks) func(DeadLettered) { return h.DeadLettered }),
		Connection:   join(all, func(h Hooks) func(Connection) { return h.Connection }),
		Keyed:        join(all, func(h Hooks) func(Keyed) { return h.Keyed }),
		Dispatcher:   join(all, func(h Hooks) func(Dispatcher) { return h.Dispatcher }),
		Error:        join(all, func(h Hooks) func(Error) { return h.Error }),
	}
}

func join[E any](all []Hooks, field func(Hooks) func(E)) func(E) {
	var hooks []func(E)
	for _, h := range all {
		if hook := field(h); hook != nil {
			hooks = append(hooks, hook)
		}
	}
	return func(e E) {
		for _, hook := range hooks {
			hook(e)
		}
	}
}
