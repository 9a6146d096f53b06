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
	// Unanswered may or may not have been taken before its channel closed.
	Unanswered
)

// answerReader tells the fates of a call's messages. It is asked in the order of
// sending, once no confirm is outstanding.
type answerReader struct {
	channel  *channel
	returned map[fingerprint]bool
}

func (r *answerReader) fate(s sent, m *Message) Fate {
	confirmed := s.channel.kind == transacting || s.confirm != nil && s.confirm.Acked()
	switch {
	case !confirmed && s.channel.amqp.IsClosed():
		return Unanswered
	case !confirmed:
		s.channel.rejected.Store(true)
		return Rejected
	case m.IfUnroutable != Drop && r.wasReturned(s, m):
		return Returned
	}
	return Taken
}

func (r *answerReader) wasReturned(s sent, m *Message) bool {
	if r.channel != s.channel {
		r.channel = s.channel
		s.channel.awaitReturns()
		r.returned = s.before.later()
	}
	return len(r.returned) > 0 && r.returned[m.fingerprint()]
}
