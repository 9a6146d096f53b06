package admin

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/dispatch"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// KeyCounts is how many keys are pending.
type KeyCounts struct {
	// Keys counts them all, and Schedules those that repeat.
	Keys      int `json:"keys"`
	Schedules int `json:"schedules"`
	// Overdue counts those that were due more than a minute ago.
	Overdue int `json:"overdue"`
}

// InboxStatus is the keys of one exchange, or of one queue on the default exchange.
type InboxStatus struct {
	Queue string `json:"queue"`
	KeyCounts
	// Candidates is how many clients stand for election. With none, keyed messages are late.
	Candidates int `json:"candidates"`
	// Dispatcher names the process that was elected, or is empty.
	Dispatcher string `json:"dispatcher,omitempty"`
	// Unread counts the requests and due messages that no dispatcher has taken yet.
	Unread int `json:"unread"`
	// Err says why the keys could not be counted, or is nil.
	Err error `json:"-"`
}

// inbox is an inbox's queue, read back from the broker.
type inbox struct {
	queue *queueInfo
	plan.Inbox
}

// status is what can be told without the dispatcher.
func (in inbox) status() InboxStatus {
	return InboxStatus{Queue: in.Name(), Candidates: in.queue.Consumers, Unread: in.queue.MessagesReady + in.queue.Held}
}

func (s *survey) inboxes() []inbox {
	var inboxes []inbox
	for _, q := range s.queuesWhere(s.owns) {
		if name, isInbox := s.prefix.ParseInbox(q.Name); isInbox {
			inboxes = append(inboxes, inbox{queue: q, Inbox: name})
		}
	}
	return inboxes
}

// indexOf returns the inbox whose index a queue is, if it is one.
func (s *survey) indexOf(queue string) (plan.Inbox, bool) {
	label, found := strings.CutPrefix(queue, plan.Inbox{Prefix: s.prefix}.Index())
	return plan.Inbox{Prefix: s.prefix, Label: label}, found
}

// dispatchers reaches inboxes for the length of one call. It owns a client that
// only asks, and one that also stands in where an inbox has no dispatcher.
type dispatchers struct {
	ladder  *ladder.Ladder
	asking  *dispatch.Client
	standIn *dispatch.Client
}

func (c *Client) newDispatchers() dispatchers {
	lanes := c.newLadder()
	standing := dispatch.Config{
		Conn: c.pair.Publish, Ladder: lanes, Prefix: c.prefix, CloseGrace: c.pair.Publish.Timeout(),
	}
	asking := standing
	asking.WithoutDispatching = true
	return dispatchers{ladder: lanes, asking: dispatch.New(asking), standIn: dispatch.New(standing)}
}

func (d dispatchers) ask(in inbox) keyed.Asker {
	if in.queue.Consumers > 0 {
		return d.asking.AskInbox(in.Inbox)
	}
	return d.standIn.AskInbox(in.Inbox)
}

func (d dispatchers) close() {
	d.standIn.Close()
	d.asking.Close()
	d.ladder.Close()
}

var errNoCandidate = errors.New("it has no dispatcher")

// countKeys asks each inbox. Unless standIn is set, it leaves out the keys of those with no dispatcher.
func (c *Client) countKeys(ctx context.Context, inboxes []inbox, standIn bool) []InboxStatus {
	if len(inboxes) == 0 {
		return nil
	}
	// Asking means publishing, which under an alarm would only time out.
	health, _ := c.api.client(ctx).HealthCheckAlarms()
	dispatchers := c.newDispatchers()
	defer dispatchers.close()
	statuses := make([]InboxStatus, len(inboxes))
	var group errgroup.Group
	group.SetLimit(lookupsAtOnce)
	for i, in := range inboxes {
		status := &statuses[i]
		*status = in.status()
		if status.Candidates == 0 && !standIn {
			status.Err = errNoCandidate
			continue
		}
		if len(health.Alarms) > 0 {
			status.Err = transport.ErrBlocked
			continue
		}
		group.Go(func() error {
			counts, err := dispatchers.ask(in).Counts(ctx)
			status.KeyCounts = KeyCounts{Keys: counts.Keys, Schedules: counts.Schedules, Overdue: counts.Overdue}
			status.Err = err
			if status.Candidates > 0 {
				status.Dispatcher = counts.Dispatcher
			}
			return nil
		})
	}
	_ = group.Wait() // Each status has its own error.
	return statuses
}
