package election

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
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

// rescuePrefetch is small, since the messages may be large.
const rescuePrefetch = 4

// rescuer takes what the broker has dead-lettered from the client's inboxes. That is what a
// catch-all policy has pushed out, which goes back in, and what a dispatcher has rejected,
// which goes on to the inboxes' dead letters.
//
// The broker holds such messages for as long as they have nowhere to go. A durable queue would be
// under the same policy, so they go to an exclusive one. A client that may not declare has no
// rescuer: its exported definitions include the shield.
type rescuer struct {
	lock *transport.Lock // guards the rest
	// queue is consumed on channel, which is nil until then.
	queue   string
	channel *transport.ConsumerChannel
}

// rescueFrom keeps the rescuer's queue bound to an inbox, until ctx ends.
func (all *Candidates) rescueFrom(ctx context.Context, link *transport.Link, inbox plan.Inbox) {
	for all.config.Ladder.MayDeclare() {
		lost, err := all.bindRescuer(ctx, link, inbox)
		switch {
		case err == nil:
			select {
			case <-lost:
			case <-ctx.Done():
			}
		case all.workers.Context().Err() != nil:
			return // Close takes the rescuer's queue away before the term has ended.
		case transport.Code(err) != 0:
			all.config.Report(inbox.Name(), err)
		}
		if !transport.Sleep(ctx, probeEvery) {
			return
		}
	}
}

// bindRescuer returns a channel that is closed when the rescuer's queue has gone.
func (all *Candidates) bindRescuer(ctx context.Context, link *transport.Link, inbox plan.Inbox) (lost <-chan struct{}, err error) {
	r := &all.rescuer
	if err := r.lock.Acquire(ctx, link); err != nil {
		return nil, err
	}
	defer r.lock.Release()
	if r.channel == nil || r.channel.Err() != nil {
		if err := all.startRescuer(ctx, link, inbox.Prefix); err != nil {
			return nil, err
		}
	}
	return r.channel.Context().Done(), all.config.Provide(ctx, link, inbox.Prefix.KeyedBinding(inbox.Expired(), r.queue))
}

// startRescuer makes the rescuer's queue and consumes it. It needs the rescuer's lock.
func (all *Candidates) startRescuer(ctx context.Context, link *transport.Link, prefix plan.Prefix) error {
	queue := prefix.Answers() + "." + strings.ToLower(rand.Text())
	arguments := amqp091.Table{plan.ArgQueueType: "classic", plan.ArgDeadLetterExchange: plan.DeadName(prefix.Inboxes())}
	err := link.Request(ctx, func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(queue, false, true, true, false, arguments)
		return err
	})
	if err != nil {
		return declare.Advise("declare queue "+plan.Quote(queue), err)
	}
	consumer, err := link.Consume(ctx, transport.ConsumeOptions{Queue: queue, Prefetch: rescuePrefetch})
	if err != nil {
		return err
	}
	if !all.workers.Go(func() { all.rescueAll(link, consumer) }) {
		consumer.Channel.Close()
		return transport.ErrClosed
	}
	all.rescuer.queue = queue
	all.rescuer.channel = consumer.Channel
	return nil
}

// rescueAll runs until the consumer is lost, or the client closes.
func (all *Candidates) rescueAll(link *transport.Link, consumer *transport.Consumer) {
	defer consumer.Channel.Close()
	for {
		one, err := consumer.Batch(all.workers.Context(), 1, 0, nil)
		if err != nil {
			return
		}
		inbox, _ := all.config.Ladder.Prefix.ParseExpired(one[0].RoutingKey)
		if err := all.rescue(link, inbox, one[0]); err != nil {
			all.config.Report(inbox.Name(), fmt.Errorf("a message that the broker took out of the inbox may be lost: %w", err))
		}
	}
}

// rescue puts one message back in its inbox, or else makes a dead letter of it.
func (all *Candidates) rescue(link *transport.Link, inbox plan.Inbox, d amqp091.Delivery) error {
	if _, death := wire.ParseDeadLetter(d); death.Cause != wire.CauseRejected && all.putBack(link, inbox, d) == nil {
		return d.Ack(false)
	}
	// No client may be able to publish it, so the broker has to move it.
	err := all.config.Provide(all.terms, link, plan.DeadObjects(inbox.Prefix.Inboxes(), false)...)
	return errors.Join(err, d.Reject(false))
}

// putBack keeps trying while the inbox is full or slow.
func (all *Candidates) putBack(link *transport.Link, inbox plan.Inbox, d amqp091.Delivery) error {
	batch := ladder.Batch{Messages: []backend.Message{{Publishing: keyed.Rescue(d), To: inbox.Destination(), Handling: backend.Mandatory}}}
	for {
		err := all.config.Ladder.SendOn(all.terms, link, batch)
		mayPass := errors.Is(err, transport.ErrTimeout) || errors.Is(err, transport.ErrRejected)
		if !mayPass || !transport.Sleep(all.workers.Context(), time.Second) {
			return err
		}
	}
}
