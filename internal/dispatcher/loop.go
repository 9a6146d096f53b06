package dispatcher

import (
	"cmp"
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
	// A term lasts at least termToLoadRatio times as long as reading the index took, before it resigns.
	termToLoadRatio = 10
	// dutyEvery spaces out the reports of how many keys there are.
	dutyEvery = time.Second
)

// loop is the term's event loop. It returns what Serve does.
func (t *term) loop() error {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	stop := t.Stop
	for {
		now := time.Now()
		if err := t.step(now); err != nil {
			return err
		}
		if t.mayStop(now) {
			return t.leave()
		}
		if hasCome(t.resignAt, now) {
			// AMQP does not tell whether anyone else stands. If not, this client is elected again.
			return cmp.Or(t.leave(), ErrResigned)
		}
		flushAt := t.flushIfDue(now)
		wakeAt := machine.Earliest(flushAt, t.machine.WakeAt(), t.stopBy, t.resignAt, t.dutyAt, t.copies.rewriteAt(t.machine))
		alarm.Stop()
		if !wakeAt.IsZero() {
			alarm.Reset(time.Until(wakeAt))
		}
		var deliveries <-chan amqp091.Delivery // While it is nil, the inbox is not read.
		if t.unapplied == nil && !t.isFull() && !t.machine.Backlogged() {
			deliveries = t.broker.Inbox().Deliveries()
		}

		select {
		case d, open := <-deliveries:
			if !open {
				return t.lost()
			}
			t.receive(d)
		case work := <-t.posted:
			work()
		case <-alarm.C:
		case <-stop:
			stop = nil
			t.beginToStop()
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
}

// step does all that needs no waiting.
func (t *term) step(now time.Time) error {
	if t.unapplied != nil && t.lease.holds(now) && t.machine.Apply(now, *t.unapplied) {
		delete(t.dueCarriers, t.unapplied.ID)
		t.unapplied = nil
	}
	for _, answer := range t.machine.Answers() {
		if err := t.broker.Answer(answer); err != nil {
			return err
		}
	}
	t.offer(t.machine.Rounds(now))
	t.checkForVanished()
	if hasCome(t.dutyAt, now) {
		t.dutyAt = time.Time{}
		t.reportDuty()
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

// flushIfDue flushes if it is time, and the store stage is idle. If only the time has not come, it returns that.
func (t *term) flushIfDue(now time.Time) (later time.Time) {
	if t.storing {
		return time.Time{}
	}
	if at := t.machine.FlushAt(now); at.After(now) && !t.isFull() && !t.lease.needsChunk {
		return at
	}
	t.flush()
	return time.Time{}
}

// flush hands the next batch to the store stage, which must be idle.
func (t *term) flush() {
	b := &batch{Batch: t.machine.Flush(time.Now(), t.lease.needsChunk)}
	for _, carrier := range b.Carriers {
		if carrier.Wait == 0 && t.stopBy.IsZero() {
			t.dueCarriers[carrier.ID] = true
		}
	}
	t.lease.chunkFlushed()
	t.gathered = 0
	t.uncommitted++
	t.storing = true
	t.workers.Go(func() { t.store(b) })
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
		t.resignAt = machine.Earliest(t.resignAt, t.began.Add(max(b.ResignAfter, termToLoadRatio*t.loadTook)))
	}
}

// beginToStop sends off the messages that are due already, and gives the loop StopGrace to release
// them. A caller may have been told that they are released, and there may be no successor.
func (t *term) beginToStop() {
	t.awaitStoreStage()
	t.flushIfDue(time.Now())
	t.stopBy = time.Now().Add(t.StopGrace)
}

// mayStop is true of a term that has begun to stop, once nothing that is due is under way or its time is up.
func (t *term) mayStop(now time.Time) bool {
	if t.stopBy.IsZero() {
		return false
	}
	allReleased := len(t.dueCarriers) == 0 && !t.machine.Offering()
	return allReleased || hasCome(t.stopBy, now)
}

// leave ends the term in good order. It takes no more inputs and starts no more rounds, lets the offers
// under way finish, and commits a last batch.
func (t *term) leave() error {
	leaveBy := time.Now().Add(offersGrace)
	for t.ctx.Err() == nil && t.machine.Offering() && time.Now().Before(leaveBy) {
		// It goes on flushing, since its client may not wait that long.
		wakeAt := machine.Earliest(t.flushIfDue(time.Now()), leaveBy)
		t.runPosted(time.After(time.Until(wakeAt)))
	}
	t.awaitStoreStage()
	if t.ctx.Err() == nil {
		t.machine.HandOver(time.Now())
		t.flush()
	}
	for t.ctx.Err() == nil && t.uncommitted > 0 {
		t.runPosted(nil)
	}
	return context.Cause(t.ctx)
}

// awaitStoreStage returns once that stage is idle, or the term has ended.
func (t *term) awaitStoreStage() {
	for t.ctx.Err() == nil && t.storing {
		t.runPosted(nil)
	}
}

// runPosted waits for one posted function and runs it, unless the alarm comes or the term ends first.
func (t *term) runPosted(alarm <-chan time.Time) {
	select {
	case work := <-t.posted:
		work()
	case <-alarm:
	case <-t.ctx.Done():
	}
}

func hasCome(at, now time.Time) bool { return !at.IsZero() && !at.After(now) }

// isFull tells whether the term must store a batch before it reads on.
func (t *term) isFull() bool { return t.gathered >= batchBytes || t.machine.Full() }
