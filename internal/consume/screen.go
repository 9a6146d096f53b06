package consume

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// A message may come early by clockSkew before we take it that a policy
	// shortened its route. Up to jitter it simply waits with its worker.
	clockSkew = time.Second
	jitter    = 5 * time.Millisecond
	// mostEarly bounds the messages that wait here for their due time.
	mostEarly = 256
	// stickyCaution is for how many messages a sticky consumer keeps a window
	// of 1 after a suspect. It cannot shrink in time for each.
	stickyCaution = 1000
	// patienceInPlace is the count of returns up to which a suspect may share its process.
	patienceInPlace = 10
	// nextSuspectAfter keeps a second suspect away while the first is handled. It
	// would come straight back, and each trip past a consumer that is being cancelled can count.
	nextSuspectAfter = 200 * time.Millisecond
)

// turn is taken while a suspect is with a handler anywhere in this process. So
// a message that kills the process is not blamed on the suspects of other queues.
var turn atomic.Bool

var errEarly = errors.New("a policy shortens the ladder's queues, or clocks differ: run `millpond doctor`")

// hold takes a delivery in.
func (s *session) hold(d *amqp091.Delivery) *job {
	j := newJob(s, d, time.Now())
	s.acker.take(j.tag)
	s.held[j.tag] = j
	s.flowed = j.arrived
	s.pace.received(j.size)
	if j.cameBack && wire.IsCounted(*d) && !s.traits.Classic {
		s.quorum = true
		s.additive = false
	}
	s.amongReturned = j.cameBack && s.quorum
	if s.kind == Stream {
		s.position.received(j.offset)
	}
	// A quorum queue can overshoot too, if the new consumer overtook some nacks.
	if len(s.held) > s.most && !s.additive && !s.quorum && s.kind == Elastic {
		s.additive = true
		s.cancel() // The next consumer allows for that.
	}
	return j
}

// admit decides what is first done with a delivery.
func (s *session) admit(d *amqp091.Delivery) {
	j := s.hold(d)
	if s.taking.Err() != nil {
		s.wait(j) // It will only be given back.
		return
	}
	cause, excused := s.takenBack.recall(j)
	if cause != nil {
		s.setAside(j, func() fate { return j.carryOut(cause.verdict()) })
		return
	}
	if !j.record.Due.IsZero() && j.record.Due.Sub(j.arrived) > jitter {
		s.postpone(j)
		return
	}

	limit := s.traits.Limit
	r := limit.onArrival(j.history, circumstances{ordered: s.ordered(), single: s.size == 1, sticky: s.kind != Elastic, excused: excused})
	nackedHere := s.nacksInPlace() && j.cameBack && time.Since(s.lastNack) < nackMemory
	if nackedHere && (limit.Keeper != Nobody || limit.EndlessNacks || j.history.counted < limit.Returns) {
		r = ruling{course: proceed}
	}
	switch r.course {
	case proceed:
		s.caution = max(s.caution-1, 0)
		s.wait(j)
	case isolate:
		s.beginIsolation(j)
	case move:
		s.moveSuspect(j, r.next, 0)
	case convict:
		reason := fmt.Sprintf("the message came back %d times with no ack; it may be what stops its consumer", j.history.total())
		s.setAside(j, func() fate { return j.giveUp(reason) })
	}
}

// wait puts a new job in line for a worker.
func (s *session) wait(j *job) {
	s.enqueue(j)
	spare := len(s.waiting) - (s.config.Concurrency - s.working)
	if spare <= 0 && s.taking.Err() == nil && !s.shedding {
		return
	}
	s.watchWaiting()
	if s.waitingBytes > mostBytes && spare > 0 && s.kind != Fixed && !s.shedding {
		s.shed()
		s.pace.received(j.size)
	}
	if s.shedding {
		if _, endangered := s.endangered(j); !endangered {
			j.delivery.Body = nil // It will only be given back.
		}
	}
}

// postpone deals with a message that is not due yet.
func (s *session) postpone(j *job) {
	early := j.record.Due.Sub(j.arrived)
	if early > clockSkew {
		s.setAside(j, func() fate {
			s.config.Logger.Error("A message came early and is scheduled again", errEarly, watermill.LogFields{"early_by": early.String()})
			return j.replace(j.reschedule)
		})
		return
	}
	// Where the window cannot make room for it, it waits in the broker.
	roomy := s.kind == Elastic && s.early < mostEarly && (s.early+1)*j.size <= byteBudget || s.kind == Stream
	if roomy {
		j.aside = asideEarly
		s.early++
	}
	s.setAside(j, func() fate {
		if !roomy && j.reschedule(s.copying) == nil {
			return acked
		}
		s.pause(time.Until(j.record.Due))
		return queued
	})
}

// beginIsolation makes j the suspect, which the session hands out once it holds nothing else.
func (s *session) beginIsolation(j *job) {
	s.caution = 1
	if s.kind != Elastic {
		s.caution = stickyCaution
	}
	switch next := s.traits.Limit.isolated(j.history); {
	case s.suspect != nil:
		s.moveSuspect(j, next, nextSuspectAfter)
	case s.kind != Elastic && s.size > 1:
		s.moveSuspect(j, next, 0)
	default:
		s.suspect = j
	}
}

func (s *session) dispatchSuspect() {
	j := s.suspect
	if len(s.held) > 1 || !j.started.IsZero() || s.size != 1 || !s.ending.IsZero() {
		return
	}
	s.hasTurn = turn.CompareAndSwap(false, true)
	// While its count is low, a message is better off in its place than with the turn.
	if s.hasTurn || j.history.suspicion == wire.Unsuspected && j.history.counted < min(patienceInPlace, s.traits.Limit.Returns-1) {
		s.start(j)
		return
	}
	s.suspect = nil
	s.moveSuspect(j, s.traits.Limit.isolated(j.history), time.Second)
}

func (s *session) endIsolation() {
	s.suspect = nil
	if s.hasTurn {
		s.hasTurn = false
		turn.Store(false)
	}
}

// moveSuspect hands the message out as any other if it cannot be moved.
func (s *session) moveSuspect(j *job, next history, wait time.Duration) {
	j.aside = asideMoving
	s.moving++
	if s.kind == Elastic {
		s.unproven = true
	} else {
		s.caution = stickyCaution
	}
	s.setAside(j, func() fate { return j.moveOr(queued, next, wait) })
}

func (j *job) moveOr(otherwise fate, next history, wait time.Duration) fate {
	if j.move(next, wait) != nil {
		return otherwise
	}
	return acked
}
