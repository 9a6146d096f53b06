package admin

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
)

// No consumer can take a held message out of its lane. It leaves only for its
// destination. So where that has no queue, a transfer gives it one for a moment: it
// binds a queue of its own there, and makes a missing exchange or queue as a stand-in.
// The messages of a destination that has a full queue cannot be caught this way.

// catchPoll is how often the caught messages are counted.
const catchPoll = 100 * time.Millisecond

// takeHeld transfers the held messages that can be caught, notes the others, and returns a fresh survey.
func (r *transferRun) takeHeld(ctx context.Context) (*survey, error) {
	s, err := r.surveyHeld(ctx)
	if err != nil {
		return nil, err
	}
	var catchable []lane
	expected := 0
	for _, l := range s.lanes() {
		if l.Held > 0 && s.canCatch(l) {
			catchable = append(catchable, l)
			expected += l.Held
		} else if l.Held > 0 {
			r.leave(Left{
				What:  "messages held for " + l.destination + ", which will get them on the source: `millpond doctor` says why they wait",
				Count: l.Held,
			})
		}
	}
	for _, rung := range s.rungs() {
		if rung.Held > 0 {
			r.leave(Left{What: "messages held in " + rung.Name + ": run `millpond repair --release`, and then this again", Count: rung.Held})
		}
	}
	if expected > 0 {
		caught, catchErr := r.catch(ctx, s, catchable, expected)
		if caught < expected {
			r.leave(Left{What: fmt.Sprintf("held messages that could not be caught: %v", catchErr), Count: expected - caught})
		}
	}
	if expected == 0 && s.queues[s.prefix.Caught()] == nil {
		return s, nil
	}
	// Even after Ctrl-C: a catch must not stay, and nobody else would deliver what it has.
	finishing := context.WithoutCancel(ctx)
	s, err = r.client.survey(finishing)
	if err == nil {
		err = r.removeCatches(finishing, s)
	}
	if err == nil {
		err = r.transfer.Pass(finishing, [][]string{{s.prefix.Caught()}}, 0)
	}
	if err != nil {
		return nil, fmt.Errorf("held messages wait in queue %s until this is run again: %w", plan.Quote(r.client.prefix.Caught()), err)
	}
	return s, errors.Join(deleteIfUnused(finishing, s.link, s.prefix.CaughtQueue()), context.Cause(ctx))
}

// surveyHeld waits for fresh statistics, which takes some seconds, unless nothing can be held or hidden.
func (r *transferRun) surveyHeld(ctx context.Context) (*survey, error) {
	s, err := r.client.survey(ctx)
	if err != nil || s.apiErr != nil || s.noStatistics {
		return s, err
	}
	policies := r.client.api.policies(ctx)
	mayHold := slices.ContainsFunc(s.queuesWhere(s.isUsers), func(q *queueInfo) bool { return q.mayRefuse(policies.applying(q)) })
	awaited := map[string]bool{}
	for _, l := range s.lanes() {
		awaited[l.Name] = mayHold || l.Held > 0 || s.isBlocked(l) || plan.IsNativeLane(l.Name)
	}
	for _, rung := range s.rungs() {
		awaited[rung.Name] = rung.Held > 0
	}
	for _, q := range s.queuesWhere(s.isUsers) {
		// Messages may wait natively in the queue itself.
		awaited[q.Name] = q.Type == "quorum" && s.link.AtLeast(4, 4)
	}
	if err := r.client.awaitSamples(ctx, awaited, freshSamples); err != nil {
		return nil, err
	}
	if err := r.client.awaitBreakdown(ctx, awaited); err != nil {
		return nil, err
	}
	return r.client.survey(ctx)
}

// awaitBreakdown waits until each awaited queue's counts add up. Those of held and
// delayed messages reach the management API a moment after the total does.
func (c *Client) awaitBreakdown(ctx context.Context, awaited map[string]bool) error {
	for giveUp := time.Now().Add(c.pair.Consume.Timeout()); time.Now().Before(giveUp); {
		queues, err := c.api.queues(ctx)
		if err != nil {
			return err
		}
		for _, q := range queues {
			if q.Messages == q.MessagesReady+q.MessagesUnacknowledged+q.Held+q.Delayed {
				delete(awaited, q.Name)
			}
		}
		if !slices.ContainsFunc(queues, func(q queueInfo) bool { return awaited[q.Name] }) {
			return nil
		}
		if !transport.Sleep(ctx, samplePoll) {
			return context.Cause(ctx)
		}
	}
	return nil // The queue is busy, and its counts are never of one moment.
}

// mayRefuse is true of a queue that is down, or that has a limit on its length.
func (q *queueInfo) mayRefuse(policies []policy) bool {
	limited := slices.ContainsFunc([]string{"max-length", "max-length-bytes"}, func(limit string) bool {
		return q.Arguments["x-"+limit] != nil || slices.ContainsFunc(policies, func(p policy) bool { return p.sets(limit) })
	})
	return limited || !q.hasMajority() || q.Status == "down"
}

