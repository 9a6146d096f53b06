package faults

import (
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/plan"
)

// ladder is a prefix, with the kind of Config that is used under it.
type ladder string

const (
	// mainLadder carries the steady traffic.
	mainLadder ladder = "main"
	// quietLadder is empty between faults. Deleting a queue destroys what is in
	// it, whatever the client, so queues are deleted here.
	quietLadder ladder = "quiet"

	// userPrefix starts the name of every queue that is the user's own.
	userPrefix = "user."
	mainTopic  = userPrefix + "main"
	quietTopic = userPrefix + "quiet"
	quietGroup = "group"
)

func ladderOf(topic string) ladder {
	if topic == quietTopic {
		return quietLadder
	}
	return mainLadder
}

func (l ladder) config(url string) amqp.Config {
	if l == quietLadder {
		return millpond.NewPubSubConfig(url, quietGroup)
	}
	return millpond.NewQueueConfig(url)
}

func queueOf(topic string) string { return ladderOf(topic).config("").Queue.GenerateName(topic) }

// root starts the name of every rung, level and lane.
func (l ladder) root() string { return plan.Prefix(l).Root() }
