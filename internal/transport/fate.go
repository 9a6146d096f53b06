package transport

// Fate is what the broker made of a message.
type Fate uint8

const (
	// Taken is confirmed. With Drop, it may have reached no queue.
	Taken Fate = iota
	// Rejected is refused by a queue. Other queues may have it.
	Rejected
	// Returned has reached no queue.
	Returned
	// Unanswered may or may not have been taken before its channel closed, or the wait for it ended.
	Unanswered
)

// answerReader tells the fates of a call's messages. It is asked in the order of
// sending, once the wait for the confirms is over.
type answerReader struct {
	channel  *channel
	returned map[fingerprint]bool
}

func (r *answerReader) fate(s sent, m *Message) Fate {
	answered := s.isAnswered()
	confirmed := s.channel.kind == transacting || answered && s.confirm.Acked()
	switch {
	case !confirmed && (!answered || s.channel.amqp.IsClosed()):
		return Unanswered
	case !confirmed:
		s.channel.rejected.Store(true)
		return Rejected
	case m.IfUnroutable != Drop && r.wasReturned(s, m):
		return Returned
	}
	return Taken
}

func (s sent) isAnswered() bool {
	if s.confirm == nil {
		return false
	}
	select {
	case <-s.confirm.Done():
		return true
	default:
		return false
	}
}

func (r *answerReader) wasReturned(s sent, m *Message) bool {
	if r.channel != s.channel {
		r.channel = s.channel
		s.channel.awaitReturns()
		r.returned = s.before.later()
	}
	return len(r.returned) > 0 && r.returned[m.fingerprint()]
}
