package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/millpond-go/millpond/internal/dispatch"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

// checkHeld takes a held message for a problem only where it can name the
// cause, because every message on the move is held for an instant.
func (d *Diagnosis) checkHeld(s *survey) {
	for _, l := range s.lanes() {
		switch {
		case l.Held == 0:
		case s.gone(l):
			d.add(Problem, CheckHeld, wording.DestinationGone(l.Held, l.destination), l.Held, l.Name)
		case s.unbound(l.to.Exchange, l.to.Key):
			d.add(Problem, CheckHeld, wording.DestinationUnbound(l.Held, l.destination), l.Held, l.Name)
		default:
			d.add(Warning, CheckHeld, wording.HeldInLane(l.Held, l.destination), l.Held, l.Name)
		}
	}
	for _, r := range s.rungs() {
		if r.Held > 0 {
			d.add(Warning, CheckHeld, wording.HeldInRung(r.Held, r.String()), r.Held, r.Name)
		}
	}
	for _, q := range s.queuesWhere(s.isUsers) {
		exchange := wire.Text(q.Arguments[plan.ArgDeadLetterExchange])
		switch {
		case q.Held == 0:
		case exchange != "" && len(s.keysBoundTo(exchange)) == 0:
			d.add(Problem, CheckHeld, wording.DeadLettersGone(q.Held, q.Name, exchange), q.Held, q.Name)
		default:
			d.add(Warning, CheckHeld, wording.HeldInQueue(q.Held, q.Name, exchange), q.Held, q.Name)
		}
	}
}

// checkBacklogs takes a backlog for a problem only in a queue that millpond is
// seen to serve. Others on the vhost may be meant to keep their messages.
func (d *Diagnosis) checkBacklogs(ctx context.Context, s *survey) error {
	idle := slices.DeleteFunc(s.queuesWhere(s.isUsers), func(q *queueInfo) bool {
		// Nobody consumes a queue that is a delay of the user's own.
		_, expiresMessages := q.Arguments[plan.ArgMessageTTL]
		isDelay := expiresMessages && s.queues[plan.DeadName(q.Name)] == nil
		return q.Exclusive || q.Type == "stream" || isDelay
	})
	if err := s.recount(ctx, idle); err != nil {
		return err
	}
	served := s.servedQueues()
	names := map[Severity][]string{}
	counts := map[Severity]int{}
	for _, q := range idle {
		if q.MessagesReady == 0 || q.Consumers > 0 {
			continue
		}
		severity := Warning
		if served[q.Name] || s.queues[plan.DeadName(q.Name)] != nil {
			severity = Problem
		}
		names[severity] = append(names[severity], q.Name)
		counts[severity] += q.MessagesReady
	}
	for severity, n := range counts {
		d.add(severity, CheckBacklog, wording.Backlog(n, names[severity]), n, names[severity]...)
	}
	return nil
}

// servedQueues is the set of those that delays or retries lead to.
func (s *survey) servedQueues() map[string]bool {
	served := map[string]bool{}
	exchanges := map[string]bool{}
	for _, l := range s.lanes() {
		served[l.queue()] = true
		exchanges[l.to.Exchange] = true
	}
	for _, b := range s.bindings {
		if !b.ToExchange && (exchanges[b.Source] || s.owns(b.Source)) {
			served[b.Name] = true
		}
	}
	return served
}

func (d *Diagnosis) checkInboxes(inboxes []InboxStatus) {
	for _, in := range inboxes {
		switch {
		case errors.Is(in.Err, errNoCandidate):
			d.add(Problem, CheckDispatcher, wording.NoDispatcher(in.Destination, in.Unread), in.Unread, in.Queue)
		case errors.Is(in.Err, dispatch.ErrNoDispatcher):
			d.add(Problem, CheckDispatcher, wording.SilentDispatcher(in.Destination, in.Queue), in.Unread, in.Queue)
		case in.Err != nil:
			d.couldNotSee(wording.KeysOf(in.Destination), in.Err)
		case in.Overdue > 0:
			d.add(Problem, CheckOverdue, wording.Overdue(in.Overdue, in.Destination), in.Overdue, in.Queue)
		}
	}
}
