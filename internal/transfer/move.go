package transfer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// mover is the sink of a transfer to another broker.
type mover struct {
	*Transfer
	target *Broker
	// hasQueue remembers which of the source's temporary queues the target has too.
	hasQueue sync.Map
}

// NewMove returns a transfer that takes messages off the source.
func NewMove(source, target *Broker) *Transfer {
	t := newTransfer(source, "moving")
	t.sink = &mover{Transfer: t, target: target}
	return t
}

// begin finishes the page that a killed move had in hand.
func (s *mover) begin(ctx context.Context) error {
	var lent []ref
	for _, inbox := range s.inboxes {
		results, err := s.source.ask(ctx, []question{ref{inbox: inbox.Label}.question(keyed.Migrating)})
		if err != nil {
			return err
		}
		for _, e := range results[0].Entries {
			lent = append(lent, ref{inbox: inbox.Label, topic: e.Topic, key: e.Key, id: e.ID})
		}
	}
	_, err := s.takeBack(ctx, lent)
	return err
}

// awaits is true of every key, since one that has been moved is no longer on the source.
func (s *mover) awaits(ref, part) bool { return true }

func (s *mover) received(ref, part) {}

func (s *mover) accepts(ctx context.Context, m *message) (bool, error) {
	to := m.destination()
	switch {
	case m.item != nil:
		return s.acceptsKeys(ctx, to)
	case to.Mode != plan.ToTemporary:
		return true, nil
	}
	exists, err := s.targetHas(ctx, to.Key)
	if err == nil && !exists {
		s.Leave(Left{What: "retries for temporary queues that the target does not have", Count: 1, Until: m.due()})
	}
	return exists, err
}

func (s *mover) acceptsKeys(ctx context.Context, to plan.Destination) (bool, error) {
	state, err := s.target.dispatcher(ctx, s.target.prefix.InboxOf(to))
	if err != nil || state.unusable == nil {
		return err == nil, err
	}
	inbox := s.source.prefix.InboxOf(to)
	onSource, err := s.source.dispatcher(ctx, inbox)
	s.leaveKeys(inbox, onSource.counts.Keys, "the target", state.unusable)
	return false, err
}

// targetHas is false of a queue that is exclusive to another connection, which nobody else may bind.
func (s *mover) targetHas(ctx context.Context, queue string) (bool, error) {
	if exists, known := s.hasQueue.Load(queue); known {
		return exists.(bool), nil
	}
	link, err := s.target.conns.Consume.Link(ctx)
	if err != nil {
		return false, err
	}
	_, err = link.Depth(ctx, queue)
	if err != nil && transport.Code(err) == 0 || errors.Is(err, transport.ErrNotConnected) {
		return false, err
	}
	s.hasQueue.Store(queue, err == nil)
	return err == nil, nil
}

// store puts each message on the target before it takes its key off the source, so a
// crash between the two leaves it on both. Running the move again mends that.
func (s *mover) store(ctx context.Context, messages []message) error {
	var lent []message
	for _, m := range messages {
		// A key may have so many that wait their turn that two would get the same new ID.
		if m.item != nil && !rule.Queues(m.item.Rule) {
			m.item.ID = movedID(m.item.Topic, m.item.Key, m.item.ID)
		}
		if m.entry != (ref{}) {
			lent = append(lent, m)
		}
	}
	if err := s.target.store(ctx, messages, true); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	notRemoved, err := s.handOver(ctx, lent)
	if err != nil {
		return err
	}
	gone, err := s.takeBack(ctx, notRemoved)
	if err != nil {
		return err
	}
	if err := s.target.forget(ctx, messages); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	for _, m := range messages {
		if !gone[m.entry] {
			s.add(m.kind)
		}
	}
	return nil
}

// handOver removes messages from the source, now that the target has them, and returns those that
// it could not. One that callers have postponed since it was lent, it postpones on the target too.
func (s *mover) handOver(ctx context.Context, messages []message) (notRemoved []ref, err error) {
	var questions, postponements []question
	for _, m := range messages {
		questions = append(questions, m.entry.question(keyed.Identify), m.entry.question(keyed.Remove))
	}
	results, err := s.source.ask(ctx, questions)
	if err != nil {
		return nil, err
	}
	for i, m := range messages {
		identified, removed := results[2*i], results[2*i+1]
		switch {
		case !removed.Found:
			notRemoved = append(notRemoved, m.entry)
		case m.item != nil && identified.Found && identified.Entries[0].Due.UnixMilli() > m.item.Due:
			q := m.entry.withID(m.item.ID).question(keyed.Move)
			q.Time = identified.Entries[0].Due.UnixMilli()
			if !m.item.WantsKey() {
				q.ID = 0 // It was the whole line that was paused.
			}
			postponements = append(postponements, q)
		}
	}
	if _, err := s.target.ask(ctx, postponements); err != nil {
		return nil, fmt.Errorf("the target: %w", err)
	}
	return notRemoved, nil
}

// takeBack removes from the target those lent messages that the source no longer has, and returns them.
// They were delivered, cancelled, replaced, or given a new ID by a Move. In the last two cases a later
// pass takes the new one. The target keeps a message that the source is still trying to deliver.
func (s *mover) takeBack(ctx context.Context, lent []ref) (gone map[ref]bool, err error) {
	results, err := askEach(ctx, s.source, lent, func(r ref) question { return r.question(keyed.Identify) })
	if err != nil {
		return nil, err
	}
	gone = map[ref]bool{}
	var onTarget, onSource []question
	for i, r := range lent {
		if !results[i].Found {
			gone[r] = true
			// It has one of these two IDs there.
			for _, there := range []ref{r, r.withID(movedID(r.topic, r.key, r.id))} {
				onTarget = append(onTarget, there.question(keyed.Remove))
			}
			onSource = append(onSource, r.question(keyed.Forget))
		}
	}
	if _, err := s.target.ask(ctx, onTarget); err != nil {
		return nil, fmt.Errorf("the target: %w", err)
	}
	_, err = s.source.ask(ctx, onSource)
	return gone, err
}

// checkBits is how many bits of an ID tell that a move has given it.
const checkBits = 24

// movedID is a message's ID on the target. It ends in a checksum of the rest and of the
// key, by which a later move tells it from a message that a program has published there.
func movedID(topic, key string, id uint64) uint64 {
	high := id >> checkBits
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %q %q", high, topic, key))
	return high<<checkBits | uint64(sum[0])<<16 | uint64(sum[1])<<8 | uint64(sum[2]) | 1
}
