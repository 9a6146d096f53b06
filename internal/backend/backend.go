// Package backend is the seam between what millpond sends and where it waits:
// "make this message wait, then send it there". Package sender implements it on
// RabbitMQ, and the test kit in memory.
//
// A backend never delivers a message before its wait is over. It may add headers
// to a message, and it fills in the results. It changes nothing else.
package backend

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Backend keeps messages until they are due. It is safe for concurrent use.
type Backend interface {
	// Round returns how long a message that asks for wait will really wait. If it
	// cannot hold one for so long, it fails with plan.ErrDelayTooLong.
	Round(wait time.Duration) (time.Duration, error)
	// Send returns nil once every message is stored. It stores none if it can
	// tell that one is invalid. After any other error each may or may not be.
	Send(ctx context.Context, messages []Message) error
	// StoreDeadLetters adds sealed letters to the dead letters of a queue.
	StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error
}

// Handling says whether a message waits, and what happens if no queue takes it. Whoever
// makes the message decides that, and no backend changes it.
type Handling uint8

const (
	// Direct goes straight to its destination, and is dropped if no queue takes it.
	// If its queue is one that the publisher declares, it fails the call instead.
	Direct Handling = iota
	// Mandatory goes straight there, and fails the call if no queue takes it.
	Mandatory
	// DirectOrHeld goes straight there, so it keeps its place among the others. If no
	// queue takes it, it is treated as Delayed. A message whose delay has run out is one.
	DirectOrHeld
	// Delayed waits, even for a time of zero, and is then held until a queue takes
	// it, as far as the mode of its destination says so.
	Delayed
)

// Message is a sealed message, with where and when it is to be delivered.
type Message struct {
	amqp091.Publishing
	To       plan.Destination
	Handling Handling
	// Wait is how long a Delayed message waits.
	Wait time.Duration
	// OnRungs keeps the message from waiting natively, where nobody could take it out again.
	OnRungs bool

	// Hops is a result of Send: how many of the backend's queues the message passes.
	Hops int
	// Stored is a result of a Send that fails: this message is safe all the same.
	Stored bool
}

// Copy is an opened delivery that waits again, and then goes where its record says.
func Copy(d amqp091.Delivery, r wire.Record, wait time.Duration) Message {
	return Message{Publishing: wire.Copy(d, r), To: r.Destination(), Handling: Delayed, Wait: wait}
}
