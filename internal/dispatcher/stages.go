package dispatcher

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed/machine"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// batch is a machine's batch on its way through the stages.
type batch struct {
	*machine.Batch
	// rejected has the tags of the inputs whose messages could not be published again. They
	// are rejected and not acked, so that the broker itself makes dead letters of them.
	rejected []uint64
	// dropped has the carriers among those messages.
	dropped []machine.Carrier
	// err is set if the store stage has failed. The commit stage then ends the term, so that the batch
	// before is not cut off between its chunk and its rejections.
	err error
}

// store is the store stage. It runs on a goroutine of its own, for one batch at a time.
func (t *term) store(b *batch) {
	var copies errgroup.Group
	if len(b.Copies) > 0 {
		copies.Go(func() error { return t.appendCopies(b.Copies) })
	}
	b.err = errors.Join(t.publish(b), copies.Wait())
	select {
	case t.toCommit <- b:
		t.post(func() { t.storing = b.err != nil }) // No batch may follow one that has failed.
	case <-t.ctx.Done():
	}
}

// publish sends a batch's carriers and dead letters, and returns once they are confirmed.
func (t *term) publish(b *batch) error {
	var small []backend.Message
	for _, carrier := range b.Carriers {
		sealed := carrier.Seal(t.Inbox)
		if len(carrier.Items) > 1 || len(sealed.Body) <= t.Machine.MessageSize {
			small = append(small, sealed)
			continue
		}
		// A large one goes alone, so that it is known which the broker has refused.
		err := t.broker.Send(t.ctx, []backend.Message{sealed})
		if errors.Is(err, ErrTooLarge) {
			b.dropped = append(b.dropped, carrier)
			t.reject(b, carrier.Tag, fmt.Errorf("a keyed message of %d bytes cannot wait: %w", len(sealed.Body), err))
		} else if err != nil {
			return fmt.Errorf("store a keyed message: %w", err)
		}
	}
	if len(small) > 0 {
		if err := t.broker.Send(t.ctx, small); err != nil {
			return fmt.Errorf("store keyed messages: %w", err)
		}
	}
	for _, letter := range b.DeadLetters {
		err := t.storeDeadLetter(letter)
		if errors.Is(err, ErrTooLarge) || errors.Is(err, ErrRefused) {
			t.reject(b, letter.Tag, fmt.Errorf("%w; and it cannot be published as a dead letter: %w", letter.Reason, err))
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (t *term) storeDeadLetter(letter machine.DeadLetter) error {
	death := wire.Death{Cause: letter.Cause, Reason: letter.Reason.Error(), Topic: t.Inbox.Name(), At: time.Now()}
	if err := t.broker.StoreDeadLetter(t.ctx, wire.SealDeadLetter(letter.Delivery, death)); err != nil {
		return err
	}
	t.reportDeadLetter(letter.Reason)
	return nil
}

func (t *term) reportDeadLetter(reason error) {
	t.Report(t.Inbox.Name(), fmt.Errorf("a message was moved to queue %s: %w", plan.Quote(plan.DeadName(t.Inbox.Prefix.Inboxes())), reason))
}

// reject has the broker make a dead letter of the input with this tag. That is 0 if it is acked already.
func (t *term) reject(b *batch, tag uint64, reason error) {
	if tag == 0 {
		t.Report(t.Inbox.Name(), fmt.Errorf("a message was dropped: %w", reason))
		return
	}
	b.rejected = append(b.rejected, tag)
	t.reportDeadLetter(reason)
}

// commitAll is the commit stage. It alone reads the index queue, once that is loaded.
func (t *term) commitAll(log *indexLog) error {
	// An input's ack may be in a later batch than its rejection.
	rejected := map[uint64]bool{}
	for {
		var err error
		select {
		case b := <-t.toCommit:
			if b.err != nil {
				return b.err
			}
			for _, tag := range b.rejected {
				rejected[tag] = true
			}
			err = t.commit(b, log, rejected)
		case d, open := <-t.broker.Index().Deliveries():
			if !open {
				return t.lost()
			}
			err = log.unexpected(d)
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
		if err != nil {
			return err
		}
	}
}

// commit writes a batch's chunk, sends its deferred answers, and acks its inputs, in that order.
func (t *term) commit(b *batch, log *indexLog, rejected map[uint64]bool) error {
	written := time.Now()
	if b.Chunk != nil {
		if err := log.write(b.Chunk); err != nil {
			return err
		}
	}
	for _, answer := range b.Answers {
		if err := t.broker.Answer(answer); err != nil {
			return err
		}
	}
	if err := t.ack(b.Acks, rejected); err != nil {
		return err
	}
	t.post(func() { t.committed(b, written) })
	for _, fault := range b.Faults {
		t.Report(t.Inbox.Name(), fault)
	}
	for _, event := range b.Events {
		t.OnEvent(event)
	}
	return nil
}

// ack acks inputs in their order, but rejects those that are in rejected.
func (t *term) ack(tags []uint64, rejected map[uint64]bool) error {
	inbox := t.broker.Inbox()
	for {
		i := slices.IndexFunc(tags, func(tag uint64) bool { return rejected[tag] })
		if i < 0 {
			return inbox.AckOldest(tags)
		}
		delete(rejected, tags[i])
		if err := errors.Join(inbox.AckOldest(tags[:i]), inbox.Reject(tags[i])); err != nil {
			return err
		}
		tags = tags[i+1:]
	}
}
