package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/cenkalti/backoff/v5"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// The tasks in this file replace a delivery with a copy: a retry, a dead letter,
// or the same message with a fresh count. The original is acked only once the
// copy is confirmed.

const (
	// The pause after a retry or a dead letter could not be stored grows within these bounds.
	firstCopyPause = time.Second
	lastCopyPause  = 30 * time.Second
	// lastCopies is how long copies may take once a session has no more patience.
	lastCopies = 2500 * time.Millisecond
	// moveRest is how long no other move is tried after one has failed, as under an alarm.
	moveRest = time.Minute
)

var errResting = errors.New("a move failed a moment ago")

// replace stores a copy. If it cannot, the message goes back to its queue after a pause.
func (j *job) replace(store func(context.Context) error) fate {
	s := j.session
	pauses := backoff.ExponentialBackOff{InitialInterval: firstCopyPause, Multiplier: 2, MaxInterval: lastCopyPause}
	for range min(j.history.counted, 5) {
		pauses.NextBackOff()
	}
	for {
		err := store(s.copying)
		if err == nil {
			return acked
		}
		if s.copying.Err() != nil {
			return queued
		}
		s.report(observe.Storing, "Cannot store a retry or dead letter; the message stays in its queue", err)
		if !s.pause(pauses.NextBackOff()) {
			return queued
		}
		// One more return could end a message that has attempts left, so then it stays here.
		if j.history.counted < s.traits.Limit.Returns && !j.bulky && s.kind != Stream {
			return released
		}
	}
}

// refuse makes a dead letter of a message that no handler is to see.
func (j *job) refuse(cause, reason string) fate {
	return j.replace(func(ctx context.Context) error {
		return j.storeDeadLetter(ctx, wire.Death{Cause: cause, Reason: reason, Attempts: j.record.Failures})
	})
}

func (j *job) expire() fate {
	return j.refuse(wire.CauseExpired, "the message expired at "+j.record.Expires.UTC().Format(time.RFC3339Nano))
}

// giveUp ends a message that is past its delivery limit.
func (j *job) giveUp(reason string) fate {
	if j.session.traits.Limit.Keeper == OwnExchange && !j.bulky {
		return discarded
	}
	return j.refuse(wire.CauseDeliveryLimit, reason)
}

func (j *job) carryOut(v attempt.Verdict) fate {
	return j.replace(func(ctx context.Context) error { return j.enforce(ctx, v) })
}

// Enforce implements attempt.Owner. The message is acked already, so the end of
// its session must not stop the copy.
func (j *job) Enforce(v attempt.Verdict) error { return j.enforce(context.Background(), v) }

func (j *job) enforce(ctx context.Context, v attempt.Verdict) error {
	number := j.record.Failures + 1
	if v.Cause != "" {
		return j.storeDeadLetter(ctx, wire.Death{Cause: v.Cause, Reason: v.Reason, Handler: v.Handler, Subscriber: v.Subscriber, Attempts: number})
	}
	now := time.Now()
	r := wire.Record{Due: now.Add(v.Wait), Expires: j.record.Expires, Failures: j.record.Failures, FailedAt: j.record.FailedAt}
	if !v.Snooze {
		r.Failures++
		if r.FailedAt.IsZero() {
			r.FailedAt = now
		}
	} else if !r.FailedAt.IsZero() && !j.record.Due.IsZero() {
		// A snooze costs none of the time for retries, so the start of that moves with the due time.
		r.FailedAt = r.FailedAt.Add(r.Due.Sub(j.record.Due))
	}
	err := j.store(ctx, j.copy(r, v.Wait))
	if errors.Is(err, plan.ErrDelayTooLong) {
		v.Cause = wire.CauseFailed
		v.Reason = fmt.Sprintf("cannot retry: %v: %s", err, v.Reason)
		return j.enforce(ctx, v)
	}
	if err == nil {
		config := &j.session.config
		config.Hooks.Retried(observe.Retried{
			Topic: config.Topic, Queue: config.Back.Key, UUID: j.uuid(), Handler: v.Handler,
			Attempt: number, Wait: v.Wait, Snoozed: v.Snooze,
		})
	}
	return err
}

