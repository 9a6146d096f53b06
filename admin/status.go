package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
)

// Status is where a ladder's messages are. It counts users' messages, each once,
// however they are packed on the broker. The broker's counts of held and natively
// delayed messages are up to 10 s old, and the rest are live.
type Status struct {
	// Waiting is the sum over Due, and also that over Rungs, Lanes, Queues and Inboxes.
	Waiting int `json:"waiting"`
	// Held is the sum over Rungs, Lanes, Queues and Inboxes.
	Held int `json:"held"`
	// Parked messages found their next hop missing.
	Parked int `json:"parked"`
	// KeyCounts is the sum over Inboxes.
	KeyCounts

	// Due sorts the waiting messages by the time that they have left, soonest first.
	Due []DueCount `json:"due"`
	// Topics counts by topic where that is known, which is in dispatchers.
	Topics []TopicCount `json:"topics"`
	// Lines has the ten keys under which the most messages wait their turn, longest first.
	Lines []Line `json:"lines"`

	// Rungs lists those that exist, shortest first.
	Rungs   []RungStatus  `json:"rungs"`
	Lanes   []LaneStatus  `json:"lanes"`
	Inboxes []InboxStatus `json:"inboxes"`
	// Queues lists the others that hold messages: inboxes, and your own, for their dead letters and the delays in them.
	Queues      []Occupancy `json:"queues"`
	DeadLetters []DeadCount `json:"dead_letters"`

	// Partial is true without the management API. Lanes, Inboxes and DeadLetters are then incomplete.
	Partial bool `json:"partial"`
	// HeldUnknown is true without the API or its metrics. Every Held is then 0, and means nothing.
	HeldUnknown bool `json:"held_unknown"`
	// WaitingUnknown is true if Waiting may leave out messages that wait natively, which only the metrics show.
	WaitingUnknown bool `json:"waiting_unknown"`
	// KeysUnknown is true if KeyCounts may leave an inbox out.
	KeysUnknown bool `json:"keys_unknown"`
	// Inexact is true if some dispatcher has not counted its messages. Held then lacks
	// them, and Waiting has the broker messages that carry them in their place.
	Inexact bool `json:"inexact"`
	// Unused is set if the vhost has nothing under the prefix, which may be mistyped.
	Unused *Finding `json:"unused,omitempty"`
	// Unseen says what could not be counted, and why.
	Unseen []string `json:"unseen"`
}

// Occupancy is what a queue has in it.
type Occupancy struct {
	Queue string `json:"queue"`
	// Waiting messages have time left here. Those that a dispatcher counts are left out.
	Waiting int `json:"waiting"`
	// Held messages have none, and the next queue has not taken them yet.
	Held int `json:"held"`
}

// RungStatus is one rung, or one of the queues that share its work.
type RungStatus struct {
	// Rung is its label, such as "30m".
	Rung string `json:"rung"`
	// Wait is how long a message stays in it.
	Wait time.Duration `json:"wait_ns"`
	Occupancy
}

// LaneStatus is one lane. Only a native one, or that of a single delay, has waiting messages.
type LaneStatus struct {
	// ToQueue is the one queue or inbox that it leads to. Otherwise it leads to
	// ToExchange with RoutingKey, or, if that is empty too, to temporary queues.
	ToQueue    string `json:"to_queue,omitempty"`
	ToExchange string `json:"to_exchange,omitempty"`
	RoutingKey string `json:"routing_key,omitempty"`
	// Destination says the same for people.
	Destination     string `json:"destination"`
	DestinationGone bool   `json:"destination_gone"`
	// Wait is how long a message stays in it, and FixedDelay the same as text, or empty.
	Wait       time.Duration `json:"wait_ns"`
	FixedDelay string        `json:"fixed_delay,omitempty"`
	// Native is true of a lane in which each message waits for its own time.
	Native bool `json:"native,omitempty"`
	Occupancy
}

// DeadCount is how many dead letters a queue has.
type DeadCount struct {
	// Queue is the one in which they failed.
	Queue string `json:"queue"`
	Count int    `json:"count"`
	// BeingRead is true while a reader or a subscriber may hold some. Count is then an estimate.
	BeingRead bool `json:"being_read,omitempty"`
}

// Status counts messages and keys. Without the management API it sees rungs,
// the parked queue, and the dead letters of the queues that it is given.
func (c *Client) Status(ctx context.Context, queues ...string) (Status, error) {
	return c.status(ctx, queues, func(inboxes []inbox) []InboxStatus { return c.countKeys(ctx, inboxes, c.standIn) })
}

// QuickStatus is Status that waits for no dispatcher. It lists the inboxes, and leaves their keys unknown.
func (c *Client) QuickStatus(ctx context.Context, queues ...string) (Status, error) {
	return c.status(ctx, queues, func(inboxes []inbox) []InboxStatus {
		return askEach(ctx, inboxes, false, func(context.Context, inbox, *InboxStatus) error { return errNotAsked })
	})
}

