package machine

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
)

// entryOverhead is about what an entry takes in an answer, besides its texts.
const entryOverhead = 64

// query answers a call that does no harm if it is applied twice.
func (m *Machine) query(call *keyed.Call) keyed.Result {
	switch call.Op {
	case keyed.Count:
		return keyed.Result{Counts: m.counts()}
	case keyed.Page, keyed.PageAll:
		return m.page(call)
	case keyed.Claim, keyed.Touch, keyed.Done:
		return m.hearSubscriber(call)
	case keyed.Identify:
		return m.identify(call)
	case keyed.Members:
		return m.listMembers(call)
	case keyed.Fetch:
		return m.fetch(call)
	case keyed.Lend:
		return m.lend(call)
	case keyed.Forget:
		return m.forget(call)
	case keyed.Migrating:
		return m.listMigrating()
	default:
		return m.lookUp(call)
	}
}

// identify answers an Identify call.
func (m *Machine) identify(call *keyed.Call) keyed.Result {
	e, found := m.findByID(call.Topic, call.Key, call.ID)
	if !found {
		return keyed.Result{}
	}
	if isDetached(e.Position) {
		e.Position = index.Position{Topic: call.Topic}
	} else if isMember(e.Position) {
		e.Position = index.Position{Topic: call.Topic, Key: call.Key}
	}
	return keyed.Result{Found: true, Entries: []keyed.Entry{public(e)}}
}

// entryAt returns what is pending under a key: its own message or schedule, its line, or both in one.
func (m *Machine) entryAt(key index.Position) (keyed.Entry, bool) {
	var entry keyed.Entry
	e, hasOwn := m.index.Get(key)
	hasOwn = hasOwn && m.isListed(e)
	if hasOwn {
		entry = public(e)
	}
	if l := m.lineAt(key); l != nil {
		return m.describe(entry, hasOwn, l), true
	}
	return entry, hasOwn
}

// lookUp answers a Lookup or a Peek.
func (m *Machine) lookUp(call *keyed.Call) keyed.Result {
	key := index.Position{Topic: call.Topic, Key: call.Key}
	entry, found := m.entryAt(key)
	if !found {
		return keyed.Result{}
	}
	result := keyed.Result{Found: true, Entries: []keyed.Entry{entry}}
	if call.Op != keyed.Peek {
		return result
	}
	e, _ := m.index.Get(key)
	if l := m.lineAt(key); l != nil && entry.ID == l.publicID() {
		next := m.nextToRun(l)
		if len(next) == 0 {
			return keyed.Result{Refusal: keyed.NotKept}
		}
		e = m.entry(next[0])
	}
	msg := m.payloadOf(e)
	if msg == nil || len(msg.Payload) > keyed.MaxCopy {
		return keyed.Result{Refusal: keyed.NotKept}
	}
	p, err := msg.Open()
	if err != nil {
		return keyed.Result{Refusal: keyed.NotKept}
	}
	result.Payload = keyed.Pack(p)
	return result
}

// isListed is false of a message that is on its way out, and has not been refused.
func (m *Machine) isListed(e index.Entry) bool { return e.Is(index.Held) || !m.hasLeft(e) }

// page answers a Page or a PageAll. If there are more entries, Found is set, and the last entry is
// where the next page starts.
func (m *Machine) page(call *keyed.Call) (page keyed.Result) {
	limit := max(call.Limit, 1)
	entries := m.list(call, "", limit+1)
	if len(m.lines.byKey) > 0 {
		entries = append(entries, m.list(call, lineTopics, limit+1)...)
		byKey := func(a, b keyed.Entry) int { return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Key, b.Key)) }
		slices.SortFunc(entries, byKey)
		entries = slices.CompactFunc(entries, func(a, b keyed.Entry) bool { return byKey(a, b) == 0 })
	}
	size := 0
	for i, e := range entries {
		if i >= limit || size > m.config.MessageSize {
			return keyed.Result{Found: true, Entries: entries[:i+1]}
		}
		size += sizeInAnswer(e)
	}
	return keyed.Result{Entries: entries}
}

func sizeInAnswer(e keyed.Entry) int {
	return entryOverhead + len(e.Topic) + len(e.Key) + len(e.UUID) + len(e.Repeats)
}

// list returns the first n entries that a page asks for, of the keys that the index has under the users'
// topics or under lineTopics. It stops sooner once it has one more than an answer can hold.
func (m *Machine) list(call *keyed.Call, under string, n int) (entries []keyed.Entry) {
	size := 0
	for e := range m.index.From(index.Position{Topic: under + call.Topic, Key: call.From}, call.Key) {
		topic, isUnder := strings.CutPrefix(e.Topic, under)
		if len(entries) == n || !isUnder || strings.HasPrefix(topic, keyed.ReservedTopics) || topic != call.Topic && call.Op == keyed.Page {
			break
		}
		key := index.Position{Topic: topic, Key: e.Key}
		entry, listed := public(e), m.isListed(e)
		if m.lines.byKey[key] != nil {
			entry, listed = m.entryAt(key)
		}
		if !listed {
			continue
		}
		entries = append(entries, entry)
		if size > m.config.MessageSize {
			break
		}
		size += sizeInAnswer(entry)
	}
	return entries
}
