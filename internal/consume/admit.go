package consume

import (
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// A message may come early by clockSkew before we take it that a policy shortened its route.
	clockSkew = time.Second
	// One that is early by no more than workerSleep simply waits with its worker.
	workerSleep = 5 * time.Millisecond
	// mostEarly bounds the messages that wait here for their due time.
	mostEarly = 256
)

var errEarly = errors.New("a policy shortens the ladder's queues, or clocks differ: run `millpond doctor`")

// admit makes a job of a delivery, and decides what is first done with it.
func (s *session) admit(d *amqp091.Delivery) {
	j := newJob(s, d)
	s.acker.track(j.tag)
	s.held[j.tag] = j
	s.consumer.lastActive = j.arrived
	s.learnFrom(j, d)
	if j.turn != nil && !s.touching {
		s.touching = s.helpers.Go(s.touchTurns)
	}
	if s.stages.taking.ended() {
		s.joinBuffer(j) // It will only be given back.
		return
	}
	overrun, excused := s.learned.takenBack.recall(j)
	if overrun != nil {
		s.settle(j, j.fail(overrun.verdict()))
		return
	}
	if !j.record.Due.IsZero() && j.record.Due.Sub(j.arrived) > workerSleep {
		s.postpone(j)
		return
	}

	decided := s.traits.Limit.onArrival(j.history, circumstances{
		ordered: s.ordered(), windowOfOne: s.consumer.window == 1, sticky: s.traits.Kind != Elastic, excused: excused,
	})
	switch {
	case decided.action == proceed, s.wasNackedHere(j):
		s.learned.oneAtATime = max(s.learned.oneAtATime-1, 0)
		s.joinBuffer(j)
	case decided.action == isolate:
		s.beginIsolation(j)
	case decided.action == move:
		s.moveSuspect(j, decided.next, 0)
	default:
		s.settle(j, j.giveUp(fmt.Sprintf("the message came back %d times with no ack; it may be what stops its consumer", j.history.total())))
	}
}

// learnFrom notes what a delivery shows of the queue.
func (s *session) learnFrom(j *job, d *amqp091.Delivery) {
	learned := s.learned
	learned.pace.received(j.size)
	if s.traits.Kind == Stream {
		learned.position.received(j.offset)
	}
	switch {
	case j.redelivered && wire.IsCounted(*d) && s.traits.Type != Classic:
		learned.queueType = Quorum
	case learned.queueType == UnknownType && s.traits.Kind == Elastic && len(s.held) > s.consumer.quorumBound:
		// It is a guess: a quorum queue can overshoot too, if the new consumer overtook some nacks.
		learned.queueType = Classic
		s.stopConsumer() // The next one allows for what is held.
	}
	learned.redelivering = j.redelivered && learned.queueType == Quorum
}

// postpone deals with a message that is not due yet.
func (s *session) postpone(j *job) {
	early := j.record.Due.Sub(j.arrived)
	waitHere := func() outcome {
		transport.Sleep(s.stages.taking, time.Until(j.record.Due))
		return unhandled
	}
	hasRoom := s.tasks.early < mostEarly && (s.tasks.early+1)*j.size <= byteBudget
	switch {
	case early > clockSkew:
		s.startTask(j, func() outcome {
			s.config.Logger.Error("A message came early and is scheduled again", errEarly, watermill.LogFields{"early_by": early.String()})
			return j.keepTrying(j.reschedule)
		})
	case s.traits.Kind == Elastic && hasRoom, s.traits.Kind == Stream:
		s.startTaskAs(&s.tasks.early, j, waitHere)
	default: // The window cannot grow for it, so it is better off in the broker.
		s.startTask(j, func() outcome {
			if o, err := j.reschedule(s.stages.copying); err == nil {
				return o
			}
			return waitHere()
		})
	}
}
