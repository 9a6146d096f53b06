package keyed

import (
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

// carriers bundles the items that the backend would bring back at the same
// time anyway, so sharing makes none of them later. It leaves out those that
// their own batch has cancelled or replaced.
func (m *Machine) carriers(now time.Time, items []Item) (carriers []Carrier) {
	type group struct {
		items []Item
		wait  time.Duration // the longest, before rounding
	}
	groups := map[time.Duration]*group{}
	limit := m.config.Waiter.Limit()
	for _, item := range items {
		if item.Op != Pass {
			if _, counts := m.entryOf(&item); !counts {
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
	for _, rounded := range slices.Sorted(maps.Keys(groups)) {
		for _, run := range Split(groups[rounded].items, BundleSize) {
			carriers = append(carriers, m.carrier(run, groups[rounded].wait))
		}
	}
	return carriers
}

func (m *Machine) carrier(items []Item, wait time.Duration) Carrier {
	return Carrier{Bundle: Bundle{ID: m.config.Random(), Index: m.journal.index, Items: items}, Wait: wait}
}
