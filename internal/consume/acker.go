package consume

import (
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// ackDelay is the longest that an ack waits for others. It waits only while
// other deliveries are in hand, or acks are coming faster than this.
const ackDelay = time.Millisecond

// acker settles a channel's deliveries, many acks to a frame. Errors are
// ignored: they mean that the channel is gone, and its deliveries with it.
type acker struct {
	ch amqp091.Acknowledger

	mu       sync.Mutex
	batch    int         // how many acks are sent without waiting
	inHand   []uint64    // the unsettled tags, ascending
	acked    []uint64    // not sent yet
	timer    *time.Timer // sends those after ackDelay
	sent     time.Time   // when the last acks left
	withheld bool
}

func newAcker(ch amqp091.Acknowledger, batch int) *acker {
	a := &acker{ch: ch, batch: batch}
	a.timer = time.AfterFunc(time.Hour, a.sendUnlessWithheld)
	a.timer.Stop()
	return a
}

// track must be called in the order of delivery.
func (a *acker) track(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inHand = append(a.inHand, tag)
}

// ack settles a delivery soon.
func (a *acker) ack(tag uint64) { a.settle(tag, func() { a.acked = append(a.acked, tag) }) }

// reject settles a delivery now. From RabbitMQ 4.3 only basic.reject counts towards a delivery limit.
func (a *acker) reject(tag uint64, requeue bool) {
	a.settle(tag, func() { _ = a.ch.Reject(tag, requeue) })
}

// forget notes a delivery that was settled directly on the channel.
func (a *acker) forget(tag uint64) { a.settle(tag, func() {}) }

func (a *acker) setBatch(batch int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.batch = batch
}

func (a *acker) settle(tag uint64, how func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	i, found := slices.BinarySearch(a.inHand, tag)
	if !found {
		return
	}
	a.inHand = slices.Delete(a.inHand, i, i+1)
	waiting := len(a.acked)
	how()
	idle := len(a.inHand) == 0
	switch {
	case a.withheld:
	case len(a.acked) >= a.batch || idle && time.Since(a.sent) > ackDelay:
		a.send()
	case waiting == 0 && len(a.acked) > 0:
		a.timer.Reset(ackDelay)
	}
}

// withhold sends no ack until flush. It returns how many deliveries the broker
// has no answer to, and when the last acks left.
func (a *acker) withhold() (unanswered int, sent time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.withheld = true
	return len(a.inHand) + len(a.acked), a.sent
}

func (a *acker) sendUnlessWithheld() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.withheld {
		a.send()
	}
}

// flush ends withhold, and sends the acks that wait.
func (a *acker) flush() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.withheld = false
	a.send()
}

// send covers the acks below the oldest delivery in hand with one frame.
func (a *acker) send() {
	if len(a.acked) == 0 {
		return
	}
	a.timer.Stop()
	a.sent = time.Now()
	slices.Sort(a.acked)
	covered := len(a.acked)
	if len(a.inHand) > 0 {
		covered, _ = slices.BinarySearch(a.acked, a.inHand[0])
	}
	if covered > 0 {
		_ = a.ch.Ack(a.acked[covered-1], covered > 1)
	}
	for _, tag := range a.acked[covered:] {
		_ = a.ch.Ack(tag, false)
	}
	a.acked = a.acked[:0]
}

// close sends the acks that wait, and ignores whatever is settled later.
func (a *acker) close() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.send()
	a.inHand = nil
}
