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
	// mostLineBytes is what the payloads in the line may add up to before they go
	// back. It is reached when large ones follow small ones.
	mostLineBytes = 48 << 20
)

// line is the jobs that wait for a worker, in the order of delivery.
type line struct {
	jobs  []*job
	bytes int
	// givingBack is set once they have proved too many. They all go back as soon as
	// the consumer has stopped, which would otherwise get them again.
	givingBack bool
	// checkAt is when a timer next wakes the loop to look at them, or zero.
	checkAt time.Time
}

func (l *line) push(j *job, now time.Time) {
	j.queued = now
	at := len(l.jobs)
	if at > 0 && l.jobs[at-1].tag > j.tag {
		at, _ = slices.BinarySearchFunc(l.jobs, j, func(a, b *job) int { return cmp.Compare(a.tag, b.tag) })
	}
	l.jobs = slices.Insert(l.jobs, at, j)
	l.bytes += j.size
}

func (l *line) pop() *job {
	j := l.jobs[0]
	l.jobs[0] = nil
	l.jobs = l.jobs[1:]
	l.bytes -= j.size
	return j
}

// joinLine queues a job that has just arrived. If the line then holds too many bytes, all of it is
// given back.
func (s *session) joinLine(j *job) {
	s.line.push(j, j.arrived)
	s.watchLine()
	mustWait := len(s.line.jobs) > s.config.Concurrency-s.working
	if mustWait && s.line.bytes > mostLineBytes && s.traits.Kind != Fixed && !s.line.givingBack {
		s.beginGivingBack()
		s.learned.pace.received(j.size)
	}
	if s.line.givingBack {
		if _, endangered := s.moveInsteadOfReturn(j); !endangered {
			j.delivery.Body = nil // It will only be given back.
		}
	}
}

// watchLine has the loop woken when the first job in the line has waited too long.
func (s *session) watchLine() {
	if s.line.checkAt.IsZero() && len(s.line.jobs) > 0 && s.traits.Kind != Fixed {
		s.line.checkAt = s.line.jobs[0].queued.Add(longestWait)
		time.AfterFunc(time.Until(s.line.checkAt), s.wake)
	}
}

// checkLine starts to give the line back if its first job has waited too long behind slow ones.
func (s *session) checkLine() {
	if s.line.checkAt.IsZero() || time.Now().Before(s.line.checkAt) {
		return
	}
	s.line.checkAt = time.Time{}
	if len(s.line.jobs) > 0 && time.Since(s.line.jobs[0].queued) >= longestWait {
		s.beginGivingBack()
	} else {
		s.watchLine()
	}
}

func (s *session) beginGivingBack() {
	s.line.givingBack = true
	s.learned.ceilingTooLarge = true
	s.learned.pace.reset()
}
