package consume

import (
	"context"
	"math/bits"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

const (
	// largestBatch is the most acks that share a frame.
	largestBatch = 64
	// lull is how long after the last ack or delivery we take it that none is on its way.
	lull = 50 * time.Millisecond
)

// window is a session's consumer, and how many unsettled messages the broker
// lets it have.
type window struct {
	// size is zero while there is no consumer.
	size       int
	deliveries <-chan amqp091.Delivery
	// ending is when the session decided to cancel the consumer, or zero.
	// cancelled is set once it has asked the broker to.
	ending    time.Time
	cancelled bool
	// flowed is when the consumer started, or last got a message.
	flowed time.Time
	// unproven is set while the broker may not have the acks of moved messages yet.
	unproven bool
	// most is what a quorum queue would let the consumer hold. A classic queue
	// adds a new consumer's prefetch to what the last one left unsettled, and
	// additive is set once the queue has shown that, or is known to be classic.
	most     int
	additive bool

	// shedding is set while the messages that wait are being given back.
	shedding bool
	// overdue rouses the loop when the first of them has waited too long.
	overdue  *time.Timer
	watching bool
}

// ordered is true of a subscription that promises to keep the queue's order.
func (s *session) ordered() bool { return s.config.Concurrency == 1 }

// wanted is the size that the window should have now.
func (s *session) wanted() int {
	switch {
	case s.kind == Fixed:
		return s.pace.ceiling
	case s.caution > 0, s.suspect != nil:
		return 1
	case s.kind != Elastic && !s.troubled:
		return s.pace.ceiling
	}
	size := s.pace.window()
	// A quorum queue puts a returned message behind those that it took back
	// before. So until these are through, no more may wait here to be given back.
	if s.ordered() && s.amongReturned {
		size = min(size, max(s.size, 1))
	}
	if s.traits.Limit.Returns == 0 { // No message would survive a return.
		size = s.config.Concurrency
	}
	if s.kind != Elastic {
		return size
	}
	size = min(size+roomFor(int(s.lingering.Load())), s.pace.ceiling)
	if s.early > 0 {
		size = max(size, s.config.Concurrency+roomFor(s.early))
	}
	return size
}

// roomFor rounds up to a power of two, so that the window changes seldom.
func roomFor(n int) int {
	if n <= 0 {
		return 0
	}
	return 1 << bits.Len(uint(n-1))
}

// misfits tells whether a window of another size is worth a new consumer.
func (s *session) misfits(wanted int) bool {
	concurrency := s.config.Concurrency
	switch {
	case wanted == s.size:
		return false
	case s.kind != Elastic:
		return wanted < s.size/2 || wanted == 1 || wanted == s.pace.ceiling || s.size < concurrency
	case wanted < s.size:
		return wanted <= s.size/2 || wanted <= concurrency
	}
	starved := s.size < concurrency+max(int(s.lingering.Load()), s.early)
	return starved || wanted >= 2*s.size || wanted == s.pace.ceiling
}

// steer does whatever the session's state calls for.
func (s *session) steer() {
	if s.loss != nil {
		return
	}
	if s.kind != Elastic {
		if s.shedding || s.misfits(s.wanted()) {
			s.stopTaking() // The next session has the right size.
		}
		if s.deliveries != nil && s.taking.Err() != nil && s.working+s.tasks == 0 && s.cancelsAtEnd() {
			s.cancel()
		}
		s.dispatch()
		return
	}

	// A new consumer is also the proof that the queue has every ack before it.
	// So a handler that kills the process cannot undo a move, or finished work.
	isolating := s.suspect != nil && len(s.held) > 1
	paused := s.shedding || isolating || s.moving > 0 || s.taking.Err() != nil
	wanted := s.wanted()
	switch {
	case s.deliveries != nil:
		if paused || s.unproven || !s.ending.IsZero() || s.misfits(wanted) {
			s.cancel()
		}
	case s.shedding:
		s.giveBackWaiting()
		s.steer()
	case !paused && (len(s.held) < wanted || len(s.held) == wanted && s.quorum):
		// A failure closes the channel, and is then a loss.
		_ = s.consume(s.grace, wanted)
	case s.moving == 0:
		s.acker.Flush() // There is no room for a consumer, so that must do.
		s.unproven = false
	}
	s.dispatch()
}

// cancel ends the consumer, once no delivery is on its way. A quorum queue
// would take that back, which counts as a return and upsets the order. With no
// acks, the window soon fills or the queue runs dry.
func (s *session) cancel() {
	if s.cancelled {
		return
	}
	now := time.Now()
	first := s.ending.IsZero()
	if first {
		s.ending = now
	}
	if !s.additive {
		unanswered, acked := s.acker.Withhold()
		still := unanswered >= s.most || now.Sub(acked) >= lull && now.Sub(s.flowed) >= lull
		if !still && now.Sub(s.ending) < 4*lull {
			if first {
				time.AfterFunc(lull, s.rouse)
				time.AfterFunc(4*lull, s.rouse)
			}
			return
		}
	}
	s.cancelled = true
	s.channel.Cancel()
}

func (s *session) consumerEnded() {
	if !s.cancelled {
		<-s.channel.Lost()
	}
	s.size = 0
	s.deliveries = nil
	s.ending = time.Time{}
	s.cancelled = false
	s.acker.Flush()
	s.checkLoss()
}

// cancelsAtEnd is false of a sticky consumer, which keeps its place until its
// messages are back, and so their order, unless some have to be moved anyway.
func (s *session) cancelsAtEnd() bool {
	return s.kind == Elastic || s.kind == Sticky && (!s.ending.IsZero() || s.caution > 0 || s.anyEndangered())
}

// consume starts a consumer with which the session holds at most size messages.
func (s *session) consume(ctx context.Context, size int) error {
	s.acker.Flush()
	prefetch := size
	// Where the kind of queue is not known, too small a window does harm only if it is small.
	if s.additive || !s.quorum && size >= 4*max(len(s.held), s.config.Concurrency) {
		prefetch = max(size-len(s.held), 1) // Zero would mean no limit.
	}
	deliveries, err := s.channel.Consume(ctx, prefetch, s.position.from)
	if err != nil {
		return err
	}
	s.size = size
	s.flowed = time.Now()
	s.unproven = false
	s.most = max(prefetch, len(s.held))
	s.deliveries = deliveries
	// Acks wait for company only as far as that leaves no worker idle.
	s.acker.setBatch(min(max((size-s.config.Concurrency)/4, 1), largestBatch))
	return nil
}
