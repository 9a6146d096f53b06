package machine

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
	time.Second, 4 * time.Second, 15 * time.Second, time.Minute, 4 * time.Minute, 15 * time.Minute, time.Hour, 4 * time.Hour, 16 * time.Hour,
}

const (
	// interimMargin is the least wait that is left after an interim carrier, so
	// that sending its messages on makes none of them late.
	interimMargin = 100 * time.Millisecond
	// An interim carrier must save at least minSavedCarriers, and may have bytesPerSavedCarrier
	// for each. A larger payload costs the broker more than the message that is saved.
	minSavedCarriers     = 8
	bytesPerSavedCarrier = 2 << 10
)

// shareInterimCarriers merges those groups for which that pays. They are in order of their waits.
func shareInterimCarriers(groups []*group) (merged []*group) {
	for len(groups) > 0 {
		wait := groups[0].interimWait()
		n := 1
		for n < len(groups) && groups[n].interimWait() == wait {
			n++
		}
		merged = append(merged, mergeIfItPays(groups[:n], wait)...)
		groups = groups[n:]
	}
	return merged
}

// interimWait is the longest that a group may share with others, or zero.
func (g *group) interimWait() time.Duration {
	longer, _ := slices.BinarySearch(interimWaits, g.asked-interimMargin)
	if longer == 0 || g.interim {
		return 0
	}
	return interimWaits[longer-1]
}

func mergeIfItPays(groups []*group, wait time.Duration) []*group {
	if wait == 0 || len(groups) < minSavedCarriers {
		return groups
	}
	together := &group{route: route{wait: wait, interim: true}, asked: wait}
	bytes := 0
	for _, g := range groups {
		together.messages = append(together.messages, g.messages...)
		for _, w := range g.messages {
			bytes += w.Size()
		}
	}
	if bytes > len(groups)*bytesPerSavedCarrier {
		return groups
	}
	for _, w := range together.messages {
		w.Grace = 0 // It is not rounded after all.
	}
	return []*group{together}
}
