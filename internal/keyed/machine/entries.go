package machine

import (
	"strconv"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/schedule"
)

// The machine's own entries have topics that start with one of these. The user's topic follows.
const (
	detachedTopics = keyed.ReservedTopics + "d" // a due message that has no key
	lineTopics     = keyed.ReservedTopics + "l" // a line, under its key
	memberTopics   = keyed.ReservedTopics + "m" // a member of a line
)

// The kinds of note that the machine keeps. A number follows the kind in a note's name.
// Notes are listed by that prefix, so no kind may be "t", with which the index's own note starts.
const (
	carriersNote  = "c" // counts the carriers that come back in a second
	onRungsNote   = "g" // counts those of them that stay on the rungs
	keylessNote   = "k" // counts the messages with no key that fall due in a second
	migratingNote = "m" // has the topic and key of the message with an ID: see migration.go
	vanishedNote  = "v" // marks the member with an ID: see vanish.go
)

func noteName(kind string, number uint64) string { return kind + strconv.FormatUint(number, 36) }

// keyOf is the position of a message's key.
func keyOf(msg *keyed.Message) index.Position { return index.Position{Topic: msg.Topic, Key: msg.Key} }

// keyOfCall is the position of the key that a call names.
func keyOfCall(call *keyed.Call) index.Position {
	return index.Position{Topic: call.Topic, Key: call.Key}
}

// detachedAt is the position of a message that has an entry and no key.
func detachedAt(topic string, id uint64) index.Position {
	return index.Position{Topic: detachedTopics + topic, Key: string(codec.AppendFixed(nil, id))}
}

func isDetached(at index.Position) bool { return strings.HasPrefix(at.Topic, detachedTopics) }

// newEntry is the entry of a message that has a key.
func newEntry(msg *keyed.Message) index.Entry {
	e := index.Entry{Position: keyOf(msg), ID: msg.ID, Due: msg.Due}
	if msg.Op == keyed.Repeat {
		e.Rule = msg.Rule
	} else {
		e.UUID = msg.UUID
	}
	return e
}

// findByID returns the entry that names a message, under its key, in a line or detached.
func (m *Machine) findByID(topic, key string, id uint64) (index.Entry, bool) {
	if mb := m.lines.byID[id]; mb != nil {
		// Once it is out, the user's queue has the only copy that counts.
		e := m.entry(mb)
		return e, !e.Is(index.Out)
	}
	if e, found := m.index.Get(index.Position{Topic: topic, Key: key}); found && e.ID == id {
		return e, true
	}
	return m.index.Get(detachedAt(topic, id))
}

// entryOf tells whether a message that has come from the ladder still counts,
// and gives it its entry's due time. A Pass with no ID always counts, and has no entry.
func (m *Machine) entryOf(msg *keyed.Message) (e index.Entry, counts bool) {
	if msg.Op == keyed.Pass && msg.ID == 0 {
		return index.Entry{}, true
	}
	e, found := m.findByID(msg.Topic, msg.Key, msg.ID)
	if !found || e.Due != msg.Due && !e.Is(index.Moved) {
		return index.Entry{}, false
	}
	if msg.Due != e.Due {
		msg.Due = e.Due
		msg.Grace = 0
	}
	return e, true
}

// enter stores a message under its key, and sends it to the ladder. Even one that is overdue goes
// to the back of the inbox, behind every cancel that was in time.
func (m *Machine) enter(msg *keyed.Message) {
	m.index.Put(newEntry(msg))
	m.keepCopy(msg)
	m.sendOn(msg)
}

// remove ends a message. Its carrier is dropped when it comes back.
func (m *Machine) remove(e index.Entry) {
	if isMember(e.Position) {
		m.removeMember(m.lines.byID[e.ID])
		return
	}
	m.index.Remove(e.Position)
	m.forgetPayload(e)
}

// forgetPayload drops what memory has of a message whose entry is removed or replaced.
func (m *Machine) forgetPayload(e index.Entry) {
	m.copies.drop(m.now, e.ID)
	if d := m.outlets.byPosition[e.Position]; d != nil {
		m.endDelivery(d)
	}
}

// hasFallenDue tells whether an entry's message has come back from the ladder, and was found to be due.
func (m *Machine) hasFallenDue(e index.Entry) bool {
	return e.Is(index.Resting) || m.outlets.byPosition[e.Position] != nil
}

// isDue tells whether a key's message was due when a request was made. It has then
// left as far as that request can tell, however late the dispatcher is.
func (m *Machine) isDue(e index.Entry, made int64) bool {
	return min(made, m.now.UnixMilli()+1) > e.Due || m.hasFallenDue(e)
}

// detach frees the key of a message that is due. The message goes on without it,
// and of a schedule only that one tick does.
func (m *Machine) detach(e index.Entry) {
	d := m.outlets.byPosition[e.Position]
	m.index.Remove(e.Position)
	m.copies.drop(m.now, e.ID)
	m.report(e, outcomeOf(e))

	delete(m.outlets.byPosition, e.Position)
	e.Position = detachedAt(e.Topic, e.ID)
	m.index.Put(e)
	if d == nil {
		return
	}
	d.at = e.Position
	m.outlets.byPosition[d.at] = d
	if d.source == nil {
		// Its carrier still names the key, so a successor of format 2 would drop it.
		m.rest(d)
	}
}

// forgetLostDetached removes the entries of detached messages that are long overdue from the ladder. Their
// rung was purged, or a dispatcher of format 2 has delivered them. No call can reach such an entry.
func (m *Machine) forgetLostDetached() {
	const lostAfter = 90 * 24 * time.Hour
	var lost []index.Position
	for e := range m.index.Under(detachedTopics, index.Position{}, "") {
		if m.now.Sub(time.UnixMilli(max(e.Due, e.BackBy))) > lostAfter {
			lost = append(lost, index.Position{Topic: detachedTopics + e.Topic, Key: e.Key})
		}
	}
	for _, at := range lost {
		m.index.Remove(at)
	}
}

// uuidOf is the UUID of an entry's message, or of its next tick.
func uuidOf(e index.Entry) string {
	if e.Rule != "" {
		return keyed.TickUUID(e.Topic, e.Key, e.Due)
	}
	return e.UUID
}

// publicEntry is an entry as callers see it.
func publicEntry(e index.Entry) keyed.Entry {
	entry := schedule.Entry{Topic: e.Topic, Key: e.Key, UUID: uuidOf(e), Due: time.UnixMilli(e.Due), Repeats: e.Rule}
	if e.Is(index.Held) {
		entry.State = schedule.Held
	}
	return keyed.Entry{Entry: entry, ID: e.ID}
}
