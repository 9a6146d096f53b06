package consume

import (
	"context"
	"sync"

	"github.com/millpond-go/millpond/internal/background"
	"github.com/millpond-go/millpond/observe"
)

// session is a subscription for the life of one channel. It owns that channel, a
// loop that takes deliveries in, the workers, and the tasks.
//
// Whoever changes its state holds mu, and calls steer before letting go.
type session struct {
	sub     *subscription
	config  *Config
	channel Channel
	traits  Traits
	stages  stages
	acker   *acker
	// helpers is the workers, and the goroutines that advance the stages and touch turns. run waits for them.
	helpers *background.Group
	// toWorkers has room for a job for each worker, so sending never blocks.
	toWorkers chan *job
	// wakeUp makes the loop look at the time, the stages and the channel.
	wakeUp chan struct{}

	mu       sync.Mutex
	learned  *learned
	consumer consumer
	// held is every job that is not settled, by delivery tag. Each is in the buffer,
	// with a worker, with a task, or the suspect.
	held      map[uint64]*job
	buffer    buffer
	working   int
	tasks     taskCounts
	isolation isolation
	// loss is set once the broker has taken the messages back.
	loss *loss
	// touching is set while touchTurns runs.
	touching bool
}

// openSession opens a channel, and starts its first consumer. The caller must call run.
func openSession(ctx context.Context, sub *subscription) (*session, error) {
	channel, err := sub.config.Source.Open(ctx, func(err error) {
		sub.report(observe.Consuming, "Cannot declare a subscription's objects again", err)
	})
	if err != nil {
		return nil, err
	}
	s := &session{
		sub: sub, config: &sub.config, channel: channel, traits: channel.Traits(), stages: newStages(sub.ctx), acker: newAcker(channel, 1),
		helpers: background.NewGroup(context.Background()), toWorkers: make(chan *job, sub.config.Concurrency), wakeUp: make(chan struct{}, 1),
		learned: &sub.learned, held: map[uint64]*job{},
	}
	if s.learned.queueType != Quorum { // That is certain, while Classic can be a guess.
		s.learned.queueType = s.traits.Type
	}
	if err := s.startConsumer(ctx, s.wantedWindow()); err != nil {
		s.stages.abandon(err)
		channel.Close(nil)
		return nil, err
	}
	return s, nil
}

// run returns once the session has ended, and its messages are settled or back
// in the queue. It returns the reason if the channel was lost.
func (s *session) run() error {
	defer s.helpers.Close()
	for i := range s.sub.handles {
		s.helpers.Go(func() { s.work(&s.sub.handles[i]) })
	}
	s.helpers.Go(func() { s.stages.advance(s.channel.Context(), s.sub, s.wake) })

	s.mu.Lock()
	defer s.mu.Unlock()
	for s.steer(); !s.finished(); s.steer() {
		s.takeEvent()
	}
	s.close()
	if s.loss != nil {
		return s.loss.err
	}
	return nil
}

// takeEvent waits, with the lock released, for a delivery or a call of wake.
func (s *session) takeEvent() {
	deliveries := s.consumer.deliveries
	s.mu.Unlock()
	select {
	case d, open := <-deliveries:
		s.mu.Lock()
		switch {
		case s.loss != nil:
		case open:
			s.admit(&d)
		default:
			s.consumerEnded()
		}
	case <-s.wakeUp:
		s.mu.Lock()
		s.checkLoss()
		s.checkBuffer()
	}
}

// wake makes the session's loop look at its state again. It needs no lock.
func (s *session) wake() {
	select {
	case s.wakeUp <- struct{}{}:
	default:
	}
}

// steer starts, stops or resizes the consumer as the session's state calls for, and gives jobs to
// free workers.
func (s *session) steer() {
	if s.loss != nil {
		return
	}
	if s.traits.Kind == Elastic {
		s.steerElastic()
	} else {
		s.steerSticky()
	}
	s.feedWorkers()
}

// feedWorkers gives jobs from the buffer to free workers.
func (s *session) feedWorkers() {
	if s.buffer.givingBack || s.tasks.moving > 0 || s.isolation.acksUnconfirmed || s.stages.taking.ended() {
		return
	}
	for len(s.buffer.jobs) > 0 && s.working < s.config.Concurrency {
		s.startWork(s.buffer.pop())
	}
	s.startSuspect()
}

// ordered is true of a subscription that promises to keep the queue's order.
func (s *session) ordered() bool { return s.config.Concurrency == 1 }

// workEnded is true once no worker or task has a job, and none will get one.
func (s *session) workEnded() bool { return s.stages.taking.ended() && s.working+s.tasks.total() == 0 }

// finished is true once nothing is left but to give the messages back.
func (s *session) finished() bool {
	return s.workEnded() && (!s.consumer.stopping() || s.loss != nil || s.stages.awaiting.ended())
}

// close gives back what is left, and closes the channel.
func (s *session) close() {
	close(s.toWorkers)
	s.checkLoss()
	if s.loss == nil {
		s.acker.withhold() // The moves' acks then share a frame: see safeAcks.
		s.makeLastMoves()
		s.acker.close()
		s.channel.Close(s.mustStayFirst())
	}
	if s.traits.Kind == Stream {
		s.learned.position.stop(s.held, s.loss)
	}
	s.isolation.end()
	s.stages.abandon(nil)
	s.stages.awaiting.end(nil)
}
