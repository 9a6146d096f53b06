package consume

import "time"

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
		s.startTask(j, j.storeFailure)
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
