package ladder

import (
	"context"
	"errors"
	"hash/crc32"
	"sync/atomic"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

const (
	// Each look-up of a missing lane is a line in the broker's log. So once a budget is spent,
	// the misses may outnumber the hits by only spareLookups. After that a lane is looked up only
	// if the lane directory lists it. An export has no directory, hence the larger number.
	spareLookups               = 4
	spareLookupsWithoutDeclare = 64
	// mostLaneless bounds how many destinations are remembered to have no lane.
	mostLaneless = 4096
)

// budget is what one connection knows of the lanes of one plan.Destination.Owner. Only
// Config.MaxDestinations of an exchange's routing keys, or of a queue's retries, get a lane.
// The broker keeps the count, in slots, so that it holds across restarts and replicas.
type budget struct {
	// asksDirectory is set while no look-ups are spare.
	asksDirectory atomic.Bool

	lock  *transport.Lock // guards the fields below
	taken map[string]bool // the names of the slots that are known to be taken
	// spent is set once no slot is free.
	spent        bool
	hits, misses int // of look-ups
}

// HasLane tells whether a destination may have a lane. If it needs a slot and one is free, it makes the lane.
func (l *Ladder) HasLane(ctx context.Context, link *transport.Link, to plan.Destination) (bool, error) {
	// A destination that is the only one of its queue or exchange needs no slot.
	if to.Mode != plan.ToQueueWithKey && (to.Mode == plan.ToQueue || to.Exchange == "" || to.Key == "") {
		return true, nil
	}
	facts := l.facts.Of(link)
	if hasLane, known := facts.hasLane.Load(to); known {
		return hasLane.(bool), nil
	}
	stored, _ := facts.budgets.LoadOrStore(to.Owner(), &budget{lock: transport.NewLock(), taken: map[string]bool{}})
	b := stored.(*budget)
	lane := l.Prefix.PlainLane(to) // Not the planner's, which would remember every routing key.
	// This needs no lock, so calls with many new routing keys do not wait for one another.
	hasLane, err := l.mayExist(ctx, link, b, lane)
	if hasLane {
		hasLane, err = l.findOrMakeLane(ctx, link, b, lane)
	}
	if err != nil {
		return false, err
	}
	if !hasLane && facts.laneless.Add(1) <= mostLaneless {
		facts.hasLane.LoadOrStore(to, false) // Another call may have made the lane meanwhile.
	}
	return hasLane, nil
}

// mayExist is false of a lane that the directory does not list, once no look-ups are spare.
func (l *Ladder) mayExist(ctx context.Context, link *transport.Link, b *budget, lane *plan.Lane) (bool, error) {
	if !b.asksDirectory.Load() {
		return true, nil
	}
	directory := l.Prefix.LaneDirectory()
	if err := l.Declared.Ensure(ctx, link, nil, directory); err != nil {
		return false, err
	}
	listed, err := declare.IsBound(ctx, link, directory.Name, lane.ID)
	if transport.Code(err) == amqp091.NotFound {
		l.Declared.Forget(link, directory)
		return true, nil
	}
	return listed, err
}

// findOrMakeLane is HasLane for one destination of a budget at a time. It remembers the lanes that there are.
func (l *Ladder) findOrMakeLane(ctx context.Context, link *transport.Link, b *budget, lane *plan.Lane) (bool, error) {
	if err := b.lock.Acquire(ctx, link); err != nil {
		return false, err
	}
	defer b.lock.Release()
	facts := l.facts.Of(link)
	if hasLane, known := facts.hasLane.Load(lane.Destination); known {
		return hasLane.(bool), nil
	}

	hasLane, err := l.findLane(ctx, link, b, lane)
	if err == nil && !hasLane && !b.spent && l.MayDeclare() {
		hasLane, err = l.makeLane(ctx, link, b, lane)
	}
	if err == nil && hasLane && l.MayDeclare() {
		err = l.Declared.Ensure(ctx, link, nil, append(l.Prefix.ProbeObjects(), l.Prefix.LaneDirectory(), l.Prefix.DirectoryEntry(lane))...)
	}
	b.asksDirectory.Store(b.spent && b.misses >= b.hits+spareLookups)
	if err != nil || !hasLane {
		return false, err
	}
	facts.hasLane.Store(lane.Destination, true)
	return true, nil
}

// findLane tells whether a lane exists. It may have no slot, if an operator or the first release made it.
func (l *Ladder) findLane(ctx context.Context, link *transport.Link, b *budget, lane *plan.Lane) (bool, error) {
	if !l.MayDeclare() && b.misses >= b.hits+spareLookupsWithoutDeclare {
		return false, nil
	}
	// The spare look-ups may have run out while this call waited for the lock.
	if mayExist, err := l.mayExist(ctx, link, b, lane); !mayExist {
		return false, err
	}
	err := declare.Verify(ctx, link, plan.Object{Kind: plan.Queue, Name: lane.Name()})
	if errors.Is(err, transport.ErrMissing) {
		b.misses++
		return false, nil
	}
	b.hits++
	return err == nil, err
}

// makeLane claims a slot for a lane and makes it, or returns false if no slot is free.
func (l *Ladder) makeLane(ctx context.Context, link *transport.Link, b *budget, lane *plan.Lane) (bool, error) {
	// The lane's id picks the first slot to try, so that replicas claim the same one for it.
	inbox := l.Prefix.InboxOf(lane.Destination)
	first := int(crc32.ChecksumIEEE([]byte(lane.ID))>>1) % l.MaxDestinations
	var slots []plan.Object
	for i := range l.MaxDestinations {
		if slot := inbox.Slot((first+i)%l.MaxDestinations, lane); !b.taken[slot.Name] {
			slots = append(slots, slot)
		}
	}
	// A claim of a slot that is taken leaves a line in the broker's log, and a look-up does not.
	// So no slot is claimed before a look-up has shown that one is missing, and thus free.
	var lookUp error
	for i := 0; i < len(slots) && lookUp == nil; i++ {
		lookUp = declare.Verify(ctx, link, slots[i])
	}
	if lookUp == nil {
		b.spent = true
		return false, nil
	}
	if !errors.Is(lookUp, transport.ErrMissing) {
		return false, lookUp
	}

	last, err := l.claimSlot(ctx, link, slots, []plan.Hop{{Lane: l.Lane(lane.LaneSpec)}})
	b.spent = errors.Is(err, errNoSlot)
	if err != nil && !b.spent && !errors.Is(err, transport.ErrNoLeader) { // Routes go round a lane with no leader.
		return false, err
	}
	for _, slot := range slots[:last+1] {
		b.taken[slot.Name] = true
	}
	return !b.spent, nil
}

var errNoSlot = errors.New("every slot for such a lane is taken")

// claimSlot takes the first of the slots that is free, or was claimed for these lanes
// before, and returns its place. It makes the lanes, and binds the slot to them so
// that it goes when they do. Each slot that it finds taken is a line in the broker's log.
func (l *Ladder) claimSlot(ctx context.Context, link *transport.Link, slots []plan.Object, lanes []plan.Hop) (int, error) {
	for i, slot := range slots {
		err := declare.Unsaved(ctx, link, slot)
		if transport.Code(err) == amqp091.PreconditionFailed {
			continue
		}
		if err == nil {
			err = l.Declared.Ensure(ctx, link, lanes)
		}
		for _, hop := range lanes {
			if err == nil {
				err = declare.Unsaved(ctx, link, plan.SlotBinding(slot, hop.Lane))
			}
		}
		return i, err
	}
	return len(slots) - 1, errNoSlot
}
