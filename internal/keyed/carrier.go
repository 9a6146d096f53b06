package keyed

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Carrier is messages that wait together, and then come back to the inbox.
type Carrier struct {
	Bundle
	// Wait is zero for one that goes straight to the back of the inbox.
	Wait time.Duration
}

// Seal encodes the carrier with the headers by which the ladder can mend its route.
func (c Carrier) Seal(inbox plan.Inbox, now time.Time) amqp091.Publishing {
	to := inbox.Destination()
	return wire.Seal(c.Publishing(), wire.Record{Due: now.Add(c.Wait), Mode: to.Mode, Exchange: to.Exchange, Key: to.Key})
}

// group is items that the backend would bring back at the same time anyway, so
// sharing a carrier makes none of them later.
type group struct {
	items []*Item
	wait  time.Duration // the longest, before rounding
}

// carriers bundles the items that must wait.
func (m *Machine) carriers(now time.Time, items []*Item) (carriers []Carrier) {
	add := func(items []*Item, wait time.Duration, interim bool) {
		for _, run := range Split(items, BundleSize) {
			c := m.carrier(run, wait)
			c.Interim = interim
			carriers = append(carriers, c)
		}
	}
	for groups := m.groups(now, items); len(groups) > 0; {
		same, wait := band(groups)
		groups = groups[len(same):]
		if together := merged(same); together != nil && wait > 0 {
			add(together, wait, true)
			continue
		}
		for _, g := range same {
			add(g.items, g.wait, false)
		}
	}
	return carriers
}

// groups are in order of their waits. They leave out the items that have been
// cancelled or replaced.
func (m *Machine) groups(now time.Time, items []*Item) []*group {
	groups := map[time.Duration]*group{}
	limit := m.config.Waiter.Limit()
	for _, item := range items {
		if item.Op != Pass {
			if _, counts := m.entryOf(item); !counts {
				continue
			}
		}
		// What is due beyond the limit comes back early, and waits again.
		wait := min(max(time.UnixMilli(item.Due).Sub(now), 0), limit)
		var rounded time.Duration
		if wait > 0 {
			rounded, _ = m.config.Waiter.Round(wait) // It fails only above the limit.
			item.Rounding = (rounded - wait + time.Millisecond - 1).Milliseconds()
		}
		if groups[rounded] == nil {
			groups[rounded] = &group{}
		}
		g := groups[rounded]
		g.items = append(g.items, item)
		g.wait = max(g.wait, wait)
	}
	return slices.SortedFunc(maps.Values(groups), func(a, b *group) int { return cmp.Compare(a.wait, b.wait) })
}

func (m *Machine) carrier(items []*Item, wait time.Duration) Carrier {
	return Carrier{Bundle: Bundle{ID: m.config.Random(), Index: m.journal.index, Items: items}, Wait: wait}
}
