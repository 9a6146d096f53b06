package dispatch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// fullInboxWait is how long carriers wait on the ladder if a policy has bounded their inbox.
const fullInboxWait = time.Second

// sendAll returns nil once toSend is closed.
func (t *term) sendAll() error {
	for {
		t.senderIdle <- struct{}{}
		b, open := <-t.toSend
		if !open {
			return nil
		}
		if err := t.send(b.flushed, b.Output); err != nil {
			return err
		}
		select {
		case t.toCommit <- b:
		case <-t.ctx.Done():
			return context.Cause(t.ctx)
		}
	}
}

// send returns once the broker has confirmed every carrier, and has taken or
// will bring back every release.
func (t *term) send(now time.Time, out keyed.Output) error {
	if len(out.Releases) == 0 {
		return t.store(now, out.Carriers)
	}
	var both errgroup.Group
	both.Go(func() error { return t.store(now, out.Carriers) })
	both.Go(func() error {
		held, err := t.machine.Release(now, out.Releases, t.release)
		if err != nil {
			return err
		}
		return t.store(now, held)
	})
	return both.Wait()
}

func (t *term) store(now time.Time, carriers []keyed.Carrier) error {
	if len(carriers) == 0 {
		return nil
	}
	batch := backend.Batch{Messages: make([]backend.Message, len(carriers))}
	for i, c := range carriers {
		batch.Messages[i] = backend.Message{Publishing: c.Seal(t.Inbox, now), To: t.Destination(), Handling: backend.Delayed, Wait: c.Wait}
		if c.Wait == 0 {
			batch.Messages[i].Handling = backend.Mandatory
		}
	}
	err := t.client.config.Ladder.SendOn(t.ctx, t.link, batch)
	if errors.Is(err, transport.ErrRejected) {
		// Only this dispatcher can make room in its inbox.
		for i := range batch.Messages {
			m := &batch.Messages[i]
			*m = backend.Message{Publishing: m.Publishing, To: m.To, Handling: backend.Delayed, Wait: max(m.Wait, fullInboxWait)}
		}
		err = t.client.config.Ladder.SendOn(t.ctx, t.link, batch)
	}
	if err != nil {
		return fmt.Errorf("store keyed messages: %w", err)
	}
	return nil
}

// setAside makes a dead letter of a message that cannot be read.
func (t *term) setAside(raw amqp091.Delivery, reason error) error {
	d, _ := wire.Open(raw, t.Name())
	death := wire.Death{Cause: wire.CauseUndecodable, Reason: reason.Error(), Topic: t.Name(), At: time.Now()}
	err := t.client.config.Ladder.StoreDeadLetters(t.ctx, plan.Back(t.Prefix.Inboxes(), false), wire.SealDeadLetter(d, death))
	switch {
	case err == nil:
		t.client.report(t.Name(), fmt.Errorf("a message was moved to queue %s: %w", plan.Quote(plan.DeadName(t.Prefix.Inboxes())), reason))
	case isDenied(err) || errors.Is(err, wire.ErrInvalid) || errors.Is(err, transport.ErrRejected):
		t.client.report(t.Name(), fmt.Errorf("a message was dropped: %w; and it could not be kept: %w", reason, err))
	default:
		return err
	}
	return nil
}

// commitAll returns nil once toCommit is closed.
func (t *term) commitAll() error {
	for {
		select {
		case b, open := <-t.toCommit:
			if !open {
				return nil
			}
			if err := t.commit(b); err != nil {
				return err
			}
		case d, open := <-t.index.deliveries:
			if !open {
				return t.lost()
			}
			if err := t.index.unexpected(d); err != nil {
				return err
			}
		}
	}
}

func (t *term) commit(b batch) error {
	if b.Chunk != nil {
		if err := t.index.write(b.Chunk); err != nil {
			return err
		}
	}
	if b.doubt {
		t.doubts.Add(-1)
	}
	if err := t.answer(b.heldAnswers); err != nil {
		return err
	}
	if err := t.requests.ackAll(b.tags); err != nil {
		return t.lost()
	}
	for _, fault := range b.Faults {
		t.client.report(t.Name(), fault)
	}
	for _, event := range b.Events {
		t.client.config.Hooks.Keyed(event)
	}
	if b.committed != nil {
		close(b.committed)
	}
	return nil
}

// answer uses the inbox's channel, so an answer is on its way before its request
// is acked. It waits for no confirm: the caller may have gone.
func (t *term) answer(answers []keyed.Answer) error {
	for _, answer := range answers {
		if t.client.answers.deliver(answer) {
			continue
		}
		if err := t.requests.ch.Publish(t.Prefix.Keyed(), answer.To, false, false, amqp091.Publishing{Body: answer.Encode()}); err != nil {
			return t.lost()
		}
	}
	return nil
}
