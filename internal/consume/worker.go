package consume

import (
	"context"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// work hands out one job after another, until the session has no more.
func (s *session) work() {
	slot := attempt.NewSlot()
	defer slot.Close()
	for j := range s.starts {
		s.follow(j.handOut(slot))
	}
}

func (j *job) then(next fate) step         { return step{job: j, fate: next} }
func (j *job) needs(task func() fate) step { return step{job: j, fate: busy, task: task} }

// handOut gives the message to a handler, and waits for the outcome.
func (j *job) handOut(slot *attempt.Slot) step {
	s := j.session
	var expiry <-chan time.Time
	if !j.record.Due.IsZero() {
		time.Sleep(time.Until(j.record.Due)) // Any longer wait was spent aside.
	}
	if !j.record.Expires.IsZero() {
		if j.record.Expired(time.Now()) {
			return j.needs(j.expire)
		}
		expiry = time.After(time.Until(j.record.Expires))
	}
	msg, err := wire.Decode(s.config.Unmarshal, j.delivery)
	if err != nil {
		return j.needs(func() fate { return j.refuse(wire.CauseUndecodable, "cannot unmarshal the message: "+err.Error()) })
	}
	if j.mayBeCopied() {
		j.Preserve()
	}

	ctx, cancel := context.WithCancel(s.handlers)
	defer cancel()
	j.handle = j.newHandle(msg)
	msg.SetContext(attempt.With(ctx, j.handle))
	slot.Hold(j.handle)
	defer slot.Hold(nil)
	j.reportDelivery()

	if s.taking.Err() != nil {
		return j.then(queued)
	}
	select {
	case s.out <- msg: // The usual case, which is cheaper by itself.
	default:
		select {
		case s.out <- msg:
		case <-expiry:
			return j.needs(j.expire)
		case <-s.taking.Done():
			return j.then(queued)
		}
	}
	j.handedOut = true
	j.await(msg)
	return j.conclude(isClosed(msg.Acked()))
}

func (j *job) newHandle(msg *message.Message) *attempt.Handle {
	d := attempt.Delivery{
		UUID: msg.UUID, RoutingKey: j.delivery.RoutingKey, Due: j.record.Due,
		Number: j.record.Failures + 1, FailedAt: j.record.FailedAt,
		Owner: j,
	}
	switch {
	case j.repeated:
		d.Repeat = watermill.NewUUID()
	case j.record.Mode != "":
		d.Repeat = strconv.FormatInt(j.record.Due.UnixMilli(), 10) + "." + strconv.Itoa(d.Number)
	}
	return attempt.NewHandle(d, msg)
}

func (j *job) reportDelivery() {
	config := &j.session.config
	event := observe.Delivered{Topic: config.Topic, Queue: config.Back.Key, UUID: j.handle.UUID, Attempt: j.handle.Number}
	if !j.record.Due.IsZero() {
		event.Delayed = true
		event.Lateness = time.Since(j.record.Due)
	}
	config.Hooks.Delivered(event)
}

// await returns once the handler has answered, or has had its time.
func (j *job) await(msg *message.Message) {
	s := j.session
	select {
	case <-msg.Acked():
		return
	case <-msg.Nacked():
		// A handler that nacks by itself may still return an error that steers.
		select {
		case <-j.handle.Idle():
		case <-s.grace.Done():
		}
		return
	case <-s.grace.Done():
	}
	if !j.handle.AtWork() {
		return
	}

	// The retry middleware shows that a handler is still at it, and a Router
	// waits for such a one. After it has returned, the Router publishes and acks.
	s.overtime.Add(1)
	defer s.overtime.Add(-1)
	var afterwards <-chan time.Time
	for idle := j.handle.Idle(); ; {
		select {
		case <-idle:
			idle = nil
			afterwards = time.After(closeGrace)
			continue
		case <-msg.Acked():
		case <-msg.Nacked():
		case <-afterwards:
		case <-s.channel.Lost():
		}
		return
	}
}

// conclude turns the handler's answer into a step.
func (j *job) conclude(wasAcked bool) step {
	verdict := j.handle.End(wasAcked)
	switch {
	case verdict != nil:
		return j.needs(func() fate { return j.carryOut(*verdict) })
	case wasAcked:
		return j.then(acked)
	case j.Interrupted():
		return j.then(queued) // A failure during shutdown is not the message's.
	case j.handle.HasPolicy():
		return j.needs(func() fate { return j.carryOut(j.handle.Judge(attempt.ErrNacked)) })
	}
	return j.then(nacked)
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
