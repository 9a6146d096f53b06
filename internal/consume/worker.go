package consume

import (
	"context"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/observe"
)

// startWork gives a job to a worker, of which one must be free.
func (s *session) startWork(j *job) {
	j.started = time.Now()
	s.working++
	s.toWorkers <- j
}

// work is a worker. It hands out one job after another, until the session has no more.
// handle is its place among the subscription's handles.
func (s *session) work(handle *atomic.Pointer[attempt.Handle]) {
	for j := range s.toWorkers {
		s.endWork(j, j.handOut(handle))
	}
}

func (s *session) endWork(j *job, o outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.checkLoss() // A handler that gives up at once has still had the message until now.
	s.working--
	s.learned.pace.finished(time.Since(j.started))
	j.started = time.Time{}
	if o == handled {
		s.learned.nacks.length = 0
	}
	if j == s.isolation.suspect {
		s.isolation.end()
	}
	if j.overran != nil && j.handedOut {
		s.learned.takenBack.remember(j.fingerprint, &overrun{err: j.overran, handle: j.handle})
	}
	s.settleAndSteer(j, o)
}

// handOut gives the message to a handler, and waits for the outcome. Meanwhile [HandleOf] finds it in handle.
func (j *job) handOut(handle *atomic.Pointer[attempt.Handle]) outcome {
	s := j.session
	if !j.record.Due.IsZero() {
		time.Sleep(time.Until(j.record.Due)) // A task has waited for all but the last moment.
	}
	var expiry <-chan time.Time
	if !j.record.Expires.IsZero() {
		if j.record.Expired(time.Now()) {
			return j.expire()
		}
		expiry = time.After(time.Until(j.record.Expires))
	}
	if j.turn != nil {
		if o, mayStart := j.claimTurn(); !mayStart {
			return o
		}
	}
	msg, err := wire.Decode(s.config.Unmarshal, j.delivery)
	if err != nil {
		return j.refuse(wire.CauseUndecodable, "cannot unmarshal the message: "+err.Error())
	}
	// A handler may change the payload, so a copy needs the original saved first. The retry middleware
	// saves it itself. In these cases a nack or a shutdown can make a copy too.
	if j.repeated || j.fillsFrame || s.traits.Kind == Stream || s.traits.Limit.threshold() == 1 {
		j.SavePayload()
	}

	ctx, cancel := context.WithCancel(s.stages.handling.Context)
	defer cancel()
	j.handle = attempt.New(j.describe(msg), msg)
	handle.Store(j.handle)
	defer handle.Store(nil)
	msg.SetContext(attempt.With(ctx, j.handle))
	j.reportDelivery()

	if s.stages.taking.ended() {
		return unhandled
	}
	select {
	case s.sub.out <- msg:
	case <-expiry:
		return j.expire()
	case <-s.stages.taking.Done():
		return unhandled
	}
	j.handedOut = true
	j.awaitHandler(msg)
	return j.readAnswer(msg)
}

// describe is what the retry middleware and the handler are told.
func (j *job) describe(msg *message.Message) attempt.Delivery {
	d := attempt.Delivery{
		UUID: msg.UUID, RoutingKey: j.delivery.RoutingKey, Due: j.record.Due, Entry: j.record.Entry,
		Number: j.record.Failures + 1, FailedAt: j.record.FailedAt,
		Owner: j,
	}
	switch {
	case j.repeated:
		d.Repeat = watermill.NewUUID()
	case j.record.Mode != "":
		d.Repeat = strconv.FormatInt(j.record.Due.UnixMilli(), 10) + "." + strconv.Itoa(d.Number)
	}
	return d
}

func (j *job) reportDelivery() {
	config := j.session.config
	event := observe.Delivered{Topic: config.Topic, Queue: config.Back.Key, UUID: j.handle.UUID, Attempt: j.handle.Number}
	if !j.record.Due.IsZero() {
		event.Delayed = true
		event.Lateness = time.Since(j.record.Due)
	}
	config.Hooks.Delivered(event)
}

// awaitHandler returns once the handler has answered, or has had its time. If the retry
// middleware shows that it is still at work then, it gets overtime: it is awaited until it
// returns or the channel is lost, since a Router waits for it too.
func (j *job) awaitHandler(msg *message.Message) {
	s := j.session
	select {
	case <-msg.Acked():
		return
	case <-msg.Nacked():
		// A handler that nacks by itself may still return an error that steers its retry.
		select {
		case <-j.handle.Idle():
		case <-s.stages.awaiting.Done():
		}
		return
	case <-s.stages.awaiting.Done():
	}
	if !j.handle.AtWork() {
		return
	}

	s.sub.overtime.Add(1)
	defer s.sub.overtime.Add(-1)
	var tooLate <-chan time.Time
	for idle := j.handle.Idle(); ; {
		select {
		case <-idle: // The Router has yet to publish the handler's output, and to ack.
			idle = nil
			tooLate = time.After(closeGrace)
			continue
		case <-msg.Acked():
		case <-msg.Nacked():
		case <-tooLate:
		case <-s.channel.Context().Done():
		}
		return
	}
}

// readAnswer turns what the handler and the retry middleware said into an outcome.
func (j *job) readAnswer(msg *message.Message) outcome {
	acked := false
	select {
	case <-msg.Acked():
		acked = true
	default:
	}
	verdict := j.handle.TakeVerdict(acked)
	switch {
	case verdict != nil:
		return j.fail(*verdict)
	case acked:
		return handled
	case j.Interrupted():
		return unhandled // A failure during shutdown is not the message's.
	}
	if v, hasPolicy := j.handle.Judge(attempt.ErrNacked); hasPolicy {
		return j.fail(v)
	}
	return nacked
}