// move replaces the message with a copy that has this history, and comes after wait.
func (j *job) move(next history, wait time.Duration) error {
	s := j.session
	if time.Now().UnixNano() < s.noMovesUntil.Load() {
		return errResting
	}
	r := j.record
	r.Moved = true
	r.Returns = next.carried
	r.Suspicion = next.suspicion
	if wait > 0 {
		r.Due = time.Now().Add(wait)
	}
	m := j.copy(r, wait)
	if wait == 0 {
		m.Handling = backend.Mandatory
	}
	err := j.store(s.copying, m)
	if err != nil && s.copying.Err() == nil {
		s.noMovesUntil.Store(time.Now().Add(moveRest).UnixNano())
		s.report(observe.Storing, "Cannot move a message that keeps coming back, so the broker's count of its returns stands", err)
	}
	return err
}

// reschedule sends a message that came early round again.
func (j *job) reschedule(ctx context.Context) error {
	// Above the limit it comes back early once more, and waits again.
	wait := min(time.Until(j.record.Due), j.session.config.Backend.Limit())
	return j.store(ctx, j.copy(j.record, wait))
}

// copy addresses the message to this queue and no other.
func (j *job) copy(r wire.Record, wait time.Duration) backend.Message {
	back := j.session.config.Back
	r.Mode = back.Mode
	r.Queue = back.Key
	r.Exchange = j.delivery.Exchange
	r.Key = j.delivery.RoutingKey
	r.Parked = 0
	// A copy has no AMQP expiration, so the subscriber takes that over.
	if ms, set := wire.Integer(j.delivery.Expiration); set && r.Expires.IsZero() {
		r.Expires = time.Now().Add(wait).Add(plan.DefaultMaxRounding).Add(wire.Milliseconds(ms))
	}
	return backend.Copy(j.delivery, r, wait)
}

func (j *job) store(ctx context.Context, m backend.Message) error {
	s := j.session
	if err := s.channel.ProvideWayBack(ctx); err != nil {
		return err
	}
	m.Publishing = wire.Fit(m.Publishing, s.traits.Frame)
	return s.config.Backend.Send(ctx, backend.Batch{Messages: []backend.Message{m}})
}

func (j *job) storeDeadLetter(ctx context.Context, death wire.Death) error {
	s := j.session
	death.Topic = s.config.Topic
	death.At = time.Now()
	if s.config.Back.Mode == plan.ToQueueWithKey {
		_ = s.channel.ProvideWayBack(ctx) // It only tells a requeue to keep routing keys.
	}
	letter := wire.Fit(wire.SealDeadLetter(j.delivery, death), s.traits.Frame)
	if err := s.config.Backend.StoreDeadLetters(ctx, s.config.Back, letter); err != nil {
		return err
	}
	uuid := j.uuid()
	s.config.Logger.Error("A message became a dead letter", errors.New(death.Reason),
		watermill.LogFields{"message_uuid": uuid, "cause": death.Cause, "attempts": death.Attempts})
	s.config.Hooks.DeadLettered(observe.DeadLettered{
		Topic: s.config.Topic, Queue: s.config.Back.Key, UUID: uuid, Handler: death.Handler,
		Cause: death.Cause, Reason: death.Reason, Attempts: death.Attempts,
	})
	return nil
}

// uuid is for reports. It is empty if the message cannot be decoded.
func (j *job) uuid() string {
	if j.handle != nil {
		return j.handle.UUID
	}
	if msg, err := wire.Decode(j.session.config.Unmarshal, j.delivery); err == nil {
		return msg.UUID
	}
	return ""
}
