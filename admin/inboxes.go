package admin

import (
	"maps"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
)

// KeyCounts is how many keys are pending.
type KeyCounts struct {
	// Keys counts them all, and Schedules those that repeat.
	Keys      int `json:"keys"`
	Schedules int `json:"schedules"`
	// Overdue counts those that were due more than a minute ago, and are not held.
	Overdue int `json:"overdue"`
}

// InboxStatus is the keys of one exchange, or of one queue on the default exchange.
type InboxStatus struct {
	Queue string `json:"queue"`
	// Destination names that exchange or queue, for people.
	Destination string `json:"destination"`
	KeyCounts
	// Waiting and Held count the messages that its dispatcher looks after, with a key or without.
	Waiting int `json:"waiting"`
	Held    int `json:"held"`
	// Holds says for people which destinations do not take their messages, why, and what to do.
	Holds []string `json:"holds,omitempty"`
	// Outdated is true if the dispatcher is of an older release, which counts only keys.
	Outdated bool `json:"outdated,omitempty"`
	// Candidates is how many clients stand for election. With none, keyed messages are late.
	Candidates int `json:"candidates"`
	// Dispatcher names the process that was elected, or is empty.
	Dispatcher string `json:"dispatcher,omitempty"`
	// Unread counts the requests and due messages that no dispatcher has taken yet.
	Unread int `json:"unread"`
	// Err says why the keys could not be counted, or is nil.
	Err error `json:"-"`

	summary keyed.Summary
}

// addCounts takes in a dispatcher's answer.
func (in *InboxStatus) addCounts(counts keyed.Counts) {
	in.KeyCounts = KeyCounts{Keys: counts.Keys, Schedules: counts.Schedules, Overdue: counts.Overdue}
	if in.Candidates > 0 {
		in.Dispatcher = counts.Dispatcher
	}
	if counts.Summary == nil {
		in.Outdated = true
		return
	}
	in.summary = *counts.Summary
	for _, topic := range in.summary.Topics {
		in.Waiting += topic.Waiting
		in.Held += topic.Held
	}
	for _, hold := range in.summary.Holds {
		in.Holds = append(in.Holds, hold.String())
	}
}

// inbox is an inbox's queue, read back from the broker.
type inbox struct {
	queue *queueInfo
	plan.Inbox
	// owner is the exchange or queue whose keys it has, or zero if that cannot be told.
	owner plan.Destination
	// empty is true if it certainly has no keys, like one that came with an export and was never used.
	empty bool
}

// status is what can be told without the dispatcher.
func (in inbox) status() InboxStatus {
	return InboxStatus{
		Queue: in.Name(), Destination: describeInbox(in.Inbox, in.owner),
		Candidates: in.queue.Consumers, Unread: in.queue.MessagesReady + in.queue.Held,
	}
}

func describeInbox(in plan.Inbox, owner plan.Destination) string {
	if owner == (plan.Destination{}) {
		return "the exchange or queue behind " + plan.Quote(in.Name())
	}
	return wording.Destination(owner)
}

func (s *survey) inboxes() []inbox {
	isEmpty := func(q *queueInfo) bool {
		return q == nil || q.countErr == nil && q.Consumers+q.MessagesReady+q.Held == 0
	}
	var inboxes []inbox
	for _, q := range s.queuesWhere(s.owns) {
		if name, isInbox := s.prefix.ParseInbox(q.Name); isInbox {
			inboxes = append(inboxes, inbox{queue: q, Inbox: name, owner: s.ownerOf(name), empty: isEmpty(q) && isEmpty(s.queues[name.Index()])})
		}
	}
	return inboxes
}

// ownerOf finds the exchange or queue whose name was hashed into an inbox's. It
// tries every name on the vhost, and the readable part of the inbox's own.
func (s *survey) ownerOf(in plan.Inbox) plan.Destination {
	names := []string{in.Label[:max(strings.LastIndexByte(in.Label, '.'), 0)]}
	if s.owners == nil {
		s.owners = map[plan.Inbox]plan.Destination{}
		names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(s.exchanges)), maps.Keys(s.queues))
	}
	for _, name := range names {
		for _, to := range []plan.Destination{{Mode: plan.Hold, Exchange: name}, {Mode: plan.Hold, Key: name}, plan.Back(name, false)} {
			s.owners[s.prefix.InboxOf(to)] = to
		}
	}
	return s.owners[in]
}

// indexOf returns the inbox whose index a queue is, if it is one.
func (s *survey) indexOf(queue string) (plan.Inbox, bool) {
	label, found := strings.CutPrefix(queue, plan.Inbox{Prefix: s.prefix}.Index())
	return plan.Inbox{Prefix: s.prefix, Label: label}, found
}