// isBlocked is true of a lane that holds its messages for want of a queue.
func (s *survey) isBlocked(l lane) bool {
	if l.to.Mode == plan.Discard || l.to.Mode == plan.ToTemporary {
		return false
	}
	exchange, key := l.deadLettersTo()
	return s.gone(l) || s.unbound(exchange, key)
}

// canCatch is false where a catch would take messages that have a route, or pass for an inbox.
func (s *survey) canCatch(l lane) bool {
	exchange, key := l.deadLettersTo()
	isPattern := s.exchanges[exchange].Type == "topic" && strings.ContainsAny(key, "*#")
	return s.isBlocked(l) && !isPattern && !l.toInbox
}

func (l lane) deadLettersTo() (exchange, key string) {
	exchange, _ = l.Arguments[plan.ArgDeadLetterExchange].(string)
	key, _ = l.Arguments[plan.ArgDeadLetterKey].(string)
	return exchange, key
}

// catch gives the lanes a queue, and counts the messages that come. With fewer than expected it says why.
func (r *transferRun) catch(ctx context.Context, s *survey, lanes []lane, expected int) (caught int, err error) {
	objects := []plan.Object{s.prefix.CaughtQueue()}
	for _, l := range lanes {
		exchange, key := l.deadLettersTo()
		if exchange == "" {
			objects = append(objects, plan.StandIn(plan.Queue, key))
			continue
		}
		if _, exists := s.exchanges[exchange]; !exists {
			objects = append(objects, plan.StandIn(plan.Exchange, exchange))
		}
		objects = append(objects, plan.Object{Kind: plan.Binding, Source: exchange, Key: key, Name: s.prefix.Caught()})
	}
	objects = plan.Unique(objects)
	if err := declare.Unsaved(ctx, s.link, objects...); err != nil {
		return 0, err
	}
	// Without the policymaker tag the broker may still try them again by itself in time.
	retryErr := r.client.retryHeld(ctx, "^"+regexp.QuoteMeta(s.prefix.Lanes()))
	for lastCame := time.Now(); caught < expected; {
		if time.Since(lastCame) > s.link.Timeout() || !transport.Sleep(ctx, catchPoll) {
			return caught, errors.Join(retryErr, context.Cause(ctx), fmt.Errorf("the broker gave up %s only", wording.Counted(caught, "message")))
		}
		total := 0
		for _, o := range objects {
			if o.Kind == plan.Queue {
				n, err := s.link.Depth(ctx, o.Name)
				if err != nil {
					return caught, err
				}
				total += n
			}
		}
		if total > caught {
			caught = total
			lastCame = time.Now()
			progress.Report(ctx, "catching held messages", min(caught, expected), expected)
		}
	}
	return caught, nil
}

// removeCatches takes away all that catch made, except the queue that then has the caught messages.
func (r *transferRun) removeCatches(ctx context.Context, s *survey) error {
	for _, b := range s.bindings {
		if b.Name != s.prefix.Caught() || b.ToExchange {
			continue
		}
		err := s.link.Request(ctx, func(ch *amqp091.Channel) error { return ch.QueueUnbind(b.Name, b.Key, b.Source, nil) })
		if err != nil {
			return fmt.Errorf("remove %s: %w", b, err)
		}
	}
	for _, exchange := range s.exchanges {
		if exchange.Arguments[plan.ArgStandIn] != nil {
			if err := deleteIfUnused(ctx, s.link, exchange); err != nil {
				return err
			}
		}
	}
	for _, q := range s.queues {
		// A stand-in that a subscriber has adopted is that subscriber's queue now.
		if q.Arguments[plan.ArgStandIn] == nil || q.Consumers > 0 {
			continue
		}
		err := declare.Unsaved(ctx, s.link, s.prefix.CaughtQueue())
		if err == nil {
			err = r.source.Pour(ctx, q.Name)
		}
		if err == nil {
			err = deleteIfUnused(ctx, s.link, plan.Object{Kind: plan.Queue, Name: q.Name})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteIfUnused leaves an exchange that has a binding, and a classic queue that has a message or a consumer.
func deleteIfUnused(ctx context.Context, link *transport.Link, o plan.Object) error {
	err := link.Request(ctx, func(ch *amqp091.Channel) (err error) {
		if o.Kind == plan.Exchange {
			return ch.ExchangeDelete(o.Name, true, false)
		}
		_, err = ch.QueueDelete(o.Name, true, true, false)
		return err
	})
	if err != nil && transport.Code(err) != amqp091.PreconditionFailed {
		return fmt.Errorf("delete %s: %w", o, err)
	}
	return nil
}
