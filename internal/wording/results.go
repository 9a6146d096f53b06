package wording

import "github.com/millpond-go/millpond/internal/plan"

// Part is something that could not be seen.
type Part string

// What each call misses without the management API.
const (
	StatusWithoutAPI Part = "lanes, held messages, keys, and the dead letters of queues that were not named"
	DoctorWithoutAPI Part = "lanes, bindings, held messages, backlogs, keys, policies, alarms and replicas"
	RepairWithoutAPI Part = "lanes, and which bindings were missing"
	RemoveWithoutAPI Part = "lanes, inboxes and the shield policy, which stay"
)

// What may be missed with it.
const (
	HeldMessages   Part = "held messages"
	Alarms         Part = "alarms"
	ClusterSize    Part = "the size of the cluster, which takes the monitoring tag"
	FuturePolicies Part = "policies on queues that are new or not declared yet"
)

// InPlugin is the messages that nothing can count.
const InPlugin = "messages that wait in the delayed-message plugin: they are in no queue"

// KeysOf is the keys of a destination.
func KeysOf(destination string) Part { return Part("the keys of " + destination) }

// DeadLettersOf is the dead letters of one queue.
func DeadLettersOf(queue string) Part { return Part("all the dead letters of " + plan.Quote(queue)) }

// Destination says where a lane leads.
func Destination(to plan.Destination) string {
	switch {
	case to.Mode == plan.ToTemporary:
		return "retries of temporary queues"
	case to.IsQueue():
		return "retries of queue " + plan.Quote(to.Key)
	case to.Exchange == "":
		return "queue " + plan.Quote(to.Key)
	case to.Key == "":
		return "exchange " + plan.Quote(to.Exchange)
	}
	return "exchange " + plan.Quote(to.Exchange) + " with key " + plan.Quote(to.Key)
}

// Kept says why a queue was not deleted. With no messages, it is in use.
func Kept(messages int) string {
	if messages == 0 {
		return "a running program uses it"
	}
	return "it holds " + Counted(messages, "message")
}

// MessagesIn is the messages of some queues.
func MessagesIn(queues []string) Part { return Part("the messages in " + Quoted(queues)) }
