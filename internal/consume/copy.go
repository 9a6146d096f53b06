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
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// The functions in this file replace a delivery with a copy: a retry, a dead letter,
// or the same message with a fresh count. They wait for the broker's confirm, so
// they run in tasks.

const (
	// The pause after a retry or a dead letter could not be stored grows within these bounds.
	firstCopyPause = time.Second
	lastCopyPause  = 30 * time.Second
	// movePause is how long no other move is tried after one has failed, as under an alarm.
	movePause = time.Minute
)

var errMovesPaused = errors.New("a move failed a moment ago")

// failure is a verdict on a message, and how many attempts the message has had.
type failure struct {
	attempt.Verdict
	attempts int
}

// fail notes the verdict on an attempt.
func (j *job) fail(v attempt.Verdict) outcome {
	j.failure = &failure{Verdict: v, attempts: j.record.Failures + 1}
	return failed
}

// refuse asks for a dead letter that no attempt has led to.
func (j *job) refuse(cause, reason string) outcome {
	j.failure = &failure{Verdict: attempt.Verdict{Cause: cause, Reason: reason}, attempts: j.record.Failures}
	return failed
}

func (j *job) expire() outcome {
	return j.refuse(wire.CauseExpired, "the message expired at "+j.record.Expires.UTC().Format(time.RFC3339Nano))
}

// giveUp ends a message that is past its delivery limit.
func (j *job) giveUp(reason string) outcome {
	if j.session.traits.Limit.Then == ToOwnExchange && !j.fillsFrame {
		return discarded
	}
	return j.refuse(wire.CauseDeliveryLimit, reason)
}

// storeFailure is the task that follows the outcome failed.
func (j *job) storeFailure() outcome {
	return j.keepTrying(func(ctx context.Context) (outcome, error) { return j.carryOut(ctx, *j.failure) })
}

// CarryOut implements attempt.Owner. The message is acked already, so the end of
// its session must not stop the copy.
func (j *job) CarryOut(v attempt.Verdict) error {
	if j.turn != nil {
		j.turn.ackedEarly.Store(true)
	}
	_, err := j.carryOut(context.Background(), failure{Verdict: v, attempts: j.record.Failures + 1})
	return err
}

// keepTrying calls store, and returns its outcome. After a failure it pauses, and then gives the
// message back to its queue, or calls store again if the message cannot afford a return.
func (j *job) keepTrying(store func(context.Context) (outcome, error)) outcome {
	s := j.session
	pauses := backoff.ExponentialBackOff{InitialInterval: firstCopyPause, Multiplier: 2, MaxInterval: lastCopyPause}
	for range min(j.history.counted, 5) { // The pause goes on growing from one delivery to the next.
		pauses.NextBackOff()
	}
	for {
		stored, err := store(s.stages.copying)
		if err == nil {
			return stored
		}
		if s.stages.copying.ended() {
			return unhandled
		}
		s.sub.report(observe.Storing, "Cannot store a retry or dead letter, or reach the dispatcher of its key; the message stays in its queue", err)
		if !transport.Sleep(s.stages.taking, pauses.NextBackOff()) {
			return unhandled
		}
		// One more return could end a message that has attempts left, so then it stays here.
		if j.history.counted < s.traits.Limit.Returns && !j.fillsFrame && s.traits.Kind != Stream {
			return givenBack
		}
	}
}

// carryOut tries once to store a retry or a dead letter.
func (j *job) carryOut(ctx context.Context, f failure) (outcome, error) {
	if f.Cause == "" {
		err := j.storeRetry(ctx, f)
		if !errors.Is(err, plan.ErrDelayTooLong) {
			return copied, err
		}
		f.Cause = wire.CauseFailed
		f.Reason = fmt.Sprintf("cannot retry: %v: %s", err, f.Reason)
	}
	return deadLettered, j.storeDeadLetter(ctx, f)
}

func (j *job) storeRetry(ctx context.Context, f failure) error {
	now := time.Now()
	r := wire.Record{Due: now.Add(f.Wait), Expires: j.record.Expires, Failures: j.record.Failures, FailedAt: j.record.FailedAt, Entry: j.record.Entry}
	if !f.Snooze {
		r.Failures++
		if r.FailedAt.IsZero() {
			r.FailedAt = now
		}
	} else if !r.FailedAt.IsZero() && !j.record.Due.IsZero() {
		// A snooze costs none of the time for retries, so the start of that moves with the due time.
		r.FailedAt = r.FailedAt.Add(r.Due.Sub(j.record.Due))
	}
	err := j.store(ctx, j.copy(r, f.Wait))
	if err == nil {
		config := j.session.config
		config.Hooks.Retried(observe.Retried{
			Topic: config.Topic, Queue: config.Back.Key, UUID: j.uuid(), Handler: f.Handler,
			Attempt: f.attempts, Wait: f.Wait, Snoozed: f.Snooze,
		})
	}
	return err
}

// move replaces the message with a copy that has this history, and comes after wait.
func (j *job) move(next history, wait time.Duration) error {
	s := j.session
	if time.Now().UnixNano() < s.sub.noMovesUntil.Load() {
		return errMovesPaused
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
	err := j.store(s.stages.copying, m)
	if err != nil && !s.stages.copying.ended() {
		s.sub.noMovesUntil.Store(time.Now().Add(movePause).UnixNano())
		s.sub.report(observe.Storing, "Cannot move a message that keeps coming back, so the broker's count of its returns stands", err)
	}
	return err
}

func (j *job) moveOr(otherwise outcome, next history, wait time.Duration) outcome {
	if j.move(next, wait) != nil {
		return otherwise
	}
	return copied
}

// reschedule sends a message that came early round again.
func (j *job) reschedule(ctx context.Context) (outcome, error) {
	wait := time.Until(j.record.Due)
	if _, tooLong := j.session.config.Backend.Round(wait); tooLong != nil {
		wait = 30 * 24 * time.Hour // Every backend holds that. It then comes early once more, and waits again.
	}
	return copied, j.store(ctx, j.copy(j.record, wait))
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
	if j.turn != nil {
		return j.handBack(ctx, m)
	}
	if err := s.channel.DeclareWayBack(ctx); err != nil {
		return err
	}
	m.Publishing = wire.Fit(m.Publishing, s.traits.Frame)
	return s.config.Backend.Send(ctx, []backend.Message{m})
}

func (j *job) storeDeadLetter(ctx context.Context, f failure) error {
	s := j.session
	death := wire.Death{
		Cause: f.Cause, Reason: f.Reason, Topic: s.config.Topic, Handler: f.Handler, Subscriber: f.Subscriber,
		Attempts: f.attempts, At: time.Now(), Entry: j.record.Entry,
	}
	if s.config.Back.Mode == plan.ToQueueWithKey {
		_ = s.channel.DeclareWayBack(ctx) // It only tells a requeue to keep routing keys.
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
