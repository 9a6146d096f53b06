package consume

import (
	"time"
)

// slowTask is how long a task runs before the window grows, so that its job does not keep others
// from the workers.
const slowTask = 200 * time.Millisecond

// outcome is what a worker, a task or the session itself has made of a job.
type outcome uint8

const (
	// These end the delivery.
	handled      outcome = iota // Its handler has acked it.
	deadLettered                // The broker has confirmed its dead letter.
	copied                      // The broker has confirmed a copy, which comes back to the queue.
	discarded                   // The broker is to dead-letter or drop it.
	rejected                    // It goes back to the queue, and that counts against it.
	givenBack                   // It goes back through no fault of its own.

	// These leave it with the session.
	nacked    // Its handler said no, and no retry policy decides.
	failed    // It needs the retry or the dead letter that its failure describes.
	unhandled // It waits for a worker again, or for the session to give it back.
)

// settle takes a job's next step. Every outcome passes through here, so this is
// the one place where a delivery is acked or rejected. It holds the session's
// lock: whatever must be confirmed first is a task, whose outcome comes back here.
func (s *session) settle(j *job, o outcome) {
	if s.endTurn(j, o) {
		return
	}
	switch o {
	case handled, deadLettered, copied:
		s.acker.ack(j.tag)
		delete(s.held, j.tag)
		return
	default:
		if s.loss != nil {
			return // The broker has the message again.
		}
	}
	switch o {
	case discarded, rejected:
		s.acker.reject(j.tag, o == rejected)
		delete(s.held, j.tag)
	case givenBack:
		s.giveBack([]*job{j})
	case nacked:
		s.onNack(j)
	case failed:
		s.startTask(j, nil, j.storeFailure)
	default:
		if j.handle != nil {
			j = j.again()
			s.held[j.tag] = j
		}
		s.buffer.push(j, time.Now())
		s.watchBuffer()
	}
}

// settleAndSteer is for a worker or a task, which hands its job back.
func (s *session) settleAndSteer(j *job, o outcome) {
	s.settle(j, o)
	deliveries := s.consumer.deliveries
	s.steer()
	if s.consumer.deliveries != deliveries || s.finished() {
		s.wake()
	}
}

// taskCounts counts the jobs that are with a task.
type taskCounts struct {
	all int
	// slow have been at it for longer than slowTask.
	slow int
	// early wait for their due time.
	early int
	// moving are suspects that are being moved. No handler starts beside them.
	moving int
}

// startTask gives a job to a new goroutine, which runs task without the lock and settles its
// outcome. count is nil, or a field of s.tasks that is raised for as long as the task runs.
func (s *session) startTask(j *job, count *int, task func() outcome) {
	counts := []*int{&s.tasks.all}
	if count != nil {
		counts = append(counts, count)
	}
	for _, count := range counts {
		*count++
	}
	timer := time.AfterFunc(slowTask, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if counts != nil {
			counts = append(counts, &s.tasks.slow)
			s.tasks.slow++
			s.wake()
		}
	})
	go func() {
		o := task()
		timer.Stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, count := range counts {
			*count--
		}
		counts = nil // The timer may have fired, and be waiting for the lock.
		s.settleAndSteer(j, o)
	}()
}
