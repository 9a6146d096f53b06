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

// readFates is called once the wait for the confirms of a call's messages is over.
func readFates(all []sent, messages []Message) []Fate {
	var (
		fates    = make([]Fate, len(all))
		returned map[fingerprint]bool
		from     *channel // whose returns those are
	)
	for i, s := range all {
		fates[i] = s.fate()
		if fates[i] != Taken || messages[i].IfUnroutable == Drop {
			continue
		}
		// The broker confirms a message that it has returned.
		if from != s.channel {
			from = s.channel
			from.awaitReturns()
			returned = s.before.later()
		}
		if len(returned) > 0 && returned[messages[i].fingerprint()] {
			fates[i] = Returned
		}
	}
	return fates
}

// fate is what the confirm alone tells.
func (s sent) fate() Fate {
	answered := s.isAnswered()
	switch {
	case s.channel.kind == transacting, answered && s.confirm.Acked():
		return Taken
	case !answered, s.channel.amqp.IsClosed():
		return Unanswered
	}
	s.channel.rejected.Store(true)
	return Rejected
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