var errNotAsked = errors.New("its dispatcher was not asked")

func (c *Client) status(ctx context.Context, queues []string, countKeys func([]inbox) []InboxStatus) (Status, error) {
	var guesses []plan.Object
	for _, queue := range append([]string{c.prefix.Parked(), c.prefix.Inboxes()}, queues...) {
		guesses = append(guesses, plan.Object{Kind: plan.Queue, Name: plan.DeadName(queue)})
	}
	s, err := c.survey(ctx, guesses...)
	if err != nil {
		return Status{}, fmt.Errorf("status: %w", err)
	}
	inboxes := countKeys(s.inboxes())
	// A dispatcher answers once its carriers are on the ladder, which may be after the survey.
	if slices.ContainsFunc(inboxes, func(in InboxStatus) bool { return in.summary.Carriers != keyed.TimesLeft{} }) {
		if err := s.recountHops(ctx, c.api); err != nil {
			return Status{}, fmt.Errorf("status: %w", err)
		}
	}
	status := Status{
		Parked: s.ready(c.prefix.Parked()), Topics: []TopicCount{}, Lines: []Line{},
		Rungs: []RungStatus{}, Lanes: []LaneStatus{}, Inboxes: []InboxStatus{}, Queues: []Occupancy{}, DeadLetters: []DeadCount{},
		Partial: s.apiErr != nil, HeldUnknown: s.apiErr != nil || s.noStatistics, Unused: c.unusedPrefix(s),
		Unseen: s.unseen("lanes, held messages, keys, and the dead letters of queues that were not named"),
	}
	status.countLadder(s)
	if _, hasNative := s.exchanges[c.prefix.NativeExchange().Name]; status.WaitingUnknown || hasNative && status.HeldUnknown {
		status.WaitingUnknown = true
		status.Unseen = append(status.Unseen, "some messages that wait in native lanes: only the management API's metrics count them, from a lane's first seconds on")
	}
	status.countQueues(s)
	status.countDeadLetters(s)
	status.addKeys(s, inboxes)
	if _, exists := s.exchanges[plugin.Exchange(c.prefix).Name]; exists {
		status.Unseen = append(status.Unseen, "messages that wait in the delayed-message plugin: they are in no queue")
	}
	return status, context.Cause(ctx)
}

func (st *Status) countLadder(s *survey) {
	count := func(q *queueInfo) Occupancy {
		st.Held += q.Held
		return Occupancy{Queue: q.Name, Waiting: q.MessagesReady + q.Delayed, Held: q.Held}
	}
	for _, r := range s.rungs() {
		r.Shard = 0
		st.Rungs = append(st.Rungs, RungStatus{Rung: r.String(), Wait: r.Wait(), Occupancy: count(r.queueInfo)})
	}
	for _, l := range s.lanes() {
		status := LaneStatus{ToQueue: l.queue(), Destination: l.destination, DestinationGone: s.gone(l), Wait: l.wait, Occupancy: count(l.queueInfo)}
		if status.ToQueue == "" {
			status.ToExchange = l.to.Exchange
			status.RoutingKey = l.to.Key
		}
		status.Native = plan.IsNativeLane(l.Name)
		st.WaitingUnknown = st.WaitingUnknown || status.Native && !l.hasStatistics()
		if l.wait > 0 {
			status.FixedDelay = l.wait.String()
		}
		st.Lanes = append(st.Lanes, status)
	}
}

var errBeingRead = errors.New("a reader or a subscriber holds some")

func (st *Status) countDeadLetters(s *survey) {
	for _, q := range s.queuesWhere(plan.IsDead) {
		dead := DeadCount{Queue: strings.TrimSuffix(q.Name, plan.DeadSuffix), Count: q.MessagesReady + q.Delayed, BeingRead: q.Consumers > 0}
		if dead.BeingRead {
			dead.Count = max(dead.Count, q.Messages)
		}
		if dead.BeingRead && !q.hasStatistics() {
			st.Unseen = append(st.Unseen, unseen("all the dead letters of "+plan.Quote(dead.Queue), errBeingRead))
		}
		st.DeadLetters = append(st.DeadLetters, dead)
	}
}

// countQueues counts what is held or delayed in inboxes and in the user's own queues.
func (st *Status) countQueues(s *survey) {
	for _, q := range s.queuesWhere(func(name string) bool {
		_, isInbox := s.prefix.ParseInbox(name)
		return isInbox || s.isUsers(name)
	}) {
		if q.Held+q.Delayed > 0 {
			st.Held += q.Held
			st.Queues = append(st.Queues, Occupancy{Queue: q.Name, Waiting: q.Delayed, Held: q.Held})
		}
	}
}
