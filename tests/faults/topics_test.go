package faults

import (
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/plan"
)

const (
	// mainLadder carries the steady traffic.
	mainLadder plan.Prefix = "main"
	// quietLadder is empty between faults. Deleting a queue destroys what is in
	// it, whatever the client, so queues are deleted here.
	quietLadder plan.Prefix = "quiet"
	// storedLadder has messages that still wait when a run ends.
	storedLadder plan.Prefix = "stored"

	// userPrefix starts the name of every queue that is the user's own.
	userPrefix = "user."
)

var (
	mainTopic  = topic{userPrefix + "main", client{Ladder: mainLadder}}
	quietTopic = topic{userPrefix + "quiet", client{Ladder: quietLadder, Fanout: true}}
)

// topic is a name, and the kind of client that programs use for it.
type topic struct {
	Name string
	client
}

// client is the settings of a Publisher or a Subscriber.
type client struct {
	Ladder plan.Prefix
	// Fanout selects the pub/sub preset, not the work queue.
	Fanout bool
	// Exchange, if set, selects the topic preset. Its topics share one inbox.
	Exchange string
	// DeliveryLimit replaces the preset's, unless it is 0.
	DeliveryLimit int64
	// Concurrency is 32 if it is 0.
	Concurrency int
}

func (c client) config(url string) amqp.Config {
	config := millpond.NewQueueConfig(url)
	if c.Fanout {
		config = millpond.NewPubSubConfig(url, "group")
	}
	if c.Exchange != "" {
		config = millpond.NewTopicConfig(url, c.Exchange, "group")
	}
	if c.DeliveryLimit > 0 {
		config.Queue.Arguments[plan.ArgDeliveryLimit] = c.DeliveryLimit
	}
	return config
}

func (t topic) queue() string { return t.config("").Queue.GenerateName(t.Name) }

// newTopic returns a topic that has not been used.
func (r *rig) newTopic(stem string, c client) topic { return topic{r.name(userPrefix + stem), c} }

// newLadder returns a prefix under which nothing has been declared.
func (r *rig) newLadder() plan.Prefix { return plan.Prefix(r.name("ladder")) }
