package millpond

import (
	"strings"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
)

const (
	presetPrefetch      = 256
	presetDeliveryLimit = 100
)

// NewQueueConfig is a work queue: each topic is one queue of the same name,
// and each message goes to one of its subscribers.
//
// All presets declare quorum queues with a prefetch of 256. A message that is
// returned more than 100 times goes to the queue's dead letters.
func NewQueueConfig(url string) amqp.Config {
	return preset(amqp.NewDurableQueueConfig(url))
}

// NewPubSubConfig sends each message to every group. Each topic is a fanout
// exchange, and a group's subscribers share the queue "<topic>_<group>".
func NewPubSubConfig(url, group string) amqp.Config {
	return preset(amqp.NewDurablePubSubConfig(url, amqp.GenerateQueueNameTopicNameWithSuffix(group)))
}

// NewTopicConfig publishes to one topic exchange, with the topic as routing
// key. A subscription's topic may hold the wildcards "*" and "#". A group's
// subscribers share the queue "<exchange>_<topic>_<group>".
func NewTopicConfig(url, exchange, group string) amqp.Config {
	before := exchange + "_"
	after := "_" + group
	config := amqp.NewDurablePubSubConfig(url, func(topic string) string { return before + topic + after })
	config.Exchange.Type = "topic"
	config.Exchange.GenerateName = func(string) string { return exchange }
	config.Publish.GenerateRoutingKey = func(topic string) string { return topic }
	// watermill-amqp v2 passes the queue's name here, not the topic.
	config.QueueBind.GenerateRoutingKey = func(queue string) string {
		return strings.TrimSuffix(strings.TrimPrefix(queue, before), after)
	}
	return preset(config)
}

func preset(config amqp.Config) amqp.Config {
	config.Marshaler = Marshaler{}
	config.Publish.ConfirmDelivery = true
	config.Consume.Qos.PrefetchCount = presetPrefetch
	config.Queue.Arguments = plan.AtLeastOnce(amqp091.Table{
		plan.ArgQueueType: "quorum", plan.ArgDeliveryLimit: int64(presetDeliveryLimit),
	})
	config.TopologyBuilder = topology.DeadLetterBuilder{TopologyBuilder: config.TopologyBuilder}
	return config
}
