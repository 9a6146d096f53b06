package wording

import (
	"fmt"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// Finding is what is wrong, and what to do about it.
type Finding struct {
	Summary, Advice string
}

const (
	replace = "Programs cannot declare it. Once it is empty, delete it and run `millpond repair`."
	release = " The broker tries again every 180 s, or at once after `millpond repair --release`."
	restart = "Start the nodes that are down."
)

// Quoted names the first few of a broker's names, and counts the rest.
func Quoted(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = plan.Quote(name)
	}
	return Some(quoted)
}

// UnusedPrefix is a prefix under which the vhost has nothing.
func UnusedPrefix(prefix, vhost string, others []string) Finding {
	summary := fmt.Sprintf("vhost %s has nothing under the prefix %s", plan.Quote(vhost), plan.Quote(prefix))
	if len(others) == 0 {
		return Finding{summary, "That is so until a program first delays or retries a message. Otherwise check the URL's vhost and --prefix."}
	}
	return Finding{summary + ", but it has a ladder under " + Quoted(others), "Give --prefix what the programs pass to WithPrefix."}
}

// Missing is objects that something depends on.
func Missing(objects []string) Finding {
	return Finding{"missing: " + Some(objects), "Run `millpond repair`, with the same flags."}
}

// Difference is a setting that an object has, and the one that it needs.
func Difference(setting, has, needs string) string {
	return fmt.Sprintf("%s is %q, not %q", setting, has, needs)
}

// Mismatch is an object with other settings than programs declare.
func Mismatch(object string, differences []string, ours bool) Finding {
	summary := object + " has other settings: " + strings.Join(differences, "; ")
	if ours {
		return Finding{summary, replace}
	}
	return Finding{summary, "Describe the program as it is configured, or make its Config match the broker."}
}

// ForeignLane is a lane that no program would declare.
func ForeignLane(name string) Finding {
	return Finding{"lane " + plan.Quote(name) + " has settings that do not belong to its name", replace}
}

// LowDeliveryLimit is dead letters that reading wears out.
func LowDeliveryLimit(queues []string) Finding {
	return Finding{
		"letters are dropped once they have been listed a few times, at the delivery limit of " + Quoted(queues),
		"Move them out with `millpond dead purge --backup`, delete the queue, and bring them back with `millpond dead import`.",
	}
}

// Parked is messages whose next hop was missing.
func Parked(n int) Finding {
	return Finding{
		Counted(n, "message") + " parked for want of a rung, lane or binding",
		"Run `millpond repair`, which schedules them for their original due time.",
	}
}

// Unaddressed is parked messages that could not be mended.
func Unaddressed(n int, parked string) Finding {
	return Finding{
		Counted(n, "parked message") + " named no destination",
		"Something other than millpond publishes to the ladder. See `millpond dead list " + parked + "`.",
	}
}

func heldFor(n int, destination string) string {
	return Counted(n, "message") + " held for " + destination
}

// DestinationGone is messages held for a queue or exchange that does not exist.
func DestinationGone(n int, destination string) Finding {
	return Finding{
		heldFor(n, destination) + ", which does not exist",
		"Declare it, or discard them with `millpond topology remove --prune --force`." + release,
	}
}

// DestinationUnbound is messages held for an exchange that routes them nowhere.
func DestinationUnbound(n int, destination string) Finding {
	return Finding{heldFor(n, destination) + ", to which no queue is bound", "Start its subscriber, or bind a queue." + release}
}

// HeldInLane is messages held for no reason that can be seen.
func HeldInLane(n int, destination string) Finding {
	return Finding{heldFor(n, destination), "If this lasts, a queue there is full or on a node that is down. The broker tries again every 180 s."}
}

// HeldInRung is messages that have not moved on from a rung.
func HeldInRung(n int, rung string) Finding {
	return Finding{
		Counted(n, "message") + " held in rung " + rung,
		"If this lasts, the level below is missing, or the next queue is full or unavailable. The broker tries again every 180 s.",
	}
}

