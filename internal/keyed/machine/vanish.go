package machine

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/plan"
)

// A member can leave the user's queue with no word: purged, expired by the broker, or taken by a
// consumer that is not millpond's. Its key must then free itself, but never while it may still run.
// A subscriber that holds it keeps saying so. So it has vanished if nobody has spoken of it for
// a while, and several looks show that it cannot be waiting in the queue either.

const (
	// silentAfter is how long after the last word of a member its queue is looked at.
	silentAfter = 3 * keyed.TouchEvery
	// vanishedAfterLooks is how many looks, a TouchEvery apart, it takes.
	vanishedAfterLooks = 4

	// A note remembers each vanished member, in case it turns up all the same. It then joins its line again.
	vanishedNote  = "v"
	vanishedLasts = 30 * 24 * time.Hour
)

// vanishWatch is what is known of a member that is out.
type vanishWatch struct {
	offeredAt, heardAt time.Time
	// looks counts those that have not found it, the last of which was at lookedAt.
	looks    int
	lookedAt time.Time
}

// markOut starts the watch on a member that is offered, or that an earlier dispatcher has offered.
func (m *Machine) markOut(mb *member) {
	mb.watch = vanishWatch{offeredAt: m.now, heardAt: m.now}
	m.lines.out[mb] = true
}

// noteSettled notes that the member's queue has handed out all that entered it before the member.
func (m *Machine) noteSettled(mb *member) {
	if queue := mb.line.queue; !mb.hasPriority {
		m.lines.lastEndedOffer[queue] = latest(m.lines.lastEndedOffer[queue], mb.watch.offeredAt)
	}
}

// HasMembersOut tells whether SilentQueues should be called every keyed.TouchEvery.
func (m *Machine) HasMembersOut() bool { return len(m.lines.out) > 0 }

// SilentQueues lists the users' queues that have a member of which nothing has been heard lately.
func (m *Machine) SilentQueues(now time.Time) []string {
	m.setTime(now)
	queues := map[string]bool{}
	for mb := range m.lines.out {
		if m.isSilent(mb) {
			queues[mb.line.queue] = true
		}
	}
	return slices.Sorted(maps.Keys(queues))
}

// isSilent is false of a member that may never have reached its queue, unless it is cancelled. It is offered again.
func (m *Machine) isSilent(mb *member) bool {
	return m.now.Sub(mb.watch.heardAt) >= silentAfter && m.entry(mb).Is(index.Out|index.NoRetry) && m.outlets.byPosition[mb.at] == nil
}

// Looked takes how many messages were ready in one of those queues, at a time when the inbox had none.
func (m *Machine) Looked(now time.Time, queue string, ready int) {
	m.setTime(now)
	vanished := 0
	for mb := range m.lines.out {
		if mb.line.queue != queue || !m.isSilent(mb) {
			continue
		}
		w := &mb.watch
		// In a queue that is never empty, a member that was offered since the last look shows that this one has left.
		overtaken := !mb.hasPriority && m.lines.lastEndedOffer[queue].After(latest(w.lookedAt, w.heardAt.Add(silentAfter)))
		if ready > 0 && !overtaken {
			continue
		}
		w.looks++
		w.lookedAt = m.now
		if w.looks >= vanishedAfterLooks {
			m.index.SetNote(vanishedName(mb.id), "1", m.now.Add(vanishedLasts).UnixMilli())
			m.removeMember(mb)
			vanished++
		}
	}
	if vanished > 0 {
		m.fault(fmt.Errorf("%d messages have left queue %s with no word from a subscriber, so their keys go on: was it purged, or does a program that is not millpond's consume it?",
			vanished, plan.Quote(queue)))
		m.flushWithin(0)
	}
}
