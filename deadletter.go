package millpond

import (
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// DeadLetterQueue names the queue that holds a queue's dead letters. To handle
// them, subscribe to that name with [NewQueueConfig]. The reason is under
// Watermill's poison-queue metadata keys.
func DeadLetterQueue(queue string) string { return plan.DeadName(queue) }

// DeadLetter is a message that was given up on, and why.
type DeadLetter struct {
	// Message is the decoded message, or nil if the Marshaler refuses it.
	Message *message.Message
	// Delivery is the message as AMQP has it, with its original exchange and
	// routing key, and none of millpond's headers.
	Delivery amqp091.Delivery

	// Cause is "failed", "undecodable", "expired", "delivery_limit", or the
	// broker's "rejected" or "maxlen".
	Cause string
	// Reason is the handler's error, cut to 2 KiB.
	Reason string
	// Topic, Handler and Subscriber are empty if the broker dead-lettered the message.
	Topic, Handler, Subscriber string
	// Attempts counts the tries that failed.
	Attempts int
	At       time.Time
}

// UUID is the message's UUID, or "" if it cannot be decoded.
func (l DeadLetter) UUID() string {
	if l.Message == nil {
		return ""
	}
	return l.Message.UUID
}

// DeadLetterFilter selects the dead letters that match all of its fields. The
// zero value selects every one.
type DeadLetterFilter struct {
	// UUIDs selects messages with any of these UUIDs.
	UUIDs []string
	// Reason selects those whose reason contains this text, in any case.
	Reason string
	// Cause selects those with exactly this cause.
	Cause string
	// OlderThan and NewerThan select by the time since they were dead-lettered.
	OlderThan, NewerThan time.Duration
	// Limit stops after this many. Default 0: no limit.
	Limit int
}

func (f DeadLetterFilter) matcher(now time.Time) func(DeadLetter) bool {
	uuids, reason := slices.Sorted(slices.Values(f.UUIDs)), strings.ToLower(f.Reason)
	return func(l DeadLetter) bool {
		_, listed := slices.BinarySearch(uuids, l.UUID())
		age, dated := now.Sub(l.At), !l.At.IsZero()
		return (len(uuids) == 0 || listed) &&
			(reason == "" || strings.Contains(strings.ToLower(l.Reason), reason)) &&
			(f.Cause == "" || f.Cause == l.Cause) &&
			(f.OlderThan == 0 || dated && age > f.OlderThan) &&
			(f.NewerThan == 0 || dated && age < f.NewerThan)
	}
}
