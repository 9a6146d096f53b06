package topology

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/plan"
)

// Description is what shapes a topology besides the Config.
type Description struct {
	Prefix  plan.Prefix
	Layout  plan.Layout
	Discard bool
	// Urgent includes the rungs and lanes of high-priority messages.
	Urgent bool
	// InQueue says that delays may wait in the user's own queues.
	InQueue bool
}

// Describe lists every object that the topics can need. It covers publishing
// and subscribing, as far as the Config is valid for each.
func Describe(config amqp.Config, topics []string, d Description) ([]plan.Object, error) {
	config = WithDefaults(config)
	notPublisher := config.ValidatePublisherWithConnection()
	notSubscriber := config.ValidateSubscriberWithConnection()
	if notPublisher != nil && notSubscriber != nil {
		return nil, errors.Join(notPublisher, notSubscriber)
	}
	var (
		objects      []plan.Object
		destinations []plan.Destination
		inboxes      []plan.Inbox
	)
	for _, topic := range topics {
		if notPublisher == nil {
			to, err := DestinationOf(config, topic, d.Discard)
			if err != nil {
				return nil, err
			}
			destinations = append(destinations, to)
			inboxes = append(inboxes, d.Prefix.InboxOf(to))
			if to.Exchange != "" {
				objects = append(objects, Exchange(config, to.Exchange))
			}
		}
		if notSubscriber == nil {
			q, err := QueueOf(config, topic)
			if err != nil {
				return nil, err
			}
			if q.Config.Queue.Exclusive {
				return nil, fmt.Errorf("queue %s is exclusive, so only its own connection can declare it", plan.Quote(q.Name))
			}
			back := q.Back()
			if back.Mode == plan.ToQueueWithKey && notPublisher == nil {
				back.KeptKey = config.Publish.GenerateRoutingKey(topic)
			}
			destinations = append(destinations, back)
			for _, to := range q.Dispatched() {
				inboxes = append(inboxes, d.Prefix.InboxOf(to))
			}
			objects = append(append(objects, q.Objects()...), plan.DeadObjects(q.Name, q.Temporary())...)
		}
	}
	objects = append(objects, d.Prefix.AnswerObjects()...)
	objects = append(objects, plan.DeadObjects(d.Prefix.Inboxes(), false)...)
	for _, inbox := range inboxes {
		objects = append(objects, inbox.Objects()...)
		objects = append(objects, inbox.CopyObjects()...)
		destinations = append(destinations, inbox.Destination())
	}
	return plan.Unique(append(objects, d.Layout.Objects(destinations, d.Urgent)...)), nil
}
