package consume

import (
	"maps"
	"slices"
	"time"
)

// Messages go back to their queue when they have waited too long, and when a session ends.

// watchWaiting makes the loop look at the waiting messages in time.
func (s *session) watchWaiting() {
	if !s.watching && len(s.waiting) > 0 && s.kind != Fixed {
		s.watching = true
		s.overdue.Reset(time.Until(s.waiting[0].queued.Add(longestWait)))
	}
}

// checkWaiting gives up messages that are stuck behind slow ones.
func (s *session) checkWaiting() {
	s.watching = false
	if len(s.waiting) > 0 && s.kind != Fixed && time.Since(s.waiting[0].queued) >= longestWait {
		s.shed()
		return
	}
	s.watchWaiting()
}

func (s *session) shed() {
	s.shedding = true
	s.troubled = true
	s.pace.reset()
}

func (s *session) giveBackWaiting() {
	var plain []*job
	for _, j := range s.waiting {
		if next, endangered := s.endangered(j); endangered {
			s.setAside(j, func() fate { return j.moveOr(released, next, 0) })
		} else {
			plain = append(plain, j)
		}
	}
	s.waiting = nil
	s.waitingBytes = 0
	s.shedding = false
	s.release(plain)
}

func (s *session) release(jobs []*job) {
	tags := make([]uint64, len(jobs))
	for i, j := range jobs {
		tags[i] = j.tag
		delete(s.held, j.tag)
	}
	s.channel.Release(s.copying, tags)
	s.amongReturned = s.amongReturned || len(tags) > 0 && !s.additive
	// Until now an ack of many must not cover them.
	for _, tag := range tags {
		s.acker.Forget(tag)
	}
}

// endangered tells whether a return would harm a blameless message, and what
// history its copy has instead.
func (s *session) endangered(j *job) (history, bool) {
	if s.kind == Stream {
		return history{}, false
	}
	r := s.traits.Limit.onRelease(j.history, s.ordered())
	if r.course != move && j.bulky {
		return history{carried: j.history.carried}, true
	}
	return r.next, r.course == move
}

func (s *session) anyEndangered() bool {
	for _, j := range s.held {
		if _, endangered := s.endangered(j); endangered {
			return true
		}
	}
	return false
}

// moveEndangered is for the end of a session. What it cannot move goes back with the rest.
func (s *session) moveEndangered() {
	moving := 0
	steps := make(chan step)
	for _, j := range s.held {
		if next, endangered := s.endangered(j); endangered {
			moving++
			go func() { steps <- j.then(j.moveOr(queued, next, 0)) }()
		}
	}
	for range moving {
		if done := <-steps; done.fate == acked {
			s.settle(done.job, acked)
		}
	}
}

// mustStayFirst lists the deliveries that a quorum queue would put out of order,
// if its limit leaves room to prevent that.
func (s *session) mustStayFirst() []uint64 {
	tags := slices.Sorted(maps.Keys(s.held))
	if len(tags) == 0 || !s.ordered() || !s.amongReturned || s.kind != Elastic {
		return nil
	}
	if s.held[tags[0]].history.counted+suspectAfter >= s.traits.Limit.Returns/2 {
		return nil
	}
	return tags
}
