package topology

import (
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// RejectsWhenFull tells whether a Config bounds its queues by refusing new messages.
func RejectsWhenFull(queue amqp.QueueConfig) bool {
	bounded := queue.Arguments[plan.ArgMaxLength] != nil || queue.Arguments[plan.ArgMaxLengthBytes] != nil
	return bounded && wire.Text(queue.Arguments[plan.ArgOverflow]) == "reject-publish"
}

// InboxDestinations lists a destination of each inbox whose messages can reach the
// queue: that of its exchange, and that of its retries if they can need one.
func (q Queue) InboxDestinations() []plan.Destination {
	published := plan.Destination{Mode: plan.Hold, Exchange: q.Exchange, Key: q.bindingKey()}
	if q.Exchange == "" {
		published.Key = q.Name
	}
	back := q.Back()
	if back.Mode == plan.ToQueueWithKey || back.Mode == plan.ToQueue && RejectsWhenFull(q.Config.Queue) {
		return []plan.Destination{published, back}
	}
	return []plan.Destination{published}
}
