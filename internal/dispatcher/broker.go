package dispatcher

import (
	"context"
	"errors"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
)

// The errors by which a Broker steers a term. Any other error ends it.
var (
	// ErrTooLarge is a message above the broker's limit.
	ErrTooLarge = errors.New("it is larger than the broker's max_message_size")
	// ErrRefused is something that this client may not do, or that is missing and that it may not make.
	ErrRefused = errors.New("the broker refuses it")
)

// Broker is what a term needs of the broker. It is safe for concurrent use. When
// either consumer is lost, its owner ends the term's context.
type Broker interface {
	// Inbox and Index are the term's consumers of those two queues.
	Inbox() Consumer
	Index() Consumer
	// Append adds messages to the index or to the queue of copies, in their order.
	Append(ctx context.Context, queue string, bodies [][]byte) error
	// Send stores carriers.
	Send(ctx context.Context, carriers []backend.Message) error
	StoreDeadLetter(ctx context.Context, letter amqp091.Publishing) error
	// Offer publishes rounds to their destinations, and calls settle for each as soon as
	// it has the outcomes. It fails only if the connection is lost.
	Offer(ctx context.Context, rounds []*machine.Round, settle func(*machine.Round, []machine.Outcome)) error
	// Answer sends an answer ahead of any later ack. It waits for no confirm: the caller may have gone.
	Answer(answer keyed.Answer) error
	// Ready counts the messages that a queue has for consumers. One that is missing has none.
	Ready(ctx context.Context, queue string) (int, error)

	// CountCopies makes sure of the queue of copies, and counts its messages.
	CountCopies(ctx context.Context) (int, error)
	// ReadCopies passes on the first n messages of that queue, and leaves them there.
	ReadCopies(ctx context.Context, n int, read func(body []byte)) error
	// DropCopies removes the first n messages of that queue.
	DropCopies(ctx context.Context, n int) error
}

// Consumer has a queue's messages in their order.
type Consumer interface {
	// Deliveries may be closed once the consumer is lost.
	Deliveries() <-chan amqp091.Delivery
	// AckOldest acks the oldest unacked deliveries, and Ack any one.
	AckOldest(tags []uint64) error
	Ack(tag uint64) error
	// Reject has the broker dead-letter a delivery.
	Reject(tag uint64) error
}
