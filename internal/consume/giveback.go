package consume

import (
	"maps"
	"slices"
)

// Messages go back to their queue when they have waited too long, and when a session
// ends. A quorum queue counts that against them, so one that is endangered, by being
// near its delivery limit, is moved instead.

// giveBackBuffer empties the buffer. The consumer must have stopped, or it would get the messages
// again.
func (s *session) giveBackBuffer() {
	var safe []*job
	for _, j := range s.buffer.jobs {
		if next, endangered := s.moveInsteadOfReturn(j); endangered {
			s.startTask(j, nil, func() outcome { return j.moveOr(givenBack, next, 0) })
		} else {
			safe = append(safe, j)
		}
	}
	s.buffer = buffer{}
	s.giveBack(safe)
}

func (s *session) giveBack(jobs []*job) {
	tags := make([]uint64, len(jobs))
	for i, j := range jobs {
		tags[i] = j.tag
		delete(s.held, j.tag)
	}
	s.channel.GiveBack(s.stages.copying, tags)
	if len(tags) > 0 && s.learned.queueType != Classic {
		s.learned.amongReturned = true
	}
	// The acker forgets them only after their nacks, or an ack with `multiple` could cover them first.
	for _, tag := range tags {
		s.acker.forget(tag)
	}
}

// moveInsteadOfReturn tells whether a job is endangered, and what history its copy would have.
func (s *session) moveInsteadOfReturn(j *job) (next history, endangered bool) {
	if s.traits.Kind == Stream {
		return history{}, false
	}
	decided := s.traits.Limit.onGiveBack(j.history, s.ordered())
	if decided.action != move && j.bulky {
		return history{carried: j.history.carried}, true
	}
	return decided.next, decided.action == move
}

// endangered is all such jobs, with the histories of their copies.
func (s *session) endangered() map[*job]history {
	all := map[*job]history{}
	for _, j := range s.held {
		if next, endangered := s.moveInsteadOfReturn(j); endangered {
			all[j] = next
		}
	}
	return all
}

// moveEndangered is for the end of a session. What it cannot move goes back with the rest.
func (s *session) moveEndangered() {
	moves := map[*job]chan error{}
	for j, next := range s.endangered() {
		result := make(chan error, 1)
		moves[j] = result
		go func() { result <- j.move(next, 0) }()
	}
	for j, result := range moves {
		if <-result == nil {
			s.settle(j, copied)
		}
	}
}

// mustStayFirst lists the deliveries that a quorum queue would put out of order,
// if its limit leaves room to prevent that.
func (s *session) mustStayFirst() []uint64 {
	tags := slices.Sorted(maps.Keys(s.held))
	if len(tags) == 0 || !s.ordered() || !s.learned.amongReturned || s.traits.Kind != Elastic {
		return nil
	}
	if s.held[tags[0]].history.counted+suspectAfter >= s.traits.Limit.Returns/2 {
		return nil
	}
	return tags
}
