package transfer

import (
	"context"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// store returns once the broker has confirmed the messages. A keyed one whose key has
// another message is dropped, and its kind becomes Superseded. With replaceMoved, a
// message that an earlier move has brought gives way instead, as it would have on its source.
func (b *Broker) store(ctx context.Context, messages []message, replaceMoved bool) error {
	link, err := b.conns.Publish.Link(ctx)
	if err != nil {
		return err
	}
	if err := b.makeRoom(ctx, messages, replaceMoved); err != nil {
		return err
	}
	var (
		batch    = ladder.Batch{Refusable: true}
		requests []keyed.Item
		dead     []message
	)
	for _, m := range messages {
		switch m.kind {
		case Superseded:
		case DeadLetter:
			dead = append(dead, m)
		default:
			out, request, err := b.prepare(ctx, link, m)
			if err != nil {
				return err
			}
			batch.Messages = append(batch.Messages, out)
			requests = append(requests, request)
		}
	}
	if len(batch.Messages) > 0 {
		if err := b.sender.Publish(ctx, link, batch, requests); err != nil {
			return err
		}
	}
	return b.storeDeadLetters(ctx, dead)
}

// prepare returns a message for the sender, and the request that stands for it if it needs a dispatcher.
func (b *Broker) prepare(ctx context.Context, link *transport.Link, m message) (backend.Message, keyed.Item, error) {
	if m.item != nil {
		request := *m.item
		request.Migrated = true
		request.Turn = wire.Turn{} // Its place is another index's.
		// A First and a migrated Repeat take the key only if it is free, so a message that a program has published since the look-up wins.
		if request.Op == keyed.Latest && !m.replacesJob {
			request.Op = keyed.First
		}
		return backend.Message{To: request.To, Wait: max(time.Until(m.due()), 0)}, &request, nil
	}
	out := reschedule(m.delivery, m.record)
	out.Publishing = wire.Fit(out.Publishing, link.Frame())
	if err := wire.Check(out.Publishing, link.Frame()); err != nil {
		return out, nil, err
	}
	if err := b.bindWayBack(ctx, link, out.To); err != nil || !m.viaInbox {
		return out, nil, err
	}
	request := keyed.NewPass(out.Publishing, out.To, time.Now(), 0)
	request.Due = keyed.Millis(m.record.Due)
	return out, request, nil
}

// makeRoom looks the messages' keys up, and decides which message each is to have.
func (b *Broker) makeRoom(ctx context.Context, messages []message, replaceMoved bool) error {
	var (
		questions []question
		contested []*message
	)
	for i := range messages {
		m := &messages[i]
		if m.item == nil {
			continue
		}
		inbox := b.prefix.InboxOf(m.item.To)
		state, err := b.dispatcher(ctx, inbox)
		if err != nil {
			return err
		}
		if state.unusable != nil {
			return fmt.Errorf("queue %s: %w", plan.Quote(inbox.Name()), state.unusable)
		}
		if !m.item.WantsKey() {
			continue // It joins the end of its line.
		}
		q := b.refOf(m.item).withID(0).question(keyed.Lookup)
		if m.item.TakesTurns() {
			q.Op = keyed.Members
		}
		questions = append(questions, q)
		contested = append(contested, m)
	}
	results, err := b.ask(ctx, questions)
	if err != nil {
		return err
	}
	var removals []question
	for i, m := range contested {
		entries := results[i].Entries
		if len(entries) == 0 {
			continue
		}
		there := entries[len(entries)-1]
		wasMoved := replaceMoved && there.ID == movedID(m.item.Topic, m.item.Key, there.ID)
		switch {
		case there.ID == m.item.ID:
			// A run that was killed has stored it. The source may have moved it to a later time since.
			m.item.Due = there.Due.UnixMilli()
		case wasMoved && m.item.Op == keyed.Latest && m.item.TakesTurns():
			m.replacesJob = true
		case wasMoved && (m.item.Op != keyed.First || there.UUID == m.item.UUID):
			// A First gives way to another message, but not to itself as it was before a Move gave it a new ID.
			removals = append(removals, b.refOf(m.item).withID(there.ID).question(keyed.Remove))
		default:
			m.kind = Superseded
		}
	}
	_, err = b.ask(ctx, removals)
	return err
}

// forget tells the dispatchers that these messages will not be stored again. The kind of
// one that has given way to a later use of its key becomes Superseded.
func (b *Broker) forget(ctx context.Context, messages []message) error {
	var stored []*message
	for i := range messages {
		if messages[i].item != nil {
			stored = append(stored, &messages[i])
		}
	}
	results, err := askEach(ctx, b, stored, func(m *message) question {
		q := b.refOf(m.item).question(keyed.Forget)
		q.Time = m.item.Made
		return q
	})
	for i, result := range results {
		if result.Found && stored[i].item.WantsKey() {
			stored[i].kind = Superseded
		}
	}
	return err
}

// bindWayBack does for a retry what its subscriber did on the source. If the queue
// is missing, its first subscriber finds the exchange and binds it.
func (b *Broker) bindWayBack(ctx context.Context, link *transport.Link, to plan.Destination) error {
	if !to.IsQueue() || !b.ladder.MayDeclare() {
		return nil
	}
	to.KeptKey = ""
	if _, done := b.bound.Load(to); done {
		return nil
	}
	exchange, binding := b.prefix.WayBack(to)
	err := declare.Unsaved(ctx, link, exchange, binding)
	if code := transport.Code(err); err != nil && code != amqp091.NotFound && code != amqp091.ResourceLocked {
		return err
	}
	b.bound.Store(to, true)
	return nil
}

// storeDeadLetters keeps the order of each queue's letters.
func (b *Broker) storeDeadLetters(ctx context.Context, messages []message) error {
	byQueue := map[plan.Destination][]amqp091.Publishing{}
	for _, m := range messages {
		byQueue[m.queue] = append(byQueue[m.queue], wire.Fit(wire.SealDeadLetter(m.delivery, m.death), wire.DefaultFrame))
	}
	for queue, letters := range byQueue {
		if err := b.ladder.StoreDeadLetters(ctx, queue, letters...); err != nil {
			return err
		}
	}
	return nil
}
