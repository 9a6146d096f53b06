package consume

import (
	"context"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// Source is a queue: a broker's, or one in the test kit's memory.
type Source interface {
	// Open declares the queue, and returns a channel to it. While that is open, report
	// is told when something that was deleted cannot be declared again.
	Open(ctx context.Context, report func(error)) (Channel, error)
}

// Channel is a way to one queue, with at most one consumer at a time. Delivery
// tags rise. What is unsettled when it is lost or closed goes back to the queue.
type Channel interface {
	amqp091.Acknowledger
	// Traits never change.
	Traits() Traits
	// Context ends, with the reason as its cause, once the broker has taken the messages back.
	Context() context.Context
	// Consume starts a consumer. offset is where a stream goes on, or nil.
	Consume(ctx context.Context, prefetch int, offset wire.Field) (<-chan amqp091.Delivery, error)
	// Cancel returns at once. The deliveries end after those that are on their way.
	Cancel()
	// GiveBack returns messages to the queue through no fault of their own, in this order.
	GiveBack(ctx context.Context, tags []uint64)
	// DeclareWayBack makes sure of the binding by which a copy returns to the queue.
	DeclareWayBack(ctx context.Context) error
	// Close ends the channel. The unsettled deliveries in first stay in front of
	// messages that came back earlier, at the cost of a return for each of those.
	Close(first []uint64)
}

// Traits is what is known of a queue on its broker.
type Traits struct {
	Type  QueueType
	Kind  ConsumerKind
	Limit Limit
	// CancelsOnTimeout is true where a consumer timeout cancels the consumer.
	// Elsewhere it closes the channel, and a cancel means that the queue was deleted.
	CancelsOnTimeout bool
	// Frame is how many bytes a message's headers may take.
	Frame int
}

// QueueType is the broker's type of a queue. The types differ in how they count the prefetch of a
// consumer that replaces another on the same channel.
type QueueType uint8

const (
	// UnknownType is where the Config leaves the type to the vhost.
	UnknownType QueueType = iota
	// Classic adds a new consumer's prefetch to what the last one left unsettled.
	Classic
	// Quorum counts what the last one left towards the prefetch. It also counts
	// each message's returns, and takes back what is on its way at a cancel.
	Quorum
)

// ConsumerKind says how freely a queue's consumer may be replaced. A prefetch
// cannot change, so a window of another size takes a new consumer.
type ConsumerKind uint8

const (
	// Elastic consumers are cancelled and started again at any time.
	Elastic ConsumerKind = iota
	// Sticky consumers lose something in that, such as their place as the single
	// active one. They are replaced only when they must be, by a new session.
	Sticky
	// Fixed consumers are sticky, and keep their window however slow their handlers are. Without
	// them their queue would be deleted, or would let another exclusive consumer in.
	Fixed
	// Stream consumers are sticky, and their queue takes nothing back.
	Stream
)
