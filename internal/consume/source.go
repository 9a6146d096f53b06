// Package consume runs subscriptions: it takes deliveries from a queue, hands
// them out as Watermill messages, and settles them.
//
// It keeps to one rule. A message becomes a dead letter only for what it did
// itself, and work that succeeded is not run again unless something really failed.
package consume

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// Config describes a subscription.
type Config struct {
	Topic string
	// Back is the queue, as the destination of its own retries.
	Back    plan.Destination
	Source  Source
	Backend backend.Backend

	Concurrency int
	// Prefetch is the ceiling of the window. Zero means that the user set none.
	Prefetch        int
	Kind            Kind
	NoRequeueOnNack bool
	Unmarshal       wire.Unmarshal

	// Broker tells which publishers are on the same broker: see [AwaitHandlers].
	Broker string
	// Hooks has no nil field.
	Hooks  observe.Hooks
	Logger watermill.LoggerAdapter
}

// Kind is what a subscription may do to its consumer. A prefetch cannot change,
// so a window of another size takes a new consumer.
type Kind uint8

const (
	// Elastic consumers are cancelled and started again at any time.
	Elastic Kind = iota
	// Sticky consumers lose something in that, such as their place as the single
	// active one. They start again only when they must, with nothing in hand.
	Sticky
	// Fixed consumers would take their queue with them.
	Fixed
	// Stream consumers are sticky, and their queue takes nothing back.
	Stream
)

// Source is a queue: a broker's, or one in the test kit's memory.
type Source interface {
	// Open declares the queue, and returns a channel to it. again is true after
	// an earlier channel has ended. Open then waits for the broker to be there.
	Open(ctx context.Context, again bool) (Channel, error)
}

// Channel is a way to one queue, with at most one consumer at a time. Delivery
// tags rise. What is unsettled when it is lost or closed goes back to the queue.
type Channel interface {
	amqp091.Acknowledger
	// Consume starts a consumer. offset is where a stream goes on, or nil.
	Consume(ctx context.Context, prefetch int, offset wire.Field) (<-chan amqp091.Delivery, error)
	// Cancel returns at once. The deliveries end after those that are on their way.
	Cancel()
	// Release puts messages back through no fault of their own, in this order.
	Release(ctx context.Context, tags []uint64)
	// Loss says why the broker took the messages back, or returns nil.
	Loss() *Loss
	// Lost is closed once Loss has something to say.
	Lost() <-chan struct{}
	// Traits never change.
	Traits() Traits
	// ProvideWayBack makes sure that a copy can return to the queue.
	ProvideWayBack(ctx context.Context) error
	// Close ends the channel. The unsettled deliveries in first stay in front of
	// messages that came back earlier, at the cost of a return for each of those.
	Close(first []uint64)
}

// Traits is what is known of a queue on its broker.
type Traits struct {
	Limit Limit
	// Quorum and Classic are both false where the Config leaves the type to the vhost.
	Quorum, Classic bool
	// OneConsumer is true where a channel must not start its consumer a second time.
	OneConsumer bool
	// Frame is how many bytes a message's headers may take.
	Frame int
}

// Loss is the broker taking a channel's messages back.
type Loss struct {
	Err error
	// TimedOut is true if a message was unacked for too long.
	TimedOut bool
	// Timeout is how long that is, or zero if the broker did not say.
	Timeout time.Duration
	// Cancelled is true if the broker ended the consumer, as it does when the queue is deleted.
	Cancelled bool
}
