package consume

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// The pause after a copy has failed doubles with each return, within these bounds.
const firstCopyPause, lastCopyPause = time.Second, 30 * time.Second

// replace acks the delivery once store has confirmed a copy of it. The worker
// goes on meanwhile.
func (j *job) replace(store func(context.Context) error) {
	j.copying <- struct{}{}
	j.copies.Go(func() {
		defer func() { <-j.copying }()
		for !isClosed(j.source.Lost()) {
			err := store(j.overdue)
			if err == nil {
				j.source.Ack(j.opened.DeliveryTag)
				return
			}
			j.Logger.Error("Cannot store a retry or dead letter; the message stays in its queue", err,
				watermill.LogFields{"message_uuid": j.handle.UUID})
			if !transport.Sleep(j.ctx, min(firstCopyPause<<min(j.returns, 5), lastCopyPause)) {
				return
			}
			// One more return could make the broker drop the message, so then it stays here.
			if limit := j.source.Limit().Crashing; limit == 0 || j.returns < limit {
				j.source.Release(j.opened.DeliveryTag)
				return
			}
		}
	})
}

// refuse makes a dead letter of a message that no handler has seen on this delivery.
func (j *job) refuse(cause, reason string) {
	j.replace(func(ctx context.Context) error {
		return j.bury(ctx, wire.Death{Cause: cause, Reason: reason, Attempts: j.record.Failures})
	})
}

// Enforce implements attempt.Owner.
func (j *job) Enforce(v attempt.Verdict) error { return j.enforce(j.overdue, v) }

func (j *job) enforce(ctx context.Context, v attempt.Verdict) error {
	if v.Cause != "" {
		return j.bury(ctx, wire.Death{Cause: v.Cause, Reason: v.Reason, Handler: v.Handler, Subscriber: v.Subscriber, Attempts: j.handle.Number})
	}
	now, r := time.Now(), j.record
	r.Due, r.Parked = now.Add(v.Wait), 0
	if !v.Snooze {
		if r.Failures++; r.FailedAt.IsZero() {
			r.FailedAt = now
		}
	}
	if ms, set := wire.Integer(j.opened.Expiration); set && r.Expires.IsZero() {
		r.Expires = r.Due.Add(plan.DefaultMaxRounding).Add(wire.Milliseconds(ms))
	}
	err := j.reschedule(ctx, r, v.Wait)
	if errors.Is(err, plan.ErrDelayTooLong) || errors.Is(err, plan.ErrTooManyDestinations) {
		v.Cause, v.Reason = wire.CauseFailed, "cannot retry: "+err.Error()+": "+v.Reason
		return j.enforce(ctx, v)
	}
	if err == nil {
		j.Hooks.Retried(observe.Retried{
			Topic: j.Topic, Queue: j.Queue, UUID: j.handle.UUID, Handler: v.Handler,
			Attempt: j.handle.Number, Wait: v.Wait, Snoozed: v.Snooze,
		})
	}
	return err
}

func (j *job) reschedule(ctx context.Context, r wire.Record, wait time.Duration) error {
	r.Mode, r.Queue = j.Back, j.Queue
	r.Exchange, r.Key = j.opened.Exchange, j.opened.RoutingKey
	return j.source.Reschedule(ctx, j.opened, r, wait)
}

func (j *job) bury(ctx context.Context, death wire.Death) error {
	death.Topic, death.At = j.Topic, time.Now()
	if err := j.source.Bury(ctx, j.opened, death); err != nil {
		return err
	}
	j.Logger.Error("A message became a dead letter", errors.New(death.Reason),
		watermill.LogFields{"message_uuid": j.handle.UUID, "cause": death.Cause, "attempts": death.Attempts})
	j.Hooks.DeadLettered(observe.DeadLettered{
		Topic: j.Topic, Queue: j.Queue, UUID: j.handle.UUID, Handler: death.Handler,
		Cause: death.Cause, Reason: death.Reason, Attempts: death.Attempts,
	})
	return nil
}
