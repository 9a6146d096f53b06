package consume

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// lossGrace is how long a handler has to notice that its message is gone,
	// before the next session begins beside it.
	lossGrace = 2 * time.Second
	// lingerAfter is when a task stops taking up room in the window.
	lingerAfter = 200 * time.Millisecond
)

// session is one channel's worth of a subscription. It owns a loop that
// takes deliveries in, the workers, and a task for each job that is set aside.
type session struct {
	*Subscription
	channel Channel
	traits  Traits
	acker   *acker

	starts chan *job     // to the workers
	wake   chan struct{} // makes the loop look at the time and the signals
	// taking ends when no more messages are to be handed out.
	taking     context.Context
	stopTaking context.CancelFunc
	// handlers is the parent of the messages' contexts. It ends with the
	// subscription, and when the broker takes the messages back.
	handlers     context.Context
	stopHandlers context.CancelCauseFunc
	// grace ends the wait for acks, some time after handlers.
	grace    context.Context
	endGrace context.CancelFunc
	// copying ends the wait for copies. It lasts as long as an ack could follow.
	copying     context.Context
	stopCopying context.CancelFunc
	// lingering counts the tasks that the window makes extra room for.
	lingering atomic.Int32

	// mu guards the rest, and what the Subscription keeps for its sessions.
	// Whoever changes anything calls steer before letting go.
	mu sync.Mutex
	window
	held    map[uint64]*job // every delivery that is not settled
	waiting []*job          // for a worker, in order of delivery
	// waitingBytes is the size of the payloads that wait.
	waitingBytes int
	working      int // jobs with a worker
	tasks        int // jobs with a task
	// moving counts the tasks that move suspects. No handler starts beside them.
	moving int
	// suspect is to be handled alone, and hasTurn is set once it is.
	suspect *job
	hasTurn bool
	// early counts the messages that wait here for their due time.
	early int
	loss  *Loss
}

func newSession(sub *Subscription, channel Channel) *session {
	s := &session{
		Subscription: sub, channel: channel, traits: channel.Traits(), acker: newAcker(channel, 1),
		starts: make(chan *job, sub.config.Concurrency),
		wake:   make(chan struct{}, 1), held: map[uint64]*job{},
	}
	s.handlers, s.stopHandlers = context.WithCancelCause(sub.running)
	s.taking, s.stopTaking = context.WithCancel(s.handlers)
	s.grace, s.endGrace = context.WithCancel(sub.patience)
	s.copying, s.stopCopying = context.WithCancel(context.Background())
	s.overdue = time.AfterFunc(time.Hour, s.rouse)
	s.overdue.Stop()
	s.additive = s.traits.Classic
	return s
}

// run returns once the session has ended, and its messages are settled or back
// in the queue. It returns the loss that ended it, if one did.
func (s *session) run() *Loss {
	var helpers sync.WaitGroup
	for range s.config.Concurrency {
		helpers.Go(s.work)
	}
	ended := make(chan struct{})
	helpers.Go(func() { s.watch(ended) })

	s.mu.Lock()
	for s.steer(); !s.over(); s.steer() {
		deliveries := s.deliveries
		s.mu.Unlock()
		select {
		case d, open := <-deliveries:
			s.mu.Lock()
			s.receive(&d, open)
		case <-s.wake:
			s.mu.Lock()
			s.checkLoss()
			s.checkWaiting()
		}
	}
	close(s.starts)
	s.finish()
	s.mu.Unlock()
	close(ended)
	helpers.Wait()
	return s.loss
}

func (s *session) receive(d *amqp091.Delivery, open bool) {
	switch {
	case s.loss != nil:
	case open:
		s.admit(d)
	default:
		s.consumerEnded()
	}
}

// over is true once nothing is left but to give the messages back.
func (s *session) over() bool {
	cancelling := !s.ending.IsZero() && s.loss == nil && s.grace.Err() == nil
	return s.taking.Err() != nil && s.working+s.tasks == 0 && !cancelling
}

// watch turns the session's rare signals into one, which keeps the loop's select short.
func (s *session) watch(ended <-chan struct{}) {
	taking, draining, lost, grace := s.taking.Done(), s.draining.Done(), s.channel.Lost(), s.grace.Done()
	var lastCall <-chan time.Time
	var hadOvertime bool
	for {
		select {
		case <-taking:
			taking = nil
		case <-draining:
			draining = nil
			s.stopTaking()
		case <-lost:
			lost = nil
			s.abandon(s.channel.Loss())
			defer time.AfterFunc(lossGrace, s.endGrace).Stop()
			defer context.AfterFunc(s.running, s.endGrace)() // No session follows.
		case <-grace:
			grace = nil
			lastCall = time.After(lastCopies)
		case <-lastCall:
			// Copies have a little longer than the last handler.
			lastCall = time.After(lastCopies)
			if !hadOvertime && s.overtime.Load() == 0 {
				s.stopCopying()
			}
			hadOvertime = s.overtime.Load() > 0
		case <-ended:
			return
		}
		s.rouse()
	}
}

// abandon stops all work on messages that can no longer be acked.
func (s *session) abandon(loss *Loss) {
	s.stopHandlers(loss.Err)
	s.stopCopying()
}

func (s *session) rouse() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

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

// checkLoss notes what the broker has taken back, and whose fault that was.
func (s *session) checkLoss() {
	if s.loss != nil || !isClosed(s.channel.Lost()) {
		return
	}
	s.loss = s.channel.Loss()
	s.abandon(s.loss)
	s.acker.abandon()
	s.deliveries = nil
	s.interrupt(s.loss.Err)

	now := time.Now()
	var oldest time.Duration
	for _, j := range s.held {
		oldest = max(oldest, now.Sub(j.arrived))
	}
	for _, j := range s.held {
		s.takenBack.remember(j.fingerprint, nil)
		if s.loss.overran(j, oldest, now) {
			j.overran = s.loss.failure(now.Sub(j.started))
		}
	}
	s.channel.Close(nil)
}

// finish gives back what is left, and closes the channel.
func (s *session) finish() {
	s.checkLoss()
	if s.loss == nil {
		s.moveEndangered()
		s.acker.abandon()
		s.channel.Close(s.mustStayFirst())
	}
	if s.config.Kind == Stream {
		s.position.stop(s.held, s.loss)
	}
	if s.suspect != nil {
		s.endIsolation()
	}
	s.overdue.Stop()
	s.stopHandlers(nil)
	s.stopCopying()
	s.endGrace()
}

// mustStayFirst lists the deliveries that a quorum queue would put out of order,
// if its limit leaves room to prevent that.
func (s *session) mustStayFirst() []uint64 {
	tags := slices.Sorted(maps.Keys(s.held))
	if len(tags) == 0 || !s.ordered() || !s.amongReturned || s.config.Kind != Elastic {
		return nil
	}
	if s.held[tags[0]].history.counted+suspectAfter >= s.traits.Limit.Returns/2 {
		return nil
	}
	return tags
}
