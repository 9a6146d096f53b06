// Package sender is the backend on RabbitMQ. It picks one of two ways for each
// message of a call:
//
//   - Most go to the ladder, or to the plugin in front of its lanes.
//   - Keyed messages go to their destination's inbox, for its dispatcher. So do
//     the delays that a lane would serve badly.
//
// It stores nothing before it has found every message of the call valid.
package sender

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/inboxes"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Sender implements backend.Backend. It owns none of its parts, and is safe for concurrent use.
type Sender struct {
	ladder.Delayer
	// Ladder has the lanes and the dead letters, whichever the Delayer is.
	Ladder  *ladder.Ladder
	Inboxes *inboxes.Client
	// Bounded says that the queues that it sends to reject messages when they are full.
	Bounded bool
	// WithoutDispatching says that Inboxes never stands for election.
	WithoutDispatching bool
}

var _ backend.Backend = (*Sender)(nil)

// StoreDeadLetters implements backend.Backend.
func (s *Sender) StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	return s.Ladder.StoreDeadLetters(ctx, queue, letters...)
}

// Send implements backend.Backend.
func (s *Sender) Send(ctx context.Context, messages []backend.Message) error {
	link, err := s.Ladder.Conn().Link(ctx)
	if err != nil {
		return err
	}
	for i := range messages {
		if err := wire.Check(messages[i].Publishing, link.Frame()); err != nil {
			return err
		}
	}
	return s.Publish(ctx, link, ladder.Batch{Messages: messages}, nil)
}

// Publish is Send for a caller that has checked its messages against this link. requests is
// nil, or has at the place of each keyed message the request that stands for it.
func (s *Sender) Publish(ctx context.Context, link *transport.Link, batch ladder.Batch, requests []keyed.Item) error {
	var (
		previous plan.Destination
		useInbox bool
		err      error
	)
	for i := range batch.Messages {
		m := &batch.Messages[i]
		mayNeedLane := m.Handling == backend.Delayed || m.Handling == backend.DirectOrHeld
		if !mayNeedLane || requests != nil && requests[i] != nil {
			continue
		}
		if _, err := s.Round(m.Wait); err != nil {
			return err
		}
		if m.To != previous {
			previous = m.To
			useInbox, err = s.needsInbox(ctx, link, m.To)
			if err != nil {
				return err
			}
		}
		if useInbox {
			if requests == nil {
				requests = make([]keyed.Item, len(batch.Messages))
			}
			requests[i] = keyed.NewPass(m.Publishing, m.To, time.Now(), m.Wait)
		}
	}
	if requests == nil {
		return s.Ladder.SendVia(ctx, link, batch, s.Delayer)
	}
	return s.sendWithRequests(ctx, link, batch, requests)
}

// missingInboxes has the inboxes that clients which may not declare have looked up in vain.
var missingInboxes transport.PerLink[sync.Map]

// needsInbox is true of a bounded queue, for which the broker would try a lane's
// messages again only every 180 s, and of a routing key beyond the budget of lanes.
func (s *Sender) needsInbox(ctx context.Context, link *transport.Link, to plan.Destination) (bool, error) {
	if to.Mode == plan.ToTemporary {
		return false, nil
	}
	// Only a queue's own subscribers stand for the inbox of its retries, so this one might have no dispatcher.
	unattended := to.IsQueue() && s.WithoutDispatching
	bounded := s.Bounded && to.Mode != plan.Discard && !unattended
	if !bounded {
		hasLane, err := s.Ladder.HasLane(ctx, link, to)
		if hasLane || err != nil {
			return false, err
		}
	}
	if s.Ladder.MayDeclare() {
		return true, nil
	}
	inbox := s.Ladder.Prefix.InboxOf(to)
	if _, missing := missingInboxes.Of(link).Load(inbox); missing {
		return false, nil
	}
	err := s.Inboxes.Provide(ctx, link, to)
	if errors.Is(err, transport.ErrMissing) {
		// The operator has imported no inbox, so only the lanes that were imported can serve.
		missingInboxes.Of(link).Store(inbox, true)
		return false, nil
	}
	return true, err
}

// sendWithRequests stores the requests, and then sends the messages that have none.
// In a transaction the requests go with those messages instead.
func (s *Sender) sendWithRequests(ctx context.Context, link *transport.Link, batch ladder.Batch, requests []keyed.Item) error {
	// A request's message waits on the ladder too, and by then nobody can refuse it.
	if slices.ContainsFunc(batch.Messages, func(m backend.Message) bool { return m.Wait > 0 }) {
		if err := s.Ladder.CheckPolicy(ctx, link, batch); err != nil {
			return err
		}
	}
	rest := batch
	rest.Messages = nil
	var places []int // of the rest, in the batch
	byDestination := map[plan.Destination][]keyed.Item{}
	first := map[plan.Destination]plan.Destination{} // by owner: it stands for all of its inbox's destinations
	for i, request := range requests {
		m := &batch.Messages[i]
		if request != nil {
			to := cmp.Or(first[m.To.Owner()], m.To)
			first[m.To.Owner()] = to
			byDestination[to] = append(byDestination[to], request)
			continue
		}
		rest.Messages = append(rest.Messages, *m)
		places = append(places, i)
	}
	for to, items := range byDestination {
		if err := s.Inboxes.Provide(ctx, link, to); err != nil {
			return err
		}
		if batch.Transactional {
			rest.Messages = append(rest.Messages, s.Inboxes.Bundles(to, items)...)
		} else if err := s.Inboxes.Store(ctx, to, items); err != nil {
			return err
		}
	}
	if len(rest.Messages) == 0 {
		return nil
	}
	err := s.Ladder.SendVia(ctx, link, rest, s.Delayer)
	for i, place := range places {
		batch.Messages[place] = rest.Messages[i]
	}
	if err != nil {
		for to := range byDestination {
			s.Inboxes.Forget(to)
		}
	}
	return err
}
