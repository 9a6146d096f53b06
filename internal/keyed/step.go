package keyed

import (
	"errors"
	"fmt"
	"time"

	"github.com/millpond-go/millpond/observe"
)

// step is one call of Machine.Apply.
type step struct {
	*Machine
	now     time.Time
	answers []Answer
	doubt   bool
	// redelivered is that of the input in hand.
	redelivered bool
}

func (s *step) apply(in *Input) {
	s.redelivered = in.Redelivered
	if in.Index == 0 && !in.Rescued {
		s.applyRequests(in.Bundle)
		return
	}
	// A request that has lost its place could undo a later one, so it is treated
	// like a message that has lost its index.
	orphaned := in.Index != s.journal.index
	if _, applied := s.state.receipts[in.ID]; applied {
		return
	}
	if orphaned {
		s.noteOrphans(in.Bundle)
	}
	arrived := s.now
	if !in.ArrivedBy.IsZero() && in.ArrivedBy.Before(arrived) {
		arrived = in.ArrivedBy
	}
	early := false
	for _, item := range in.Items {
		switch {
		case !item.Op.carries():
		case orphaned && item.Op != Pass:
			s.deliverOrphan(item)
		case in.Interim:
			s.waiting = append(s.waiting, item)
		case item.Due > arrived.UnixMilli():
			// It came early, so a cancel that was in time may stand behind it.
			s.waiting = append(s.waiting, item)
			early = early || item.Op != Pass
		default:
			s.fallDue(item)
		}
	}
	if early {
		// A successor that read it again, later, could take it as due.
		s.state.addReceipt(in.ID, "")
		s.doubt = true
	}
}

// applyRequests does not apply a bundle twice, which could undo what came after it.
func (s *step) applyRequests(b Bundle) {
	cancels, applied := s.state.receipts[b.ID]
	receipt := newReader(cancels)
	var (
		results    []Result
		newCancels []byte
		touchesKey bool
	)
	for _, item := range b.Items {
		switch {
		case item.Op == Cancel && applied:
			results = append(results, Result{Found: receipt.Byte() != 0})
		case item.Op == Cancel:
			found := s.cancel(item)
			results = append(results, Result{Found: found})
			newCancels = append(newCancels, flag(found))
			touchesKey = true
		case item.Op.HasResult():
			results = append(results, s.query(item))
		case applied:
		case item.Op == Pass && item.Due <= s.now.UnixMilli():
			s.release(item)
		case item.Op == Pass:
			s.waiting = append(s.waiting, item)
		default:
			s.schedule(item)
			touchesKey = true
		}
	}
	if b.ReplyTo == "" {
		newCancels = nil
	} else {
		s.answers = append(s.answers, Answer{To: b.ReplyTo, Bundle: b.ID, Results: results})
	}
	if touchesKey {
		s.state.addReceipt(b.ID, string(newCancels))
	}
}

func (s *step) cancel(item *Item) bool {
	old, found := s.state.table.get(item.Topic, item.Key)
	if found {
		s.state.remove(item.Topic, item.Key)
		s.report(item.Topic, old, observe.Cancelled)
		s.doubt = s.doubt || old.rule != "" // Its last tick must be out before the answer is.
	}
	return found
}

// schedule sends even an overdue message round. It then stands behind every
// cancel that was confirmed before its due time.
func (s *step) schedule(item *Item) {
	old, found := s.state.table.get(item.Topic, item.Key)
	switch {
	case found && item.Op == First:
		s.report(item.Topic, item.entry(), observe.Dropped)
		return
	case found && item.Op == Repeat && old.rule == item.Rule:
		s.renew(old, *item)
		return
	case found:
		s.report(item.Topic, old, observe.Replaced)
	}
	s.enter(item)
}

// enter makes an item its key's message, and sends it round.
func (s *step) enter(item *Item) {
	s.state.put(item.Topic, item.entry())
	s.waiting = append(s.waiting, item)
}

func (i *Item) entry() entry {
	if i.Op == Repeat {
		return entry{key: i.Key, current: i.ticket(), rule: i.Rule}
	}
	return entry{key: i.Key, current: i.ticket(), uuid: i.UUID}
}

// fallDue releases a message if it still counts.
func (s *step) fallDue(item *Item) {
	if item.Op == Pass {
		s.release(item)
		return
	}
	e, counts := s.entryOf(item)
	switch {
	case !counts:
	case item.Op == Repeat:
		s.tick(*item)
	default:
		s.state.remove(item.Topic, item.Key)
		s.release(item)
		s.report(item.Topic, e, observe.Released)
	}
}

// entryOf returns the entry of an item's key, and whether that is this very copy's.
func (m *Machine) entryOf(item *Item) (e entry, counts bool) {
	e, found := m.state.table.get(item.Topic, item.Key)
	return e, found && e.current == item.ticket()
}

// noteOrphans keeps a bundle from being adopted twice, and reports its kind once.
func (s *step) noteOrphans(b Bundle) {
	s.state.addReceipt(b.ID, "")
	if !s.lostIndexes[b.Index] {
		s.lostIndexes[b.Index] = true
		s.fault(orphanFault(b.Index))
	}
}

func orphanFault(index uint64) error {
	if index == 0 {
		return errors.New("a policy pushed requests out of the inbox: their messages are delivered, and their cancels ignored; run `millpond repair --shield`")
	}
	return fmt.Errorf("%w: messages came due that index %016x knew, and they are delivered, cancelled or not", ErrIndexLost, index)
}

// deliverOrphan delivers a message whose index is lost. A recurring one goes on, unless
// its key has been used since.
func (s *step) deliverOrphan(item *Item) {
	if item.Op == Repeat {
		if _, taken := s.state.table.get(item.Topic, item.Key); !taken {
			s.schedule(item)
		}
		return
	}
	if release, err := item.release(); err != nil {
		s.fault(err)
	} else {
		s.waiting = append(s.waiting, release.keyless())
	}
}

func (s *step) release(item *Item) {
	if release, err := item.release(); err != nil {
		s.fault(err)
	} else {
		s.out.Releases = append(s.out.Releases, release)
	}
}

func (s *step) fault(err error) { s.out.Faults = append(s.out.Faults, err) }

func (s *step) report(topic string, e entry, outcome observe.Outcome) {
	if s.config.WithEvents {
		s.out.Events = append(s.out.Events, observe.Keyed{Topic: topic, Key: e.key, UUID: e.public(topic).UUID, Outcome: outcome})
	}
}
