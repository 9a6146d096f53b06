package machine

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/schedule"
)

// This file has a dispatcher's part in a migration, which takes a message to another
// broker in four steps:
//
//  1. Lend, on the source;
//  2. a request that is marked as Migrated, on the target;
//  3. Remove, on the source;
//  4. Forget, on the target.
//
// Each side has a note of the message from its first step until its second. If the migration
// is killed, the source's notes tell the next one what the target may have, and the target's
// keep it from taking a message twice. Losing the notes loses no message.

const (
	// migratingLasts is how long those notes are kept.
	migratingLasts = 30 * 24 * time.Hour
	// membersPerPage bounds the answer to a Members call.
	membersPerPage = 1024
)

func (m *Machine) noteMigrating(topic, key string, id uint64) {
	m.index.SetNote(noteName(migratingNote, id), string(codec.AppendText(nil, topic))+key, m.now.Add(migratingLasts).UnixMilli())
}

func (m *Machine) forgetMigrating(id uint64) {
	if name := noteName(migratingNote, id); m.index.Note(name) != "" {
		m.index.SetNote(name, "", 0)
	}
}

// listMigrating answers a Migrating call.
func (m *Machine) listMigrating() (result keyed.Result) {
	for name, value := range m.index.Notes(migratingNote) {
		id, _ := strconv.ParseUint(name, 36, 64)
		r := codec.Reader{Rest: value}
		topic := r.Text()
		result.Entries = append(result.Entries, keyed.Entry{Entry: schedule.Entry{Topic: topic, Key: r.Rest}, ID: id})
	}
	return result
}

// listMembers answers a Members call.
func (m *Machine) listMembers(call *keyed.Call) (page keyed.Result) {
	key := keyOfCall(call)
	l := m.lineAt(key)
	if l == nil {
		return page
	}
	if _, hasOwn := m.index.Get(key); call.Time != 0 && (hasOwn || len(m.nextToRun(l)) > 0) {
		l.stoppedUntil = m.now.Add(keyed.StopLasts)
	}
	for _, mb := range slices.Concat(l.startedInOrder(), l.waitingFrom(call.ID)) {
		if mb.number < call.ID {
			continue
		}
		if len(page.Entries) == membersPerPage {
			page.Found = true
			break
		}
		e := m.entry(mb)
		entry := keyed.Entry{Entry: schedule.Entry{UUID: e.UUID, Due: time.UnixMilli(e.Due), Behind: int(mb.number)}, ID: mb.id}
		if m.hasLeft(e) {
			entry.State = schedule.Out
		}
		// Another broker knows nothing of the line's last start, so a wait that the rate sets goes with the message.
		if mb.rank() == 0 && l.nextStart.After(m.now) {
			entry.Due = latest(entry.Due, time.UnixMilli(keyed.Millis(l.nextStart)))
		}
		page.Entries = append(page.Entries, entry)
	}
	return page
}

// waitingFrom returns a page and one more of the waiting members, from a number on.
func (l *line) waitingFrom(number uint64) []*member {
	first, _ := slices.BinarySearchFunc(l.waiting, number, func(mb *member, n uint64) int { return cmp.Compare(mb.number, n) })
	return l.waiting[first:min(first+membersPerPage+1, len(l.waiting))]
}

// fetch answers a Fetch call.
func (m *Machine) fetch(call *keyed.Call) keyed.Result {
	e, found := m.findByID(call.Topic, call.Key, call.ID)
	if !found {
		return keyed.Result{}
	}
	msg := m.payloadForAnswer(e)
	if msg == nil {
		return keyed.Result{Refusal: keyed.NotKept}
	}
	return keyed.Result{Found: true, Payload: msg.Encode()}
}

// lend answers a Lend call.
func (m *Machine) lend(call *keyed.Call) keyed.Result {
	e, found := m.findByID(call.Topic, call.Key, call.ID)
	if !found {
		return keyed.Result{}
	}
	l := m.lineAt(keyOfCall(call))
	if l != nil && !l.lent && (isMember(e.Position) || rule.TakesTurns(e.Rule)) {
		for mb := range l.started {
			if m.hasLeft(m.entry(mb)) {
				return keyed.Result{Refusal: keyed.KeyIsOut}
			}
		}
		if isMember(e.Position) {
			m.lendLine(l)
		}
	}
	m.noteMigrating(call.Topic, call.Key, call.ID)
	return m.identify(call)
}

// lendLine stops a line of which no member has left.
func (m *Machine) lendLine(l *line) {
	m.deferAnswers() // A successor could give a member its turn before it reads the call.
	l.lent = true
	m.saveLine(l)
	for mb := range l.started {
		if d := m.outlets.byPosition[mb.at]; d != nil {
			m.endDelivery(d) // It has a carrier too.
		}
	}
}

// removeExactly carries out a Remove call.
func (m *Machine) removeExactly(call *keyed.Call) int {
	e, found := m.findByID(call.Topic, call.Key, call.ID)
	if !found || m.hasLeft(e) {
		return notPending
	}
	m.cancel(e)
	m.forgetMigrating(call.ID)
	return done
}

// forget answers a Forget call.
func (m *Machine) forget(call *keyed.Call) keyed.Result {
	m.forgetMigrating(call.ID)
	if l := m.lineAt(keyOfCall(call)); l != nil {
		l.stoppedUntil = time.Time{}
		m.lines.markChanged(l)
	}
	return keyed.Result{Found: m.used.since(keyOfCall(call), call.Time)}
}

// applyMigrated takes a message from another broker, unless it has come before or is outdated.
func (m *Machine) applyMigrated(msg *keyed.Message) {
	isOutdated := msg.WantsKey() && m.used.since(keyOf(msg), msg.Made)
	if isOutdated || m.index.Note(noteName(migratingNote, msg.ID)) != "" {
		return
	}
	m.noteMigrating(msg.Topic, msg.Key, msg.ID)
	msg.Migrated = false
	if msg.Op == keyed.Repeat {
		m.takeKeyIfFree(msg)
		return
	}
	if !msg.TakesTurns() {
		m.applyMessage(msg)
		return
	}
	// It may have been cancelled on the source since it was lent, and must not start before that is known.
	l := m.lineFor(msg)
	l.stoppedUntil = m.now.Add(keyed.StopLasts)
	m.applyTurnTaker(msg)
	if msg.Op == keyed.Return && len(l.waiting) == 1 && len(l.started) < l.places() {
		m.restorePlace(l.waiting[0])
	}
}

// restorePlace gives a retry at the front of its line the place that it had on the source, so
// that those behind it may use the others.
func (m *Machine) restorePlace(mb *member) {
	l := mb.line
	l.waiting = l.waiting[1:]
	l.started[mb] = true
	e := m.entry(mb)
	e.Flags |= index.Started
	m.index.Put(e)
	if e.Is(index.Resting) {
		l.ready = append(l.ready, mb)
	}
}
