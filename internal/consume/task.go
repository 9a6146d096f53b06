package consume

import "time"

// slowTask is how long a task runs before the window grows, so that its job does not keep others
// from the workers.
const slowTask = 200 * time.Millisecond

// taskCounts counts the jobs that are with a task. Each is in one of the first three fields.
type taskCounts struct {
	// early jobs wait for their due time.
	early int
	// moving jobs are suspects that are being moved. No handler starts beside them.
	moving int
	// other jobs wait for a confirm, or for a pause to end.
	other int
	// slow is how many of them all have been with their task for longer than slowTask.
	slow int
}

func (t taskCounts) total() int { return t.early + t.moving + t.other }

// startTask gives a job to a new goroutine, which runs task without the lock and settles its outcome.
func (s *session) startTask(j *job, task func() outcome) { s.startTaskAs(&s.tasks.other, j, task) }

// startTaskAs is startTask for a job that counts in this field of s.tasks.
func (s *session) startTaskAs(count *int, j *job, task func() outcome) {
	*count++
	var slow, done bool // The lock guards them.
	timer := time.AfterFunc(slowTask, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if !done {
			slow = true
			s.tasks.slow++
			s.wake()
		}
	})
	go func() {
		o := task()
		timer.Stop()
		s.mu.Lock()
		defer s.mu.Unlock()
		done = true
		*count--
		if slow {
			s.tasks.slow--
		}
		s.settleAndSteer(j, o)
	}()
}
