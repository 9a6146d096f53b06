package transfer

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// mover is the sink of a transfer to another broker.
type mover struct {
	*tally
	source, target *Broker
	// hasQueue remembers which of the source's temporary queues the target has too.
	hasQueue sync.Map
}

// NewMove returns a transfer that takes messages off the source.
func NewMove(source, target *Broker) *Transfer {
	t := newTransfer(source, "moving")
	t.sink = &mover{tally: t.tally, source: source, target: target}
	return t
}

func (s *mover) expect(plan.Inbox, keyed.Entry) {}

// awaits is true of every key, since one that has been moved is no longer on the source.
func (s *mover) awaits(plan.Inbox, keyed.Entry) bool { return true }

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
		s.leave("retries for temporary queues that the target does not have", m.due())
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
	for i := range messages {
		m := &messages[i]
		if m.item != nil {
			moved := *m.item
			moved.ID = movedID(m.item)
			m.item = &moved
		}
	}
	if err := s.target.store(ctx, messages, true); err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	var pending []message
	for _, m := range messages {
		if m.entry != nil {
			pending = append(pending, m)
		}
	}
	undone, err := s.handOver(ctx, pending)
	if err != nil {
		return err
	}
	for _, m := range messages {
		if !undone[m.entry] {
			s.add(m.kind)
		}
	}
	return nil
}

// handOver cancels messages on the source, now that the target has them. What callers
// have done to one on the source since it was looked up, it does on the target too.
// It returns the entries that callers had cancelled, replaced, or moved under a new ID.
// The last two have a new carrier on the source, which a later pass takes.
func (s *mover) handOver(ctx context.Context, messages []message) (undone map[*keyed.Message]bool, err error) {
	entries := make([]*keyed.Message, len(messages))
	for i := range messages {
		entries[i] = messages[i].entry
	}
	results, err := s.source.askAbout(ctx, entries, calls(keyed.Identify, keyed.CancelIf))
	if err != nil {
		return nil, err
	}
	var postponed, notCancelled []*keyed.Message
	onTarget := map[*keyed.Message]*keyed.Message{}
	for i, m := range messages {
		identified, cancelled := results[i][0], results[i][1]
		switch {
		case m.item == nil || m.kind == Superseded:
		case !cancelled.Found:
			notCancelled = append(notCancelled, m.entry)
			onTarget[m.entry] = m.item
		case identified.Found && identified.Entries[0].Due.UnixMilli() > m.item.Due:
			m.item.Due = identified.Entries[0].Due.UnixMilli()
			postponed = append(postponed, m.item)
		}
	}
	_, err = s.target.askAbout(ctx, postponed, func(item *keyed.Message) []keyed.Call {
		return []keyed.Call{{Op: keyed.Move, Topic: item.Topic, Key: item.Key, ID: item.ID, Time: item.Due}}
	})
	if err != nil {
		return nil, fmt.Errorf("the target: %w", err)
	}

	// A message that its destination may have had cannot be cancelled, and is still there. The target keeps that one.
	results, err = s.source.askAbout(ctx, notCancelled, calls(keyed.Identify))
	if err != nil {
		return nil, err
	}
	var gone []*keyed.Message
	undone = map[*keyed.Message]bool{}
	for i, entry := range notCancelled {
		if !results[i][0].Found {
			undone[entry] = true
			gone = append(gone, onTarget[entry])
		}
	}
	if _, err := s.target.askAbout(ctx, gone, calls(keyed.CancelIf)); err != nil {
		return nil, fmt.Errorf("the target: %w", err)
	}
	return undone, nil
}

// checkBits is how many bits of an ID tell that a move has given it.
const checkBits = 24

// movedID is a message's ID on the target. It ends in a checksum of the rest and of the
// key, by which a later move tells it from a message that a program has published there.
func movedID(item *keyed.Message) uint64 {
	high := item.ID >> checkBits
	sum := sha256.Sum256(fmt.Appendf(nil, "%x %q %q", high, item.Topic, item.Key))
	return high<<checkBits | uint64(sum[0])<<16 | uint64(sum[1])<<8 | uint64(sum[2]) | 1
}

func wasMoved(e keyed.Entry) bool {
	return e.ID == movedID(&keyed.Message{Topic: e.Topic, Key: e.Key, ID: e.ID})
}
