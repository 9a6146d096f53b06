package setup

import (
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
)

// Layout describes the ladder, or the plugin in front of its lanes.
func (s Settings) Layout() plan.Layout {
	planner := plan.NewPlanner(s.Plan)
	if s.Plugin {
		return plugin.NewLayout(planner)
	}
	return planner
}

// Objects lists every object that the topics can need. It covers publishing
// and subscribing, as far as the Config is valid for each.
func (s Settings) Objects(config amqp.Config, topics []string) ([]plan.Object, error) {
	prefix := s.Plan.Prefix
	config = topology.WithDefaults(config)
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
			to, err := topology.DestinationOf(config, topic, s.Discard)
			if err != nil {
				return nil, err
			}
			destinations = append(destinations, to)
			inboxes = append(inboxes, prefix.InboxOf(to))
			if to.Exchange != "" {
				objects = append(objects, topology.Exchange(config, to.Exchange))
			}
		}
		if notSubscriber == nil {
			q, err := topology.QueueOf(config, topic)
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
			for _, to := range q.InboxDestinations() {
				inboxes = append(inboxes, prefix.InboxOf(to))
			}
			objects = append(append(objects, q.Objects()...), plan.DeadObjects(q.Name, q.Temporary())...)
		}
	}
	objects = append(objects, prefix.AnswerObjects()...)
	objects = append(objects, plan.DeadObjects(prefix.Inboxes(), false)...)
	for _, inbox := range inboxes {
		objects = append(objects, inbox.Objects()...)
		objects = append(objects, inbox.CopyObjects()...)
		destinations = append(destinations, inbox.Destination())
	}
	return plan.Unique(append(objects, s.Layout().Objects(destinations, s.HighPriority)...)), nil
}
