package consume

import (
	"maps"
	"slices"
)

// Messages go back to their queue when they have waited too long, and when a session
// ends. A quorum queue counts that as a return. So a message that cannot afford one,
// such as one near its delivery limit, is moved instead.

// giveBackBuffer empties the buffer. The consumer must have stopped, or it would get the messages
// again.
func (s *session) giveBackBuffer() {
	var safe []*job
	for _, j := range s.buffer.jobs {
		if next, must := s.mustMove(j); must {
			s.startTask(j, func() outcome { return j.moveOr(givenBack, next, 0) })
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
		s.learned.redelivering = true
	}
	// The acker forgets them only after their nacks, or an ack with `multiple` could cover them first.
	for _, tag := range tags {
		s.acker.forget(tag)
	}
}

// mustMove tells whether a job cannot afford to be given back, and what history its copy would have.
func (s *session) mustMove(j *job) (next history, must bool) {
	if s.traits.Kind == Stream {
		return history{}, false
	}
	decided := s.traits.Limit.onGiveBack(j.history, s.ordered())
	if decided.action != move && j.fillsFrame {
		return history{carried: j.history.carried}, true
	}
	return decided.next, decided.action == move
}

// lastMoves has every held job that must be moved, with the history of its copy.
func (s *session) lastMoves() map[*job]history {
	all := map[*job]history{}
	for _, j := range s.held {
		if next, must := s.mustMove(j); must {
			all[j] = next
		}
	}
	return all
}

// makeLastMoves is for the end of a session. What it cannot move goes back with the rest.
func (s *session) makeLastMoves() {
	moves := map[*job]chan error{}
	for j, next := range s.lastMoves() {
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

// mustStayFirst lists the held deliveries if, at the session's end, a quorum queue would put them
// behind later ones that came back earlier. Preventing that costs those others a return, so it
// lists none once the messages have used about half of their delivery limit.
func (s *session) mustStayFirst() []uint64 {
	tags := slices.Sorted(maps.Keys(s.held))
	if len(tags) == 0 || !s.ordered() || !s.learned.redelivering || s.traits.Kind != Elastic {
		return nil
	}
	if s.held[tags[0]].history.counted+suspectAfter >= s.traits.Limit.Returns/2 {
		return nil
	}
	return tags
}
