package machine

import (
	"container/list"
	"time"
)

const (
	// A dispatcher with work that it cannot do resigns after a time between these, longer the older
	// that work is. So if no client can do it, there is not a new election every second.
	shortestTerm = time.Second
	longestTerm  = time.Minute

	// A dispatcher that leaves sends up to handoverBytes of its resting deliveries to
	// its successor. They wait for handoverWait, so that it is gone when they arrive.
	handoverBytes = 1 << 20
	handoverWait  = 200 * time.Millisecond
)

// askForSuccessor has the term resign, for work that only another program can do. That has been there since a time.
func (m *Machine) askForSuccessor(since time.Time) {
	after := min(max(m.now.Sub(since)/4, shortestTerm), longestTerm)
	if m.next.ResignAfter == 0 || after < m.next.ResignAfter {
		m.next.ResignAfter = after
	}
	m.flushWithin(0)
}

// HandOver prepares the last Flush of a term. Every input can then be acked, and the successor
// gets the first of each backlog at once, and not when it comes back from its rest.
func (m *Machine) HandOver(now time.Time) {
	m.setTime(now)
	for d := m.outlets.oldestUnacked(); d != nil; d = m.outlets.oldestUnacked() {
		m.rest(d)
	}
	bytes := 0
	for _, o := range m.outlets.byDestination {
		for _, backlog := range []*list.List{&o.refused, &o.untried} {
			for place := backlog.Front(); place != nil && bytes < handoverBytes; place = place.Next() {
				d := place.Value.(*delivery)
				bytes += d.message.Size()
				m.next.resting = append(m.next.resting, outgoing{Message: d.message, handover: true})
			}
		}
	}
}
