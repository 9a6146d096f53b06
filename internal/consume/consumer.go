package consume

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// largestAckBatch is the most acks that share a frame.
	largestAckBatch = 64
	// After quietAfter with no ack and no delivery, no delivery is taken to be on its way.
	quietAfter = 50 * time.Millisecond
)

// consumer is the state of a session's consumer on the broker. It is zero while there is none.
type consumer struct {
	deliveries <-chan amqp091.Delivery
	// window is how many unsettled messages the session wanted when it started the consumer.
	window int
	// quorumBound is how many unacked messages a quorum queue would let it hold.
	quorumBound int
	// lastActive is when it started, or last got a message.
	lastActive time.Time
	// stoppingSince is when the session decided to stop it, or zero. cancelled is
	// set once the broker has been asked to.
	stoppingSince time.Time
	cancelled     bool
}

func (c *consumer) running() bool  { return c.deliveries != nil }
func (c *consumer) stopping() bool { return !c.stoppingSince.IsZero() }

// steerElastic keeps a consumer of the right size running, except while the
// session needs none: to give messages back, to deal with a suspect, or to end.
func (s *session) steerElastic() {
	if s.buffer.givingBack && !s.consumer.running() {
		s.giveBackBuffer()
	}
	isolating := s.isolation.suspect != nil && len(s.held) > 1
	paused := s.buffer.givingBack || isolating || s.tasks.moving > 0 || s.stages.taking.ended()
	wanted := s.wantedWindow()
	// A classic queue would add at least one message to those that are held.
	hasRoom := len(s.held) < wanted || len(s.held) == wanted && s.learned.queueType == Quorum
	switch {
	case s.consumer.running():
		if paused || s.isolation.acksUnconfirmed || s.consumer.stopping() || s.worthResizing(wanted) {
			s.stopConsumer()
		}
	case !paused && hasRoom:
		_ = s.startConsumer(s.stages.awaiting, wanted) // A failure shows as the loss of the channel.
	case s.tasks.moving == 0:
		s.acker.flush() // No new consumer can prove that the acks have arrived, so sending them must do.
		s.isolation.acksUnconfirmed = false
	}
}

// steerSticky ends the session when the window must change, since only the next
// one may start a consumer.
func (s *session) steerSticky() {
	if s.buffer.givingBack || s.worthResizing(s.wantedWindow()) {
		s.stages.taking.end(nil)
	}
	// The consumer is normally not cancelled, so that no other takes over before its messages are back
	// in their order. But one that has moved a message, or is about to, would be sent the copy.
	if s.traits.Kind != Stream && s.consumer.running() && s.workEnded() &&
		(s.consumer.stopping() || s.learned.oneAtATime > 0 || len(s.lastMoves()) > 0) {
		s.stopConsumer()
	}
}

// startConsumer starts a consumer with which the session holds at most window messages.
func (s *session) startConsumer(ctx context.Context, window int) error {
	s.acker.flush()
	prefetch := window
	// A classic queue adds the prefetch to what is held already, so that is subtracted. A queue of
	// unknown type is treated alike, unless too small a window could starve the workers.
	ample := window >= 4*max(len(s.held), s.config.Concurrency)
	if s.learned.queueType == Classic || s.learned.queueType == UnknownType && ample {
		prefetch = max(window-len(s.held), 1) // Zero would mean no limit.
	}
	deliveries, err := s.channel.Consume(ctx, prefetch, s.learned.position.from)
	if err != nil {
		return err
	}
	s.consumer = consumer{deliveries: deliveries, window: window, quorumBound: max(prefetch, len(s.held)), lastActive: time.Now()}
	s.isolation.acksUnconfirmed = false
	// Acks are held for a batch only as far as that leaves no worker idle.
	s.acker.setBatch(min(max((window-s.config.Concurrency)/4, 1), largestAckBatch))
	return nil
}

// stopConsumer cancels the consumer once no delivery is on its way, and is called
// until then. A quorum queue would take such a delivery back, which counts as a return
// and upsets the order. With acks withheld, the window soon fills or the queue runs dry.
func (s *session) stopConsumer() {
	c := &s.consumer
	if c.cancelled {
		return
	}
	const patience = 4 * quietAfter
	now := time.Now()
	if !c.stopping() {
		c.stoppingSince = now
		time.AfterFunc(quietAfter, s.wake)
		time.AfterFunc(patience, s.wake)
	}
	if s.learned.queueType != Classic {
		unanswered, lastAck := s.acker.withhold()
		quiet := now.Sub(lastAck) >= quietAfter && now.Sub(c.lastActive) >= quietAfter
		if unanswered < c.quorumBound && !quiet && now.Sub(c.stoppingSince) < patience {
			return
		}
	}
	c.cancelled = true
	s.channel.Cancel()
}

// consumerEnded runs once the consumer's deliveries have ended, by our cancel or by the broker's.
func (s *session) consumerEnded() {
	if !s.consumer.cancelled {
		<-s.channel.Context().Done() // The broker ended it, and the reason is a moment away.
	}
	s.consumer = consumer{}
	s.acker.flush()
	s.checkLoss()
}
