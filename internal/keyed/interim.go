package keyed

import (
	"slices"
	"time"
)

// Scattered due times would cost a message on the ladder each, though most are
// cancelled before they are due. So a batch that has many sends them part of the
// way together, in an interim carrier, and those that still count then go on.

// interimWaits are one rung each, and about four times the last, so that a
// message comes back only a few times.
var interimWaits = []time.Duration{
	time.Second, 4 * time.Second, 15 * time.Second, time.Minute, 4 * time.Minute, 15 * time.Minute,
	time.Hour, 4 * time.Hour, 16 * time.Hour, 3 * day, 12 * day, 60 * day, 240 * day, 720 * day,
}

const (
	day = 24 * time.Hour

	// interimMargin is the least wait that is left after an interim carrier, so
	// that sending its messages on makes none of them late.
	interimMargin = 100 * time.Millisecond
	// leastSaved is how many carriers an interim one must stand for.
	leastSaved = 8
	// bytesPerSaved is how much may be written once more for each of those. A
	// larger payload costs the broker more than the message that is saved.
	bytesPerSaved = 2 << 10
)

// interimWait is the longest that a group may share with others, or zero.
func (g *group) interimWait() time.Duration {
	longer, _ := slices.BinarySearch(interimWaits, g.wait-interimMargin)
	if longer == 0 {
		return 0
	}
	return interimWaits[longer-1]
}

// band returns the groups at the start of a sorted list that have the same interim wait.
func band(groups []*group) (same []*group, wait time.Duration) {
	wait = groups[0].interimWait()
	end := slices.IndexFunc(groups, func(g *group) bool { return g.interimWait() != wait })
	if end < 0 {
		return groups, wait
	}
	return groups[:end], wait
}

// merged returns the items of a band, or nil if an interim carrier would not pay.
func merged(band []*group) (items []*Item) {
	if len(band) < leastSaved {
		return nil
	}
	for _, g := range band {
		items = append(items, g.items...)
	}
	if sizeOf(items) > len(band)*bytesPerSaved {
		return nil
	}
	return items
}

func sizeOf(items []*Item) (size int) {
	for _, item := range items {
		size += item.Size()
	}
	return size
}
