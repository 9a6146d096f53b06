package consume

import (
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

// linger is the longest that an ack waits for company. It waits only while
// other deliveries are in hand, or acks are coming faster than this.
const linger = time.Millisecond

// acker settles a channel's deliveries, many acks to a frame. Errors are
// ignored: they mean that the channel is gone, and its deliveries with it.
type acker struct {
	ch amqp091.Acknowledger

	mu       sync.Mutex
	batch    int
	inHand   []uint64 // ascending
	acked    []uint64 // not sent yet
	timer    *time.Timer
	sent     time.Time // of the last acks
	withheld bool
}

func newAcker(ch amqp091.Acknowledger, batch int) *acker {
	a := &acker{ch: ch, batch: batch}
	a.timer = time.AfterFunc(time.Hour, a.lingered)
	a.timer.Stop()
	return a
}

// take must be called in the order of delivery.
func (a *acker) take(tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inHand = append(a.inHand, tag)
}

// Ack settles a delivery soon.
func (a *acker) Ack(tag uint64) { a.settle(tag, func() { a.acked = append(a.acked, tag) }) }

// Reject settles a delivery now. From RabbitMQ 4.3 only basic.reject counts towards a delivery limit.
func (a *acker) Reject(tag uint64, requeue bool) {
	a.settle(tag, func() { _ = a.ch.Reject(tag, requeue) })
}

// Forget notes a delivery that was settled past the acker.
func (a *acker) Forget(tag uint64) { a.settle(tag, func() {}) }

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
	case len(a.acked) >= a.batch || idle && time.Since(a.sent) > linger:
		a.flush()
	case waiting == 0 && len(a.acked) > 0:
		a.timer.Reset(linger)
	}
}

// Withhold sends no ack until Flush. It returns how many deliveries the broker
// has no answer to, and when the last acks left.
func (a *acker) Withhold() (unanswered int, sent time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.withheld = true
	return len(a.inHand) + len(a.acked), a.sent
}

func (a *acker) lingered() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.withheld {
		a.flush()
	}
}

// Flush sends the acks that wait.
func (a *acker) Flush() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.withheld = false
	a.flush()
}

// flush covers the acks below the oldest delivery in hand with one frame.
func (a *acker) flush() {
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

// abandon sends the acks that wait, and ignores whatever is settled later.
func (a *acker) abandon() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.flush()
	a.inHand = nil
}
