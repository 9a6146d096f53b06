package consume

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// lossGrace is how long a handler has to notice that its message is gone,
// before the next session begins beside it.
const lossGrace = 2 * time.Second

// session is one channel's worth of a subscription. It owns a loop that
// takes deliveries in, the workers, and a task for each job that is set aside.
type session struct {
	*Subscription
	channel Channel
	traits  Traits
	kind    Kind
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
	s.kind = sub.config.Kind
	if s.kind == Elastic && s.traits.OneConsumer {
		s.kind = Sticky
	}
	s.additive = s.traits.Classic
	s.quorum = s.quorum || s.traits.Quorum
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
	taking := s.taking.Done()
	draining := s.draining.Done()
	lost := s.channel.Lost()
	grace := s.grace.Done()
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
	if s.kind == Stream {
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
