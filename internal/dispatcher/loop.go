package dispatcher

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// batchBytes bounds how much of the inbox one batch takes.
	batchBytes = 1 << 20
	// offersGrace is how long a term that is ending waits for the offers under way. Its successor
	// makes the others again, which duplicates them if the broker was only slow.
	offersGrace = 2 * time.Second
	// A term lasts at least termsPerLoad times as long as reading the index took, before it resigns.
	termsPerLoad = 10
	// dutyEvery spaces out the reports of how many keys there are.
	dutyEvery = time.Second
)

// loop is the term's event loop. It returns nil once the term has handed over.
func (t *term) loop() error {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		now := time.Now()
		if err := t.step(now); err != nil {
			return err
		}
		if t.leaving && (!t.machine.Offering() || !now.Before(t.leaveBy)) {
			return t.handOver()
		}

		// A nil channel leaves its case out.
		var (
			deliveries <-chan amqp091.Delivery
			storeIdle  <-chan struct{}
			stop       <-chan struct{}
		)
		wakeAt := t.leaveBy
		if !t.leaving {
			stop = t.Stop
			wakeAt = machine.Earliest(t.machine.WakeAt(), t.resignAt, t.dutyAt, t.lookAt, t.copies.rewriteAt(t.machine))
		}
		full := t.isFull()
		if t.unapplied == nil && !full && !t.leaving {
			deliveries = t.broker.Inbox().Deliveries()
		}
		if flushAt := t.machine.FlushAt(now); full || t.lease.needsChunk || !flushAt.After(now) {
			storeIdle = t.storeIdle
		} else {
			wakeAt = machine.Earliest(wakeAt, flushAt)
		}
		alarm.Stop()
		if !wakeAt.IsZero() {
			alarm.Reset(wakeAt.Sub(now))
		}

		select {
		case d, open := <-deliveries:
			if !open {
				return t.lost()
			}
			t.receive(d)
		case work := <-t.posted:
			work()
		case <-storeIdle:
			t.flush()
		case <-alarm.C:
		case <-stop:
			t.leave(nil)
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
}

// step does all that needs no waiting.
func (t *term) step(now time.Time) error {
	if t.leaving {
		return nil
	}
	if t.unapplied != nil && t.lease.holds(now) && t.machine.Apply(now, *t.unapplied) {
		t.unapplied = nil
	}
	for _, answer := range t.machine.Answers() {
		if err := t.broker.Answer(answer); err != nil {
			return err
		}
	}
	t.offer(t.machine.Rounds(now))
	t.lookForVanished(now)
	if hasCome(t.dutyAt, now) {
		t.dutyAt = time.Time{}
		t.reportDuty()
	}
	if hasCome(t.resignAt, now) {
		// AMQP does not tell whether anyone else stands. If not, this client is elected again.
		t.leave(ErrResigned)
	}
	if hasCome(t.copies.rewriteAt(t.machine), now) {
		t.rewriteCopies()
	}
	return nil
}

// receive parses a message of the inbox, and keeps it for step to apply.
func (t *term) receive(d amqp091.Delivery) {
	t.gathered += len(d.Body)
	input, err := keyed.ParseInput(d, t.Inbox, time.Now())
	switch {
	case err != nil:
		opened, _ := wire.Open(d, t.Inbox.Name())
		t.machine.SetAside(time.Now(), machine.DeadLetter{Delivery: opened, Cause: wire.CauseUndecodable, Reason: err, Tag: d.DeliveryTag})
	case len(input.Items) == 0:
		t.machine.Apply(time.Now(), input) // A probe needs no lease.
	default:
		t.unapplied = &input
	}
}

// offer publishes rounds on a goroutine of their own, which posts their outcomes to the machine.
func (t *term) offer(rounds []*machine.Round) {
	if len(rounds) == 0 {
		return
	}
	t.run(func() error {
		return t.broker.Offer(t.ctx, rounds, func(round *machine.Round, outcomes []machine.Outcome) {
			t.post(func() { t.machine.Settle(time.Now(), round, outcomes) })
		})
	})
}

// flush hands the next batch to the store stage. The caller must have received from storeIdle.
func (t *term) flush() {
	t.toStore <- &batch{Batch: t.machine.Flush(time.Now(), t.lease.needsChunk)}
	t.lease.chunkFlushed()
	t.gathered = 0
	t.uncommitted++
}

// committed runs once a batch is committed. written is when the writing of its chunk began, from
// which the lease counts.
func (t *term) committed(b *batch, written time.Time) {
	t.uncommitted--
	t.machine.Committed(b.Batch)
	t.copies.messages += len(b.Copies)
	for _, carrier := range b.dropped {
		t.machine.Drop(time.Now(), carrier)
	}
	t.offer(b.Rounds)
	if b.Chunk != nil {
		t.lease.renew(written)
		t.dutyAt = machine.Earliest(t.dutyAt, time.Now().Add(dutyEvery))
	}
	if b.ResignAfter != 0 {
		t.resignAt = machine.Earliest(t.resignAt, t.began.Add(max(b.ResignAfter, termsPerLoad*t.loadTook)))
	}
}

// leave stops the taking of inputs and the starting of rounds.
func (t *term) leave(result error) {
	if !t.leaving {
		t.leaving = true
		t.leaveBy = time.Now().Add(offersGrace)
		t.result = result
	}
}

// handOver flushes for the last time, and waits until that is committed.
func (t *term) handOver() error {
	storeIdle := t.storeIdle
	for storeIdle != nil || t.uncommitted > 0 {
		select {
		case <-storeIdle:
			storeIdle = nil
			t.machine.HandOver(time.Now())
			t.flush()
		case work := <-t.posted:
			work()
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
	return nil
}

func hasCome(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }

// isFull tells whether the term must store a batch before it reads on.
func (t *term) isFull() bool { return t.gathered >= batchBytes || t.machine.Full() }
