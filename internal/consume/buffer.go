package consume

import (
	"cmp"
	"slices"
	"time"
)

const (
	// longestWait is how long a message may wait for a worker before it goes
	// back to its queue, where an idle replica can have it.
	longestWait = 1500 * time.Millisecond
	// mostBufferBytes is what the payloads in the buffer may add up to before they go
	// back. It is reached when large ones follow small ones.
	mostBufferBytes = 48 << 20
)

// buffer is the jobs that wait for a worker, in the order of delivery.
type buffer struct {
	jobs  []*job
	bytes int
	// givingBack is set once they have proved too many. They all go back as soon as
	// the consumer has stopped, which would otherwise get them again.
	givingBack bool
	// checkAt is when a timer next wakes the loop to look at them, or zero.
	checkAt time.Time
}

func (b *buffer) push(j *job, now time.Time) {
	j.queued = now
	at := len(b.jobs)
	if at > 0 && b.jobs[at-1].tag > j.tag {
		at, _ = slices.BinarySearchFunc(b.jobs, j, func(x, y *job) int { return cmp.Compare(x.tag, y.tag) })
	}
	b.jobs = slices.Insert(b.jobs, at, j)
	b.bytes += j.size
}

func (b *buffer) pop() *job {
	j := b.jobs[0]
	b.jobs[0] = nil
	b.jobs = b.jobs[1:]
	b.bytes -= j.size
	return j
}

// joinBuffer queues a job that has just arrived. If the buffer then holds too many bytes, all of it is
// given back.
func (s *session) joinBuffer(j *job) {
	s.buffer.push(j, j.arrived)
	s.watchBuffer()
	mustWait := len(s.buffer.jobs) > s.config.Concurrency-s.working
	if mustWait && s.buffer.bytes > mostBufferBytes && s.traits.Kind != Fixed && !s.buffer.givingBack {
		s.beginGivingBack()
		s.learned.pace.received(j.size)
	}
	if s.buffer.givingBack {
		if _, must := s.mustMove(j); !must {
			j.delivery.Body = nil // It will only be given back.
		}
	}
}

// watchBuffer has the loop woken when the first job in the buffer has waited too long.
func (s *session) watchBuffer() {
	if s.buffer.checkAt.IsZero() && len(s.buffer.jobs) > 0 && s.traits.Kind != Fixed {
		s.buffer.checkAt = s.buffer.jobs[0].queued.Add(longestWait)
		time.AfterFunc(time.Until(s.buffer.checkAt), s.wake)
	}
}

// checkBuffer starts to give the buffer back if its first job has waited too long behind slow ones.
func (s *session) checkBuffer() {
	if s.buffer.checkAt.IsZero() || time.Now().Before(s.buffer.checkAt) {
		return
	}
	s.buffer.checkAt = time.Time{}
	if len(s.buffer.jobs) > 0 && time.Since(s.buffer.jobs[0].queued) >= longestWait {
		s.beginGivingBack()
	} else {
		s.watchBuffer()
	}
}

func (s *session) beginGivingBack() {
	s.buffer.givingBack = true
	s.learned.ceilingTooLarge = true
	s.learned.pace.reset()
}
