package keyed

import "time"

// Every batch costs a chunk and at least one carrier. Its callers have their
// answers already, so one with nothing pressing in it lingers and grows.
const (
	longestLinger = 50 * time.Millisecond
	// A batch lingers for this part of its shortest wait: a tenth of what a wait
	// may be rounded by, and in a rush half. The rest of a round wait then still
	// takes the same rungs.
	calmShare = 1000
	rushShare = 200
	// rush is how many items make one.
	rush = 16
)

// linger is how long a batch may gather. It is zero until the batch's first Apply.
type linger struct {
	calmUntil, rushUntil time.Time
}

// FlushBy is the time until which the Flush of what has been applied may be put
// off, unless there was doubt. It may be long past.
func (m *Machine) FlushBy() time.Time {
	if len(m.waiting) >= rush {
		return m.linger.rushUntil
	}
	return m.linger.calmUntil
}

// limitLinger is given the items that an Apply has added to those that must wait.
func (m *Machine) limitLinger(now time.Time, added []*Item) {
	shortest := longestLinger * calmShare
	if len(m.out.Releases) > 0 {
		shortest = 0
	}
	for _, item := range added {
		shortest = min(shortest, time.UnixMilli(item.Due).Sub(now))
	}
	shorten := func(until *time.Time, share time.Duration) {
		if by := now.Add(min(shortest/share, longestLinger)); until.IsZero() || by.Before(*until) {
			*until = by
		}
	}
	shorten(&m.linger.calmUntil, calmShare)
	shorten(&m.linger.rushUntil, rushShare)
}