func heldInQueue(n int, queue, exchange string) string {
	return Counted(n, "dead letter") + " held in queue " + plan.Quote(queue) + " for " + plan.Quote(exchange)
}

// DeadLettersGone is dead letters that a queue cannot be rid of.
func DeadLettersGone(n int, queue, exchange string) Finding {
	return Finding{
		heldInQueue(n, queue, exchange) + ", which is missing or leads to no queue",
		"Run `millpond repair`, or restore the exchange and its queue if they are your own. " +
			"The broker tries again every 180 s, or when the queue's policy changes.",
	}
}

// HeldInQueue is dead letters that have not left a queue yet.
func HeldInQueue(n int, queue, exchange string) Finding {
	return Finding{heldInQueue(n, queue, exchange), "If this lasts, the queue there is full or on a node that is down."}
}

// Backlog is messages in queues that nobody consumes.
func Backlog(n int, queues []string) Finding {
	return Finding{Counted(n, "message") + " with no consumer, in " + Quoted(queues), "Start the subscriber, or delete a queue that is retired."}
}

const startDispatcher = "Run a publisher or subscriber of the topic that is not WithoutDispatching, or `millpond serve`."

// NoDispatcher is an inbox that nobody reads, with n requests and due messages in it.
func NoDispatcher(destination string, n int) Finding {
	summary := destination + " has no dispatcher, so its keyed messages are late once they are due"
	if n > 0 {
		summary += "; its inbox holds " + Counted(n, "unread message")
	}
	return Finding{summary, startDispatcher}
}

// SilentDispatcher is an inbox whose dispatcher did not answer.
func SilentDispatcher(destination, inbox string) Finding {
	return Finding{
		"the dispatcher of " + destination + " does not answer",
		"Look at the log of the program that is the active consumer of " + plan.Quote(inbox) + ". If it is stuck, stop it, and another takes over.",
	}
}

// Overdue is keys whose messages have not come back to their dispatcher.
func Overdue(n int, destination string) Finding {
	return Finding{
		Counted(n, "key") + " overdue for " + destination,
		"Their messages may be held or parked on the ladder. " +
			"If a rung was purged or deleted they are lost: see `millpond scheduled list`, and cancel or publish them again.",
	}
}

// Unreadable is messages that dispatchers have set aside.
func Unreadable(n int, inboxes string) Finding {
	return Finding{
		"dispatchers could not read " + Counted(n, "message"),
		"Something other than millpond publishes to an inbox. See `millpond dead list " + inboxes + "`.",
	}
}

// Alarm is a node that is short of memory or disk.
func Alarm(node, resource string) Finding {
	return Finding{
		fmt.Sprintf("node %s has a %s alarm, which blocks publishers and retries", node, resource),
		"Free that resource, or raise its limit. Waiting messages are safe.",
	}
}

// NoMajority is queues that are down.
func NoMajority(queues []string) Finding {
	return Finding{"unavailable, with no majority of replicas online: " + Quoted(queues), restart}
}

// ReplicaOffline is queues that work with fewer replicas than they have.
func ReplicaOffline(queues []string) Finding {
	return Finding{"a replica is offline: " + Quoted(queues), restart}
}

// FewNodes is a broker that cannot have enough replicas.
func FewNodes(nodes int) Finding {
	return Finding{
		"the broker has " + Counted(nodes, "node") + ", so losing one stops delayed messages, and losing its disk may lose them",
		"Use a cluster of three nodes in production.",
	}
}

// FewReplicas is queues with fewer replicas than the cluster allows.
func FewReplicas(wanted int, queues []string) Finding {
	return Finding{
		fmt.Sprintf("fewer than %d replicas: %s", wanted, Quoted(queues)),
		"Run `rabbitmq-queues grow NODE all` for each node that lacks them.",
	}
}
