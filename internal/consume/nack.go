package consume

import (
	"fmt"
	"time"

	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// nackMemory is how long a nack explains returns that the broker counted.
const nackMemory = time.Minute

// nackRun is the nacks that a subscription's handlers have given since their last ack.
type nackRun struct {
	length int
	latest time.Time
}

// pause slows a run of nacks down where the queue counts no returns, and so has
// no limit to keep away from.
func (r nackRun) pause() time.Duration {
	const free, each, longest = 3, 200 * time.Microsecond, time.Second
	return min(time.Duration(max(r.length-free, 0))*each, longest)
}

// nacksInPlace is true where a nacked message must not be moved: a prefetch of
// 1 keeps the order through nacks, and an unknown limit needs the broker's count.
func (s *session) nacksInPlace() bool {
	return s.learned.pace.ceiling == 1 || s.traits.Limit.Then == LeftToBroker
}

// wasNackedHere tells whether our own nacks explain a job's returns, and it can afford another.
func (s *session) wasNackedHere(j *job) bool {
	limit := s.traits.Limit
	return s.nacksInPlace() && j.redelivered && time.Since(s.learned.nacks.latest) < nackMemory &&
		(limit.Then != Dropped || limit.EndlessNacks || j.history.counted < limit.Returns)
}

// onNack deals with a nacked message that no retry policy looks after. It is requeued or moved,
// perhaps after a pause, or given up on at its delivery limit.
func (s *session) onNack(j *job) {
	s.learned.nacks.latest = time.Now()
	s.learned.nacks.length++
	if s.config.NoRequeueOnNack {
		s.settle(j, j.discard())
		return
	}
	decided := s.traits.Limit.onNack(j.history, s.nacksInPlace() && !j.fillsFrame)
	back := rejected
	switch {
	case s.traits.Kind == Stream:
		decided = decision{action: proceed}
		back = unhandled
	case j.fillsFrame && decided.action == proceed:
		decided = decision{action: move, next: history{carried: j.history.total() + 1}}
	}
	if j.history.total() == 0 && decided.action == proceed {
		decided.wait = s.learned.nacks.pause()
	}
	switch {
	case decided.action == giveUp:
		s.settle(j, j.giveUp(fmt.Sprintf("the message was nacked, and had come back %d times", j.history.total())))
	case decided.action == proceed && decided.wait == 0:
		s.settle(j, back)
	default:
		s.startTask(j, func() outcome {
			if decided.action == move && j.move(decided.next, decided.wait) == nil {
				return copied
			}
			transport.Sleep(s.stages.taking, decided.wait)
			return back
		})
	}
}

// discard is a nack under NoRequeueOnNack.
func (j *job) discard() outcome {
	traits := j.session.traits
	switch {
	case traits.Kind == Stream: // It takes no rejections.
		return handled
	case j.fillsFrame && traits.Limit.Then != Dropped: // The broker's record of its death would not fit the frame.
		return j.refuse(wire.CauseRejected, "the message was nacked")
	}
	return discarded
}
