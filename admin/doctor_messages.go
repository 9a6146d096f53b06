package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

// checkSetAside finds the messages that millpond could not send on their way.
func (d *Diagnosis) checkSetAside(s *survey) {
	parked := s.prefix.Parked()
	d.addCount(Problem, CheckParked, parked, s.ready(parked), "message", "parked for want of a rung, lane or binding",
		"Run `millpond repair`, which schedules them for their original due time.")
	d.addCount(Warning, CheckParked, plan.DeadName(parked), s.ready(plan.DeadName(parked)), "parked message", "named no destination",
		"Something other than millpond publishes to the ladder. See `millpond dead list "+parked+"`.")
	if caught := s.queues[s.prefix.Caught()]; caught != nil && s.queues[s.prefix.TransferLock()] == nil {
		d.add(Problem, CheckHeld, caught.MessagesReady, []string{caught.Name}, "a move or an export was killed while it caught held messages",
			"Run it again. Until then those messages are not delivered.")
	}
	inboxes := s.prefix.Inboxes()
	if n := s.ready(plan.DeadName(inboxes)); n > 0 {
		d.add(Warning, CheckDispatcher, n, []string{plan.DeadName(inboxes)}, "dispatchers could not read "+wording.Counted(n, "message"),
			"Something other than millpond publishes to an inbox. See `millpond dead list "+inboxes+"`.")
	}
}

// checkHeld finds held messages. They are a problem only where it can name the
// cause, because every message on the move is held for an instant.
func (d *Diagnosis) checkHeld(s *survey) {
	const (
		retried = " The broker tries again every 180 s."
		hurried = " The broker tries again every 180 s, or at once after `millpond repair --release`."
	)
	held := func(q *queueInfo, severity Severity, noun, where, advice string) {
		d.addCount(severity, CheckHeld, q.Name, q.Held, noun, "held "+where, advice)
	}
	for _, l := range s.lanes() {
		where := "for " + l.destination
		switch {
		case l.Held == 0:
		case s.gone(l):
			held(l.queueInfo, Problem, "message", where+", which does not exist",
				"Declare it, or discard them with `millpond topology remove --prune --force`."+hurried)
		case s.unbound(l.to.Exchange, l.to.Key):
			held(l.queueInfo, Problem, "message", where+", to which no queue is bound", "Start its subscriber, or bind a queue."+hurried)
		default:
			held(l.queueInfo, Warning, "message", where, "If this lasts, a queue there is full or on a node that is down."+retried)
		}
	}
	for _, r := range s.rungs() {
		held(r.queueInfo, Warning, "message", "in rung "+r.String(),
			"If this lasts, the level below is missing, or the next queue is full or unavailable."+retried+
				` See also "After a restart of the broker" in the runbook.`)
	}
	for _, q := range s.queuesWhere(s.isUsers) {
		exchange := wire.Text(q.Arguments[plan.ArgDeadLetterExchange])
		where := fmt.Sprintf("in queue %q for %q", q.Name, exchange)
		if q.Held > 0 && exchange != "" && len(s.keysBoundTo(exchange)) == 0 {
			held(q, Problem, "dead letter", where+", which is missing or leads to no queue",
				"Run `millpond repair`, or restore the exchange and its queue if they are your own."+retried)
		} else {
			held(q, Warning, "dead letter", where, "If this lasts, the queue there is full or on a node that is down.")
		}
	}
}

// checkBacklogs finds messages with no consumer. They are a problem only in a queue
// that millpond is seen to serve. Others on the vhost may be meant to keep their messages.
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
		d.add(severity, CheckBacklog, n, names[severity], wording.Counted(n, "message")+" with no consumer, in "+wording.Quoted(names[severity]),
			"Start the subscriber, or delete a queue that is retired.")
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
		names := []string{in.Queue}
		d.addHeldKeys(in)
		for _, line := range in.summary.Stuck {
			d.addStuckKey(line)
		}
		switch {
		case errors.Is(in.Err, errNoCandidate):
			d.add(Problem, CheckDispatcher, in.Unread, names,
				in.Destination+" has no dispatcher, so its keyed messages are late once they are due; its inbox holds "+wording.Counted(in.Unread, "unread message"),
				"Run a publisher or subscriber of the topic that is not WithoutDispatching, or `millpond serve`.")
		case errors.Is(in.Err, keyed.ErrNoDispatcher):
			d.add(Problem, CheckDispatcher, in.Unread, names, "the dispatcher of "+in.Destination+" does not answer",
				fmt.Sprintf("Look at the log of the program that is the active consumer of %q. If it is stuck, stop it, and another takes over.", in.Queue))
		case in.Err != nil:
			d.Unseen = append(d.Unseen, unseen("the keys of "+in.Destination, in.Err))
		default:
			d.addCount(Problem, CheckOverdue, in.Queue, in.Overdue, "key", "overdue for "+in.Destination,
				"Their messages may be held or parked on the ladder. "+
					"If a rung was purged or deleted they are lost: see `millpond scheduled list`, and cancel or publish them again.")
		}
	}
}

// addHeldKeys reports held keyed messages. A full queue is only a warning, since it is fed as it drains.
func (d *Diagnosis) addHeldKeys(in InboxStatus) {
	severity := Warning
	if slices.ContainsFunc(in.summary.Holds, func(h keyed.Hold) bool { return h.Cause != keyed.Rejected }) {
		severity = Problem
	}
	advice := "Their dispatcher keeps trying, and those with a key can still be cancelled."
	if len(in.Holds) > 0 {
		advice = "The cause is that " + wording.Some(in.Holds) + ". " + advice
	}
	d.addCount(severity, CheckHeld, in.Queue, in.Held, "message", "held for "+in.Destination, advice)
}

// addStuckKey reports a key that stands still. With nothing behind it, it may be a long job, and is only a warning.
func (d *Diagnosis) addStuckKey(line keyed.Line) {
	severity := Warning
	if line.Waiting > 0 {
		severity = Problem
	}
	d.add(severity, CheckStuck, line.Waiting+line.Out, []string{line.Topic, line.Key},
		fmt.Sprintf("key %q of %q has not moved for %s, with %s out and %d waiting", line.Key, line.Topic,
			wording.FormatDuration(time.Since(line.Since).Truncate(time.Minute)), wording.Counted(line.Out, "message"), line.Waiting),
		"Its handler may hang or keep failing, or its queue may have no subscriber or a long backlog. "+
			"To give up on the key's messages, run `millpond scheduled cancel`.")
}
