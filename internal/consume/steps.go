package consume

import (
	"cmp"
	"slices"
	"sync/atomic"
	"time"
)

// A job goes from the line of those that wait to a worker, perhaps on to a task,
// and is then settled. This file takes it from step to step.

// lingerAfter is when a task stops taking up room in the window.
const lingerAfter = 200 * time.Millisecond

// pause is for tasks. It returns false if the session winds down first.
func (s *session) pause(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.taking.Done():
		return false
	}
}

// dispatch gives waiting jobs to free workers.
func (s *session) dispatch() {
	if s.shedding || s.moving > 0 || s.unproven || s.taking.Err() != nil {
		return
	}
	for len(s.waiting) > 0 && s.working < s.config.Concurrency {
		j := s.waiting[0]
		s.waiting[0] = nil
		s.waiting = s.waiting[1:]
		s.waitingBytes -= j.size
		s.start(j)
	}
	if s.suspect != nil {
		s.dispatchSuspect()
	}
}

func (s *session) start(j *job) {
	j.started = time.Now()
	s.working++
	s.starts <- j
}

func (s *session) enqueue(j *job) {
	at := len(s.waiting)
	if at > 0 && s.waiting[at-1].tag > j.tag {
		at, _ = slices.BinarySearchFunc(s.waiting, j, byTag)
	}
	s.waiting = slices.Insert(s.waiting, at, j)
	s.waitingBytes += j.size
}

func byTag(a, b *job) int { return cmp.Compare(a.tag, b.tag) }

// setAside runs a task for a job.
func (s *session) setAside(j *job, task func() fate) {
	s.tasks++
	go func() {
		var lingers atomic.Bool // set by whichever comes first: the timer, or the task's end
		timer := time.AfterFunc(lingerAfter, func() {
			if !lingers.Swap(true) {
				s.lingering.Add(1)
				s.rouse()
			}
		})
		next := task()
		timer.Stop()
		if lingers.Swap(true) {
			s.lingering.Add(-1)
		}
		s.follow(j.then(next))
	}()
}

// follow takes a job back from a worker or a task.
func (s *session) follow(next step) {
	s.mu.Lock()
	defer s.mu.Unlock()
	j := next.job
	if j.started.IsZero() {
		s.endTask(j)
	} else {
		s.endWork(j, next.fate)
	}
	switch {
	case s.loss != nil && next.fate != acked:
	case next.fate == busy:
		s.setAside(j, next.task)
	default:
		s.settle(j, next.fate)
	}
	deliveries := s.deliveries
	s.steer()
	if s.deliveries != deliveries || s.over() {
		s.rouse()
	}
}

func (s *session) settle(j *job, next fate) {
	switch next {
	case acked:
		s.acker.Ack(j.tag)
		delete(s.held, j.tag)
	case nacked:
		s.onNack(j)
	case rejected, discarded:
		s.acker.Reject(j.tag, next == rejected)
		delete(s.held, j.tag)
	case released:
		s.release([]*job{j})
	default:
		s.requeue(j)
	}
}

func (s *session) endWork(j *job, next fate) {
	s.checkLoss() // A handler that gives up at once has still had the message until now.
	s.working--
	s.pace.finished(time.Since(j.started))
	j.started = time.Time{}
	if next == acked {
		s.nacksInARow = 0
	}
	if j == s.suspect {
		s.endIsolation()
	}
	if j.overran != nil && j.handedOut {
		s.takenBack.remember(j.fingerprint, &overrun{err: j.overran, handle: j.handle})
	}
}

func (s *session) endTask(j *job) {
	s.tasks--
	switch j.aside {
	case asideEarly:
		s.early--
	case asideMoving:
		s.moving--
	default:
	}
	j.aside = asideOther
}

// requeue makes a job wait for a worker once more.
func (s *session) requeue(j *job) {
	if j.handle != nil {
		j = j.again()
		s.held[j.tag] = j
	}
	j.queued = time.Now()
	s.enqueue(j)
	s.watchWaiting()
}
