package consume

import (
	"fmt"
	"time"

	"github.com/millpond-go/millpond/internal/wire"
)

// nackMemory is how long a nack explains returns that the broker counted.
const nackMemory = time.Minute

// nacksInPlace is true where a nacked message must not be moved: a prefetch of
// 1 keeps the order through nacks, and an unknown limit needs the broker's count.
func (s *session) nacksInPlace() bool { return s.pace.ceiling == 1 || s.traits.Limit.Keeper == Unknown }

// onNack brings a message back that no retry policy looks after.
func (s *session) onNack(j *job) {
	s.lastNack = time.Now()
	s.nacksInARow++
	limit := s.traits.Limit
	stream := s.kind == Stream
	switch {
	case s.config.NoRequeueOnNack && stream:
		s.settle(j, acked)
		return
	case s.config.NoRequeueOnNack && j.bulky && limit.Keeper != Nobody:
		// The broker's record of its death would not fit the frame.
		s.setAside(j, func() fate { return j.refuse(wire.CauseRejected, "the message was nacked") })
		return
	case s.config.NoRequeueOnNack:
		s.settle(j, discarded)
		return
	}
	r := limit.onNack(j.history, s.nacksInPlace() && !j.bulky)
	if j.bulky && r.course == proceed && !stream {
		r = ruling{course: move, next: history{carried: j.history.total() + 1}}
	}
	back := rejected
	if stream {
		r = ruling{course: proceed}
		back = queued
	}
	if j.history.total() == 0 && r.course == proceed {
		r.wait = uncountedPause(s.nacksInARow)
	}
	switch {
	case r.course == convict:
		reason := fmt.Sprintf("the message was nacked, and had come back %d times", j.history.total())
		s.setAside(j, func() fate { return j.giveUp(reason) })
	case r.course == proceed && r.wait == 0:
		s.settle(j, back)
	default:
		s.setAside(j, func() fate {
			if r.course == move && j.move(r.next, r.wait) == nil {
				return acked
			}
			s.pause(r.wait)
			return back
		})
	}
}

// uncountedPause slows a run of nacks down where the queue counts no returns,
// and so has no limit to keep away from.
func uncountedPause(nacksInARow int) time.Duration {
	const free, each, longest = 3, 200 * time.Microsecond, time.Second
	return min(time.Duration(max(nacksInARow-free, 0))*each, longest)
}
