package keyed

import "time"

// Every batch costs a chunk and at least one carrier. Its callers have their
// answers already, so one with nothing pressing in it lingers and grows.
const (
	longestLinger = 50 * time.Millisecond
	// lingerShare keeps the linger to a tenth of what a wait may be rounded by.
	// The rest of a round wait then still takes the same rungs.
	lingerShare = 1000
)

// FlushBy is the time until which the Flush of what has been applied may be put
// off, unless there was doubt. It may be long past.
func (m *Machine) FlushBy() time.Time { return m.flushBy }

// limitLinger is given the items that an Apply has added to those that must wait.
func (m *Machine) limitLinger(now time.Time, added []Item) {
	linger := longestLinger
	if len(m.out.Releases) > 0 {
		linger = 0
	}
	for i := range added {
		linger = min(linger, time.UnixMilli(added[i].Due).Sub(now)/lingerShare)
	}
	if by := now.Add(linger); m.flushBy.IsZero() || by.Before(m.flushBy) {
		m.flushBy = by
	}
}
