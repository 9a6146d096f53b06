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

// A member can leave the user's queue with no call from a subscriber: purged, expired by the
// broker, or taken by a consumer that is not millpond's. Its key must then free itself, but never
// while it may still run. A subscriber that holds it keeps sending Touch. So it has vanished if no
// call has named it for a while, and several checks of the queue's depth show that it cannot be
// waiting there either.

const (
	// silentAfter is how long after the last call about a member its queue is first checked.
	silentAfter = 3 * keyed.TouchEvery
	// vanishedAfterMisses is how many such checks, a TouchEvery apart, must fail to find it.
	vanishedAfterMisses = 4

	// vanishedLasts is how long a note remembers a vanished member. If it turns up all the same, it joins its line again.
	vanishedLasts = 30 * 24 * time.Hour
)

// vanishWatch is what is known of a member that is out.
type vanishWatch struct {
	// heardAt is when a subscriber last named it, or else offeredAt.
	offeredAt, heardAt time.Time
	// misses counts the checks that have not found it, the last of which was at missedAt.
	misses   int
	missedAt time.Time
}

// markOut starts the watch on a member that is offered, or that an earlier dispatcher has offered.
func (m *Machine) markOut(mb *member) {
	mb.watch = vanishWatch{offeredAt: m.now, heardAt: m.now}
	m.lines.out[mb] = true
}

// recordSettled records that the member's queue has handed out all that entered it before the member.
func (m *Machine) recordSettled(mb *member) {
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

// isSilent tells whether no subscriber has named a member for silentAfter. One that may never have
// reached its queue does not count, since it will be offered again, unless it has been cancelled.
func (m *Machine) isSilent(mb *member) bool {
	return m.now.Sub(mb.watch.heardAt) >= silentAfter && m.entry(mb).Is(index.Out|index.NoRetry) && m.outlets.byPosition[mb.at] == nil
}

// QueueChecked takes how many messages were ready in one of SilentQueues, at a time when the inbox had
// none. It ends the members that have vanished.
func (m *Machine) QueueChecked(now time.Time, queue string, ready int) {
	m.setTime(now)
	vanished := 0
	for mb := range m.lines.out {
		if mb.line.queue != queue || !m.isSilent(mb) {
			continue
		}
		w := &mb.watch
		// A busy queue is never empty. But if a member that was offered after the last check has been
		// settled, this older one has left the queue.
		overtaken := !mb.hasPriority && m.lines.lastEndedOffer[queue].After(latest(w.missedAt, w.heardAt.Add(silentAfter)))
		if ready > 0 && !overtaken {
			continue
		}
		w.misses++
		w.missedAt = m.now
		if w.misses >= vanishedAfterMisses {
			m.index.SetNote(noteName(vanishedNote, mb.id), "1", m.now.Add(vanishedLasts).UnixMilli())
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
