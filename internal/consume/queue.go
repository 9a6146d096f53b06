package consume

import (
	"cmp"
	"context"
	"math"

	"github.com/google/uuid"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// brokerLimit is the returns that RabbitMQ 4 allows where nothing else is said.
const brokerLimit = 20

// Queue is the Source on a broker. It lasts as long as its subscription.
type Queue struct {
	topology.Queue
	Declarer *topology.Declarer
	// UnknownLimit says that the broker has a delivery limit or a dead-letter
	// exchange for it that the Config does not show.
	UnknownLimit bool

	// tag is set by the first Open. It stays the same, since a quorum queue then counts
	// what an earlier consumer left unsettled towards the prefetch of the next.
	tag string
	// streamStart is where the first consumer of a stream started, or nil before that.
	streamStart wire.Field
}

func (q *Queue) isStream() bool {
	return q.Config.Queue.Arguments[plan.ArgQueueType] == "stream" || q.Config.Consume.Arguments[streamOffset] != nil
}

// Open implements Source. Only the first call fails if the broker is away. Later ones wait for it.
func (q *Queue) Open(ctx context.Context, report func(error)) (Channel, error) {
	connect := q.Declarer.Conn.Await
	if q.tag == "" {
		q.tag = cmp.Or(q.Config.Consume.Consumer, "millpond-"+uuid.NewString())
		connect = q.Declarer.Conn.Link
	}
	link, err := connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := q.Declarer.Queue(ctx, link, q.Queue); err != nil {
		return nil, err
	}
	return openChannel(ctx, q, link, report)
}

func (q *Queue) queueType() QueueType {
	switch name := q.Config.Queue.Arguments[plan.ArgQueueType]; {
	case name == "quorum":
		return Quorum
	case name == "classic", q.Temporary():
		return Classic
	}
	return UnknownType
}

func (q *Queue) consumerKind(link *transport.Link) ConsumerKind {
	config := q.Config
	ttl, hasTTL := wire.Integer(config.Queue.Arguments[plan.ArgMessageTTL])
	expiry, expires := wire.Integer(config.Queue.Arguments[plan.ArgExpires])
	switch {
	case q.isStream():
		return Stream
	case config.Queue.AutoDelete, config.Consume.Exclusive && q.queueType() != Quorum: // A quorum queue ignores that flag.
		return Fixed
	case config.Queue.Arguments["x-single-active-consumer"] == true,
		// These lose messages in a moment with no consumer.
		hasTTL && wire.Milliseconds(ttl) < longestWait, expires && wire.Milliseconds(expiry) < 3*redeclareEvery,
		// A channel's second consumer closes the connection in some releases of 3.10 and 3.11 (rabbitmq-server#5927).
		q.queueType() == Quorum && !link.AtLeast(3, 12):
		return Sticky
	}
	return Elastic
}

// limit works out the table of delivery limits in docs/subscribing.md.
func (q *Queue) limit(link *transport.Link) Limit {
	arguments := q.Config.Queue.Arguments
	own, set := wire.Integer(arguments[plan.ArgDeliveryLimit])
	if q.UnknownLimit || plan.IsDead(q.Name) || own < 0 {
		return Limit{Returns: NoLimit, Then: LeftToBroker}
	}
	limit := Limit{Returns: brokerLimit, EndlessNacks: !set && !link.AtLeast(4, 0)}
	switch _, ownExchange := arguments[plan.ArgDeadLetterExchange]; {
	case ownExchange:
		limit.Then = ToOwnExchange
	case q.DeadLetters():
		limit.Then = ToDeadLetters
	default:
		limit.Returns-- // That leaves a delivery to spare for saving the message.
	}
	if set {
		limit.Returns = int(min(own, math.MaxInt32))
	}
	return limit
}
