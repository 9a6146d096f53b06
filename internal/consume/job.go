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
	// These never change.
	session     *session
	tag         uint64
	size        int
	arrived     time.Time
	history     history
	fingerprint fingerprint
	offset      int64 // in a stream
	// redelivered is true if the broker has delivered this very message before.
	redelivered bool
	// fillsFrame is true if its headers are so large that the broker's count of returns would not fit the
	// frame.
	fillsFrame bool
	// turn is nil unless the message takes turns.
	turn *turn

	// The session's lock guards these.
	queued  time.Time // when it joined the buffer
	started time.Time // when a worker got it, or zero while none has it
	overran error     // set if it outlasted the consumer timeout

	// The rest belongs to whoever has the job.
	delivery amqp091.Delivery // as wire.Open returns it
	record   wire.Record
	// payloadSaved is set while delivery has a payload that no handler shares.
	payloadSaved bool
	// repeated is true if a handler may have seen the message, a copy or a dead letter of it.
	repeated bool
	// handle is set once the message is decoded, and handedOut once a handler has it.
	handle    *attempt.Handle
	handedOut bool
	// failure goes with the outcome failed.
	failure *failure
	// turnEnded is set once the broker has confirmed to its dispatcher that it is done.
	turnEnded bool
}

func newJob(s *session, raw *amqp091.Delivery) *job {
	j := &job{
		session: s, tag: raw.DeliveryTag, size: len(raw.Body), arrived: time.Now(),
		redelivered: raw.Redelivered, fillsFrame: wire.FillsFrame(raw.Headers, s.traits.Frame),
	}
	queue := s.config.Back.Key
	j.delivery, j.record = wire.Open(*raw, queue)
	j.repeated = j.delivery.Redelivered || wire.HasDied(*raw)
	j.history = history{counted: wire.Returns(*raw), carried: j.record.Returns, suspicion: j.record.Suspicion}
	if plan.IsDead(queue) {
		wire.AddReason(*raw, j.delivery.Headers)
		// A letter is never moved, which would erase why it died. Listing it counts
		// as a return, and its queue has no limit.
		j.history = history{}
		j.fillsFrame = false
	}
	j.turn = turnOf(j)
	j.fingerprint = s.learned.takenBack.fingerprint(&j.delivery, &j.record)
	if s.traits.Kind == Stream {
		j.offset, _ = wire.Integer(raw.Headers[streamOffset])
	}
	return j
}

// again is a fresh job for the same delivery. A handler may still refer to the old one.
func (j *job) again() *job {
	next := *j
	next.repeated = j.repeated || j.handedOut
	next.payloadSaved = false
	next.handle = nil
	next.handedOut = false
	return &next
}

// SavePayload implements attempt.Owner. It clones the payload, so that a copy has the original
// even if a handler changes it. Doing this for every message would slow the consuming of 64 KiB
// payloads by an eighth.
func (j *job) SavePayload() {
	if !j.payloadSaved {
		j.delivery.Body = bytes.Clone(j.delivery.Body)
		j.payloadSaved = true
	}
}

// Interrupted implements attempt.Owner. A failure is then no longer the message's own.
func (j *job) Interrupted() bool {
	s := j.session
	// The last two end handling as well, but only a moment later.
	return s.stages.handling.ended() || s.sub.group.owner.Context().Err() != nil || s.channel.Context().Err() != nil
}
