package consume

import (
	"bytes"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// job is one delivery, from its arrival until it is settled. The session
// owns it, except while a worker or a task has it.
type job struct {
	session *session
	// These never change.
	tag         uint64
	size        int
	arrived     time.Time
	history     history
	fingerprint fingerprint
	offset      int64 // in a stream
	// cameBack is true if this very message was delivered before, and repeated
	// if a copy or a dead letter of it was.
	cameBack, repeated bool
	// bulky headers leave the broker no room to count a return.
	bulky bool

	// The session's lock guards these.
	queued  time.Time // when it began to wait for a worker
	started time.Time // when a worker got it, or zero while none has it
	aside   aside
	overran error // set if it outlasted the consumer timeout

	delivery  amqp091.Delivery // opened
	record    wire.Record
	preserved bool
	handle    *attempt.Handle
	handedOut bool
}

// aside is what kind of task a job is with.
type aside uint8

const (
	asideOther  aside = iota
	asideEarly        // It waits for its due time.
	asideMoving       // It is a suspect that is being moved.
)

func newJob(s *session, raw *amqp091.Delivery, now time.Time) *job {
	j := &job{
		session: s, tag: raw.DeliveryTag, size: len(raw.Body), arrived: now, queued: now,
		cameBack: raw.Redelivered, bulky: wire.IsBulky(raw.Headers, s.traits.Frame),
	}
	queue := s.config.Back.Key
	j.delivery, j.record = wire.Open(*raw, queue)
	j.repeated = j.delivery.Redelivered || wire.HasDied(*raw)
	j.history = history{counted: wire.Returns(*raw), carried: j.record.Returns, suspicion: j.record.Suspicion}
	if plan.IsDead(queue) {
		j.delivery = wire.Explain(*raw, j.delivery)
		// A letter is never moved, which would erase why it died. Listing it counts
		// as a return, and its queue has no limit.
		j.history = history{}
		j.bulky = false
	}
	j.fingerprint = s.takenBack.fingerprint(&j.delivery, &j.record)
	if s.kind == Stream {
		j.offset, _ = wire.Integer(raw.Headers[streamOffset])
	}
	return j
}

// again is a fresh job for the same delivery.
func (j *job) again() *job {
	next := *j
	next.repeated = j.repeated || j.handedOut
	next.preserved = false
	next.handle = nil
	next.handedOut = false
	return &next
}

// Preserve implements attempt.Owner.
func (j *job) Preserve() {
	if !j.preserved {
		j.delivery.Body = bytes.Clone(j.delivery.Body)
		j.preserved = true
	}
}

// Interrupted implements attempt.Owner. A failure is then no longer the message's own.
func (j *job) Interrupted() bool {
	s := j.session
	return s.handlers.Err() != nil || s.subscriber.Err() != nil || isClosed(s.channel.Lost())
}

// mayBeCopied is true if a nack or a shutdown could need the payload as it arrived.
func (j *job) mayBeCopied() bool {
	return j.repeated || j.bulky || j.session.kind == Stream || j.session.traits.Limit.threshold() == 1
}

// fate is what becomes of a job next.
type fate uint8

const (
	acked     fate = iota // It is done with, or a copy has its place.
	nacked                // Its handler said no, and no policy decides.
	rejected              // It goes back, and that counts against it.
	discarded             // The broker dead-letters or drops it.
	released              // It goes back, whatever that costs.
	queued                // It waits for a worker, or for the session to give it back.
	busy                  // It needs a task.
)

// step is what a worker or a task tells the session.
type step struct {
	job  *job
	fate fate
	// task does what may take a while, on a goroutine of its own.
	task func() fate
}
