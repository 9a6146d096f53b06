package ladder

import (
	"context"
	"errors"
	"hash/crc32"
	"sync"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// spareLookups is how many more lanes may be looked up in vain than were
// found. Each miss is a line in the broker's log.
const spareLookups = 64

// budgets is what one connection has learnt about which routing keys have a lane.
// The broker keeps the count, in slots, so it holds across restarts and replicas.
type budgets struct {
	byOwner  sync.Map // budgetID to *budget
	withLane sync.Map // the budgetID of each destination that has one
}

var budgetsOn = transport.PerLink[budgets]{New: func() *budgets { return &budgets{} }}

// budgetID tells apart the destinations of ladders that share a connection.
type budgetID struct {
	prefix plan.Prefix
	slots  int
	to     plan.Destination
}

func (l *Ladder) budgetID(to plan.Destination) budgetID {
	return budgetID{prefix: l.Prefix, slots: l.MaxDestinations, to: to}
}

// budget is what is known of the lanes of one exchange, or of one queue's retries.
type budget struct {
	lock *transport.Lock
	// taken has the slots that have been tried, and holders the ids of their lanes.
	taken   map[int]bool
	holders map[string]bool
	// missing has the ids of the lanes that were looked up in vain.
	missing map[string]bool
	found   int
}

// needsSlot is false of a destination that is the only one of its queue or exchange.
func needsSlot(to plan.Destination) bool {
	return to.Mode == plan.ToQueueWithKey || to.Mode != plan.ToQueue && to.Exchange != "" && to.Key != ""
}

// KnowsLane tells whether HasLane is true of a destination, as far as that takes no request.
func (l *Ladder) KnowsLane(link *transport.Link, to plan.Destination) bool {
	if !needsSlot(to) {
		return true
	}
	_, known := budgetsOn.Of(link).withLane.Load(l.budgetID(to))
	return known
}

// HasLane tells whether a destination has a lane, or may be given one.
func (l *Ladder) HasLane(ctx context.Context, link *transport.Link, to plan.Destination) (bool, error) {
	if l.KnowsLane(link, to) {
		return true, nil
	}
	all := budgetsOn.Of(link)
	stored, _ := all.byOwner.LoadOrStore(l.budgetID(to.Owner()),
		&budget{lock: transport.NewLock(), taken: map[int]bool{}, holders: map[string]bool{}, missing: map[string]bool{}})
	b := stored.(*budget)
	if err := b.lock.Acquire(ctx, link); err != nil {
		return false, err
	}
	defer b.lock.Release()
	if l.KnowsLane(link, to) {
		return true, nil
	}

	lane := l.Prefix.PlainLane(to)
	has, err := l.claimSlot(ctx, link, b, to, lane)
	if err == nil && !has {
		has, err = b.lookUp(ctx, link, lane)
	}
	if has {
		all.withLane.Store(l.budgetID(to), true)
	}
	return has, err
}

// claimSlot tries the slots in turn, from one that the lane's id picks.
func (l *Ladder) claimSlot(ctx context.Context, link *transport.Link, b *budget, to plan.Destination, lane *plan.Lane) (bool, error) {
	slots := l.MaxDestinations
	if !l.MayDeclare() || b.holders[lane.ID] || len(b.taken) == slots {
		return b.holders[lane.ID], nil
	}
	inbox := l.Prefix.InboxOf(to)
	first := int(crc32.ChecksumIEEE([]byte(lane.ID)) >> 1)
	for i := range slots {
		n := (first%slots + i) % slots
		if b.taken[n] {
			continue
		}
		slot, binding := inbox.Slot(n, lane)
		err := declare.Unsaved(ctx, link, slot)
		if err != nil && transport.Code(err) != amqp091.PreconditionFailed {
			return false, err
		}
		b.taken[n] = true
		if err == nil {
			// A slot that stays unbound only outlives its lane, and the next process to use it tries again.
			if l.objects.ensure(ctx, link, nil, lane.Objects) == nil {
				_ = declare.Unsaved(ctx, link, binding)
			}
			return true, nil
		}
		b.holders[plan.SlotHolder(err.Error())] = true
	}
	return false, nil
}

// lookUp finds a lane that has no slot: one that an operator or an earlier release made.
func (b *budget) lookUp(ctx context.Context, link *transport.Link, lane *plan.Lane) (bool, error) {
	if b.missing[lane.ID] || len(b.missing) >= spareLookups+b.found {
		return false, nil
	}
	err := declare.Verify(ctx, link, plan.Object{Kind: plan.Queue, Name: lane.Name()})
	if errors.Is(err, transport.ErrMissing) {
		b.missing[lane.ID] = true
		return false, nil
	}
	if err != nil {
		return false, err
	}
	b.found++
	return true, nil
}
