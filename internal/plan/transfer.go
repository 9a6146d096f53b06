package plan

import "github.com/rabbitmq/amqp091-go"

// ArgStandIn marks a queue or exchange that has a user's name, but that a transfer
// made for a moment to catch the messages that were held for it.
const ArgStandIn = "x-millpond-stand-in"

// TransferLock names the exclusive queue that keeps two transfers off one source.
func (p Prefix) TransferLock() string { return p.Root() + "transfer.lock" }

// Caught names the queue in which a transfer collects held messages.
func (p Prefix) Caught() string { return p.Root() + "transfer.caught" }

// CaughtQueue is the queue that Caught names. It is classic, since only such a one
// can be deleted on the condition that it is empty.
func (p Prefix) CaughtQueue() Object {
	return Object{Kind: Queue, Name: p.Caught(), Arguments: amqp091.Table{ArgQueueType: "classic"}}
}

// StandIn is a queue or exchange that takes the place of a missing one.
func StandIn(kind Kind, name string) Object {
	o := Object{Kind: kind, Name: name, Arguments: amqp091.Table{ArgStandIn: true}}
	if kind == Queue {
		o.Arguments[ArgQueueType] = "classic"
	} else {
		o.Type = "fanout"
	}
	return o
}
