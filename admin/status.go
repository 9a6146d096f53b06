package admin

import (
	"context"
	"fmt"
	"strings"

	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/plan"
)

// Status is where a ladder's messages are. Held counts come from the
// management API's statistics, which are up to 10 s old. The rest are live.
type Status struct {
	// Waiting and Held are the sums over Rungs and Lanes.
	Waiting int `json:"waiting"`
	Held    int `json:"held"`
	// Parked messages found their next hop missing.
	Parked int `json:"parked"`
	// Rungs lists those that exist, shortest first.
	Rungs       []RungStatus `json:"rungs"`
	Lanes       []LaneStatus `json:"lanes"`
	DeadLetters []DeadCount  `json:"dead_letters"`
	// Partial is true without the management API. Held is then unknown, and
	// Lanes and DeadLetters are incomplete.
	Partial bool `json:"partial"`
	// Unseen says what could not be counted, and why.
	Unseen []string `json:"unseen"`
}

// Occupancy is what a rung or a lane has in it.
type Occupancy struct {
	Queue string `json:"queue"`
	// Waiting messages have time left here.
	Waiting int `json:"waiting"`
	// Held messages have none, and the next queue has not taken them yet.
	Held int `json:"held"`
}

// RungStatus is one rung.
type RungStatus struct {
	// Rung is its label, such as "30m".
	Rung string `json:"rung"`
	Occupancy
}

// LaneStatus is one lane. Only that of a fixed delay has waiting messages.
type LaneStatus struct {
	// Destination says where it leads, for people.
	Destination     string `json:"destination"`
	DestinationGone bool   `json:"destination_gone"`
	// FixedDelay is a Go duration, or empty.
	FixedDelay string `json:"fixed_delay,omitempty"`
	Occupancy
}

// DeadCount is how many dead letters a queue has.
type DeadCount struct {
	// Queue is the one in which they failed.
	Queue string `json:"queue"`
	Count int    `json:"count"`
}

// Status counts messages. Without the management API it sees rungs, the parked
// queue, and the dead letters of the queues that it is given.
func (c *Client) Status(ctx context.Context, queues ...string) (Status, error) {
	var guesses []plan.Object
	for _, queue := range append([]string{c.prefix.Parked()}, queues...) {
		guesses = append(guesses, plan.Object{Kind: plan.Queue, Name: plan.DeadName(queue)})
	}
	s, err := c.survey(ctx, guesses...)
	if err != nil {
		return Status{}, fmt.Errorf("status: %w", err)
	}
	status := Status{
		Parked: s.parked(), Rungs: []RungStatus{}, Lanes: []LaneStatus{}, DeadLetters: []DeadCount{},
		Partial: s.blind != nil, Unseen: s.unseen("lanes, held messages, and the dead letters of queues that were not named"),
	}
	count := func(q *queueInfo) Occupancy {
		status.Waiting, status.Held = status.Waiting+q.MessagesReady, status.Held+q.Held
		return Occupancy{Queue: q.Name, Waiting: q.MessagesReady, Held: q.Held}
	}
	for _, rung := range allRungs() {
		if q := s.queues[c.prefix.Rung(rung)]; q != nil {
			status.Rungs = append(status.Rungs, RungStatus{Rung: rung.String(), Occupancy: count(q)})
		}
	}
	for _, l := range s.lanes() {
		lane := LaneStatus{Destination: l.destination(), DestinationGone: s.gone(l), Occupancy: count(l.queueInfo)}
		if l.wait > 0 {
			lane.FixedDelay = l.wait.String()
		}
		status.Lanes = append(status.Lanes, lane)
	}
	for _, q := range s.queuesWhere(plan.IsDead) {
		status.DeadLetters = append(status.DeadLetters, DeadCount{Queue: strings.TrimSuffix(q.Name, plan.DeadSuffix), Count: q.MessagesReady})
	}
	if _, onPlugin := s.exchanges[plugin.Exchange(c.prefix).Name]; onPlugin {
		status.Unseen = append(status.Unseen, "messages that wait in the delayed-message plugin: they are in no queue")
	}
	return status, nil
}
