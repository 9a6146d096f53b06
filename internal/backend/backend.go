// Package backend is the seam between what millpond sends and where it waits:
// "make this message wait, then send it there". The ladder, the plugin and the
// test kit's memory stand behind it.
package backend

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Backend keeps messages until they are due. It is safe for concurrent use.
type Backend interface {
	// Limit is the longest wait that it can hold.
	Limit() time.Duration
	// Round returns how long a message that asks for wait will really wait. Above
	// the limit it fails with plan.ErrDelayTooLong.
	Round(wait time.Duration) (time.Duration, error)
	// Send returns nil once every message is stored. It stores none if it can
	// tell that one is invalid. After any other error each may or may not be.
	Send(ctx context.Context, batch Batch) error
	// StoreDeadLetters adds sealed letters to the dead letters of a queue.
	StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error
}

// Batch is the messages of one call.
type Batch struct {
	Messages []Message
	// Transactional stores all of the messages or none.
	Transactional bool
	// Checked says that the messages are known to fit a frame.
	Checked bool
	// Declare provides what is not the backend's, such as the user's exchange.
	// again is true after the broker said that something is missing. It may be nil.
	Declare func(ctx context.Context, again bool) error
	// DeclareQueue is called when no queue takes a message that is not delayed, which is
	// then sent again or fails the call. If it is nil, such a message is dropped.
	DeclareQueue func(ctx context.Context) error
	// ExchangeType is that of the user's exchange, where it is known.
	ExchangeType string
	// Refusable says that the caller still has the messages, so that an error is
	// better than a wait that is not safe.
	Refusable bool
}

// Message is a sealed message and its way.
type Message struct {
	amqp091.Publishing
	To plan.Destination
	// Delayed messages wait, and are then held until a queue takes them, as
	// To.Mode says. That holds for a Wait of zero too. Others go straight to To.
	Delayed bool
	Wait    time.Duration
	// Overdue marks a message whose delay has run out. It is not Delayed, so it keeps
	// its place among the others, but if no queue takes it, it is held as if it were.
	Overdue bool
	// Mandatory fails the call if no queue takes a message that is not delayed.
	Mandatory bool
	// Keyed is set on a message that has a rule. It is then a request to the
	// dispatcher of To, and holds all of the message itself.
	Keyed *keyed.Item
	// OnStored is called if Send fails because a queue rejected other messages,
	// though it took this one. It may be nil.
	OnStored func()
	// Hops is filled in by Send: how many of the backend's queues the message passes.
	Hops int
}

// Copy is an opened delivery that waits again, and then goes where its record says.
func Copy(d amqp091.Delivery, r wire.Record, wait time.Duration) Message {
	return Message{Publishing: wire.Copy(d, r), To: r.Destination(), Delayed: true, Wait: wait}
}
