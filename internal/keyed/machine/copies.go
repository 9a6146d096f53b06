package machine

import (
	"maps"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
)

const (
	// copyOverhead is about what a copy takes in memory, besides its text.
	copyOverhead = 64
	// 1/scheduleShare of the memory for copies is reserved for schedules.
	scheduleShare = 16

	// The queue of copies is written again some time after a message in it has ended, so that
	// its payload is erased. That time is within these bounds, and keeps the cost near
	// rewriteRate bytes a second. It is written at once if it has twice what memory may hold.
	soonestRewrite = 10 * time.Second
	latestRewrite  = time.Hour
	rewriteRate    = 16 << 10
)

// copies has the payloads of pending messages, as far as memory allows. Those on the ladder
// cannot be reached before they come back. It is a cache: losing it loses no message.
// A queue of its own stores it for the next dispatcher.
type copies struct {
	memory account
	// byID has each message as keyed.Message.Encode gives it.
	byID map[uint64]string
	// schedules has the IDs of those that repeat.
	schedules map[uint64]bool
	// unwritten lists the IDs that the queue does not have yet.
	unwritten []uint64
	// loaded is set once the queue has been read.
	loaded bool
	// deadBytes is about how much the queue holds of messages that have ended, and deadSince is when
	// the first of them ended. deadSince is also set while the queue may hold some that are not
	// counted.
	deadBytes int
	deadSince time.Time
}

func newCopies(memory *Memory) copies {
	return copies{memory: account{budget: &memory.copies}, byID: map[uint64]string{}, schedules: map[uint64]bool{}}
}

func (c *copies) get(id uint64) *keyed.Message {
	if text, found := c.byID[id]; found {
		return keyed.DecodeMessage(text)
	}
	return nil
}

func (c *copies) has(id uint64) bool { return c.byID[id] != "" }

// add tells whether it has made a copy.
func (c *copies) add(now time.Time, msg *keyed.Message) bool {
	if c.has(msg.ID) || len(msg.Payload) > keyed.MaxCopy || !c.makeRoom(now, msg) {
		return false
	}
	text := msg.Encode()
	c.memory.give(msg.Size() - len(text)) // Size was an estimate.
	c.byID[msg.ID] = text
	if msg.Op == keyed.Repeat {
		c.schedules[msg.ID] = true
	}
	return true
}

// makeRoom takes memory for a copy. A schedule's may push out those of single messages.
func (c *copies) makeRoom(now time.Time, msg *keyed.Message) bool {
	size := msg.Size() + copyOverhead
	if msg.Op != keyed.Repeat {
		return c.memory.take(size, c.memory.limit/scheduleShare)
	}
	for id := range c.byID {
		if c.memory.take(size, 0) {
			return true
		}
		if len(c.byID) == len(c.schedules) {
			return false
		}
		if !c.schedules[id] {
			c.drop(now, id)
		}
	}
	return c.memory.take(size, 0)
}

func (c *copies) drop(now time.Time, id uint64) {
	if text, found := c.byID[id]; found {
		delete(c.byID, id)
		delete(c.schedules, id)
		c.memory.give(len(text) + copyOverhead)
		c.countDead(now, len(text))
	}
}

func (c *copies) countDead(now time.Time, bytes int) {
	c.deadBytes += bytes
	c.deadSince = Earliest(c.deadSince, now)
}

// takeNew returns the bodies that add the unwritten copies to their queue.
func (c *copies) takeNew(size int) [][]byte {
	var texts []string
	for _, id := range c.unwritten {
		if text, found := c.byID[id]; found {
			texts = append(texts, text)
		}
	}
	c.unwritten = c.unwritten[:0]
	return slices.Collect(keyed.JoinEncoded(texts, size))
}

// keepCopy makes a copy of a message if there is room, which the next batch stores.
func (m *Machine) keepCopy(msg *keyed.Message) {
	if m.copies.add(m.now, msg) {
		m.copies.unwritten = append(m.copies.unwritten, msg.ID)
	}
}

// LoadCopies takes a bundle from the queue of copies.
func (m *Machine) LoadCopies(now time.Time, bundle keyed.Bundle) {
	m.setTime(now)
	for _, item := range bundle.Items {
		msg, isMessage := item.(*keyed.Message)
		if !isMessage {
			continue
		}
		e, found := m.findByID(msg.Topic, msg.Key, msg.ID)
		if !found || isDetached(e.Position) || !m.copies.add(m.now, msg) {
			m.copies.countDead(m.now, msg.Size())
		}
	}
}

// CopiesLoaded says that LoadCopies has had all that it will get. Calls that need a payload wait for this.
func (m *Machine) CopiesLoaded() {
	m.copies.loaded = true
	m.copies.countDead(m.now, 0) // An earlier dispatcher may still have held some unacked.
	for _, l := range m.lines.byKey {
		for _, mb := range l.startedInOrder() {
			if !slices.Contains(l.ready, mb) {
				l.ready = append(l.ready, mb)
			}
		}
		m.lines.markChanged(l)
	}
}

// RewriteCopiesAt is when the queue of copies should be written again, or zero.
func (m *Machine) RewriteCopiesAt() time.Time {
	c := &m.copies
	wait := min(max(time.Duration(c.memory.bytes/rewriteRate)*time.Second, soonestRewrite), latestRewrite)
	switch {
	case !c.loaded || c.deadSince.IsZero():
		return time.Time{}
	case int64(c.deadBytes+c.memory.bytes) > 2*c.memory.limit:
		wait = 0
	}
	return m.clock.toLocal(c.deadSince.Add(wait))
}

// AllCopies returns the encoded messages that are to replace all that the queue of copies has now.
func (m *Machine) AllCopies(now time.Time) []string {
	m.setTime(now)
	m.copies.deadSince = time.Time{}
	if m.copies.deadBytes > 0 {
		m.copies.deadSince = m.now // One that has ended may have been on its way to the queue.
	}
	m.copies.deadBytes = 0
	return slices.Collect(maps.Values(m.copies.byID))
}
