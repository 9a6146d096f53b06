package consume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// clockSkew is how early a message may come before we take it that a policy
// shortened its route. Up to then it waits here.
const clockSkew = time.Second

// job is one delivery on its way through a worker.
type job struct {
	*Workers
	source  Source
	opened  amqp091.Delivery
	record  wire.Record
	returns int
	died    bool
	handle  attempt.Handle
}

func (w *Workers) process(d Delivery) {
	j := &job{Workers: w, source: d.Source, returns: wire.Returns(d.Delivery), died: wire.HasDied(d.Delivery)}
	j.opened, j.record = wire.Open(d.Delivery, w.Queue)
	if plan.IsDead(w.Queue) {
		j.opened = wire.Explain(d.Delivery, j.opened)
	}
	if !j.awaitDue() {
		return
	}
	msg, err := wire.Decode(j.Unmarshal, j.opened)
	if err != nil {
		j.refuse(wire.CauseUndecodable, "cannot unmarshal the message: "+err.Error())
		return
	}
	j.handle.UUID = msg.UUID
	if limit := j.source.Limit().Bury; limit > 0 && j.returns >= limit {
		j.refuse(wire.CauseDeliveryLimit, fmt.Sprintf("delivered %d times with no ack", j.returns))
		return
	}
	j.handOut(msg)
}

// awaitDue returns false if the delivery is not to be handed out.
func (j *job) awaitDue() bool {
	if j.record.Due.IsZero() {
		return true
	}
	early := time.Until(j.record.Due)
	if early > clockSkew {
		j.Logger.Error("A message came early and is scheduled again",
			errors.New("a policy shortens the ladder's queues, or clocks differ: run `millpond doctor`"),
			watermill.LogFields{"early_by": early.String()})
		j.replace(func(ctx context.Context) error {
			err := j.reschedule(ctx, j.record, early)
			if errors.Is(err, plan.ErrDelayTooLong) {
				// It comes back early once more, and waits again.
				limit, _ := plan.Plugin{}.Limit()
				err = j.reschedule(ctx, j.record, limit)
			}
			return err
		})
		return false
	}
	return early <= 0 || transport.Sleep(j.ctx, early)
}

func (j *job) handOut(msg *message.Message) {
	var expiry <-chan time.Time
	if !j.record.Expires.IsZero() {
		if j.record.Expired(time.Now()) {
			j.expire()
			return
		}
		expiry = time.After(time.Until(j.record.Expires))
	}

	ctx, cancel := context.WithCancel(j.ctx)
	defer cancel()
	j.describe()
	msg.SetContext(attempt.With(ctx, &j.handle))
	select {
	case j.Out <- msg:
		j.await(msg)
	case <-expiry:
		j.expire()
	case <-j.source.Lost():
	case <-j.ctx.Done():
	}
}

func (j *job) expire() {
	j.refuse(wire.CauseExpired, "the message expired at "+j.record.Expires.UTC().Format(time.RFC3339Nano))
}

// describe fills the handle in, and reports the delivery.
func (j *job) describe() {
	h, crashing := &j.handle.Delivery, j.source.Limit().Crashing
	h.Number, h.FailedAt = j.record.Failures+1, j.record.FailedAt
	h.Crashing = crashing > 0 && j.returns >= crashing
	h.Subscription, h.Owner = j.ctx, j
	switch {
	case j.opened.Redelivered || j.died:
		h.Trip = watermill.NewUUID()
	case j.record.Mode != "":
		h.Trip = strconv.FormatInt(j.record.Due.UnixMilli(), 10) + "." + strconv.Itoa(h.Number)
	}

	event := observe.Delivered{Topic: j.Topic, Queue: j.Queue, UUID: h.UUID, Attempt: h.Number}
	if !j.record.Due.IsZero() {
		event.Delayed, event.Lateness = true, time.Since(j.record.Due)
	}
	j.Hooks.Delivered(event)
}

// await settles a message that a handler has.
func (j *job) await(msg *message.Message) {
	select {
	case <-msg.Acked():
	case <-msg.Nacked():
		// A handler that nacks by itself may still return an error that steers.
		select {
		case <-j.handle.Idle():
		case <-j.ctx.Done():
		}
	case <-j.subscriber.Done():
	case <-j.overdue.Done():
	}
	acked, tag := isClosed(msg.Acked()), j.opened.DeliveryTag
	verdict := j.handle.End(acked)
	switch {
	case !acked && (j.ctx.Err() != nil || j.subscriber.Err() != nil):
		// A failure during shutdown is not the message's. The source takes it back.
	case verdict != nil:
		j.replace(func(ctx context.Context) error { return j.enforce(ctx, *verdict) })
	case acked:
		j.source.Ack(tag)
	default:
		j.source.Reject(tag, !j.NoRequeueOnNack)
	}
}

// Preserve implements attempt.Owner.
func (j *job) Preserve() { j.opened.Body = bytes.Clone(j.opened.Body) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
