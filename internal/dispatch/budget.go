package dispatch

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

const (
	// spareLookups is how many more lanes may be looked up in vain than were
	// found. Each miss is a line in the broker's log.
	spareLookups = 64
)

// budgets decides which routing keys get a lane. The broker keeps the count, in
// slots, so it holds across restarts and replicas.
type budgets struct {
	mu sync.RWMutex
	// link is the connection on which the rest was learnt.
	link    *transport.Link
	byOwner map[plan.Destination]*budget
	// withLane is the destinations that have one.
	withLane map[plan.Destination]bool
	// unanchored is the bindings of slots whose lanes may not exist yet.
	unanchored []plan.Object
}

// budget is what is known of the lanes of one exchange, or of one queue's retries.
type budget struct {
	turn turn
	// taken has the slots that have been tried, and holders the ids of their lanes.
	taken   map[int]bool
	holders map[string]bool
	// missing has the ids of the lanes that were looked up in vain.
	missing map[string]bool
	found   int
}

// on starts afresh on a new connection, which may have reached a new broker. It needs the lock.
func (b *budgets) on(link *transport.Link) {
	if b.link != link {
		b.link = link
		b.byOwner = map[plan.Destination]*budget{}
		b.withLane = map[plan.Destination]bool{}
	}
}

func (b *budgets) knowsLane(link *transport.Link, to plan.Destination) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.link == link && b.withLane[to]
}

func (b *budgets) of(link *transport.Link, to plan.Destination) *budget {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.on(link)
	if b.byOwner[owner(to)] == nil {
		b.byOwner[owner(to)] = &budget{turn: newTurn(), taken: map[int]bool{}, holders: map[string]bool{}, missing: map[string]bool{}}
	}
	return b.byOwner[owner(to)]
}

// needsSlot is false of a destination that is the only one of its queue or exchange.
func needsSlot(to plan.Destination) bool {
	return to.Mode == plan.ToQueueWithKey || to.Mode != plan.ToQueue && to.Exchange != "" && to.Key != ""
}

// hasLane tells whether a destination has a lane, or may be given one.
func (c *Client) hasLane(ctx context.Context, link *transport.Link, to plan.Destination) (bool, error) {
	if !needsSlot(to) {
		return true, nil
	}
	if c.budgets.knowsLane(link, to) {
		return true, nil
	}
	b := c.budgets.of(link, to)
	if err := b.turn.take(ctx, c.config.Conn.Timeout()); err != nil {
		return false, err
	}
	defer b.turn.give()
	if c.budgets.knowsLane(link, to) {
		return true, nil
	}

	lane := c.config.Prefix.PlainLane(to)
	has, err := c.claimSlot(ctx, link, b, to, lane)
	if err == nil && !has {
		has, err = b.lookUp(ctx, link, lane)
	}
	if has {
		c.budgets.mu.Lock()
		c.budgets.withLane[to] = true
		c.budgets.mu.Unlock()
	}
	return has, err
}

// claimSlot tries the slots in turn, from one that the lane's id picks.
func (c *Client) claimSlot(ctx context.Context, link *transport.Link, b *budget, to plan.Destination, lane *plan.Lane) (bool, error) {
	slots := c.config.MaxLanes
	if c.config.WithoutDeclare || b.holders[lane.ID] || len(b.taken) == slots {
		return b.holders[lane.ID], nil
	}
	inbox := c.config.Prefix.InboxOf(to)
	first := int(crc32.ChecksumIEEE([]byte(lane.ID)) >> 1)
	for i := range slots {
		n := (first%slots + i) % slots
		if b.taken[n] {
			continue
		}
		slot, binding := inbox.Slot(n, lane)
		err := link.Do(ctx, func(ch *amqp091.Channel) error { return declare.On(ch, slot) })
		if err != nil && transport.Code(err) != amqp091.PreconditionFailed {
			return false, declare.Advise("declare "+slot.String(), err)
		}
		b.taken[n] = true
		if err == nil {
			c.budgets.mu.Lock()
			c.budgets.unanchored = append(c.budgets.unanchored, binding)
			c.budgets.mu.Unlock()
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

// anchorSlots binds new slots to their lanes. A slot that stays unbound only
// outlives its lane, and the next process to use it tries again.
func (c *Client) anchorSlots(ctx context.Context, link *transport.Link) {
	c.budgets.mu.RLock()
	pending := len(c.budgets.unanchored)
	c.budgets.mu.RUnlock()
	if pending == 0 {
		return
	}
	c.budgets.mu.Lock()
	bindings := c.budgets.unanchored
	c.budgets.unanchored = nil
	c.budgets.mu.Unlock()
	for _, binding := range bindings {
		_ = link.Do(ctx, func(ch *amqp091.Channel) error { return declare.On(ch, binding) })
	}
}
