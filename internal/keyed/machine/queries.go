package machine

import (
	"iter"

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
		return m.applySubscriberCall(call)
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
		e.Position = keyOfCall(call)
	}
	return keyed.Result{Found: true, Entries: []keyed.Entry{publicEntry(e)}}
}

// lookUp answers a Lookup or a Peek.
func (m *Machine) lookUp(call *keyed.Call) keyed.Result {
	key := keyOfCall(call)
	entry, found := m.entryAt(key)
	if !found {
		return keyed.Result{}
	}
	result := keyed.Result{Found: true, Entries: []keyed.Entry{entry}}
	if call.Op != keyed.Peek {
		return result
	}
	shown, _ := m.index.Get(key)
	if l := m.lineAt(key); l != nil && entry.ID == l.publicID() {
		next := m.nextToRun(l)
		if len(next) == 0 {
			return keyed.Result{Refusal: keyed.NotKept}
		}
		shown = m.entry(next[0])
	}
	msg := m.payloadForAnswer(shown)
	if msg == nil {
		return keyed.Result{Refusal: keyed.NotKept}
	}
	p, err := msg.Open()
	if err != nil {
		return keyed.Result{Refusal: keyed.NotKept}
	}
	result.Payload = keyed.Pack(p)
	return result
}

// payloadForAnswer is payloadOf, but nil too if the message is larger than an answer may be.
func (m *Machine) payloadForAnswer(e index.Entry) *keyed.Message {
	if msg := m.payloadOf(e); msg != nil && len(msg.Payload) <= keyed.MaxCopy {
		return msg
	}
	return nil
}

// entryAt returns what is pending under a key: its own message or schedule, its line, or both in one.
func (m *Machine) entryAt(key index.Position) (entry keyed.Entry, isPending bool) {
	own, hasOwn := m.index.Get(key)
	own.Position = key
	return m.describeKey(own, hasOwn)
}

// describeKey is entryAt for a caller that has the key's own entry. Unless hasOwn is set, that has only its position.
func (m *Machine) describeKey(own index.Entry, hasOwn bool) (entry keyed.Entry, isPending bool) {
	// A message that is on its way out is pending only once it has been refused.
	hasOwn = hasOwn && (own.Is(index.Held) || !m.hasLeft(own))
	if hasOwn {
		entry = publicEntry(own)
	}
	if l := m.lineAt(own.Position); l != nil {
		return m.describeLine(l, entry, hasOwn), true
	}
	return entry, hasOwn
}

// page answers a Page or a PageAll. If there are more entries, Found is set, and the last entry is
// where the next page starts.
func (m *Machine) page(call *keyed.Call) (page keyed.Result) {
	size := 0
	for own, hasOwn := range m.keysFrom(index.Position{Topic: call.Topic, Key: call.From}, call.Key) {
		if call.Op == keyed.Page && own.Topic != call.Topic {
			break
		}
		e, isPending := m.describeKey(own, hasOwn)
		if !isPending {
			continue
		}
		page.Entries = append(page.Entries, e)
		if len(page.Entries) > max(call.Limit, 1) || size > m.config.MessageSize {
			page.Found = true
			break
		}
		size += entryOverhead + len(e.Topic) + len(e.Key) + len(e.UUID) + len(e.Repeats)
	}
	return page
}

// keysFrom yields the users' keys from start on that have the prefix, in order, as describeKey takes
// them. It merges those that have an entry of their own with those that have a line.
func (m *Machine) keysFrom(start index.Position, keyPrefix string) iter.Seq2[index.Entry, bool] {
	return func(yield func(own index.Entry, hasOwn bool) bool) {
		nextLine, stop := iter.Pull(m.index.Under(lineTopics, start, keyPrefix))
		defer stop()
		line, hasLine := nextLine()
		for own := range m.index.Under("", start, keyPrefix) {
			for ; hasLine && line.Compare(own.Position) <= 0; line, hasLine = nextLine() {
				if line.Position != own.Position && !yield(index.Entry{Position: line.Position}, false) {
					return
				}
			}
			if !yield(own, true) {
				return
			}
		}
		for hasLine && yield(index.Entry{Position: line.Position}, false) {
			line, hasLine = nextLine()
		}
	}
}
