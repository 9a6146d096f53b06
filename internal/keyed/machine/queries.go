package machine

import (
	"strings"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
)

// entryOverhead is about what an entry takes in an answer, besides its texts.
const entryOverhead = 64

// query answers a call that changes nothing.
func (m *Machine) query(call *keyed.Call) keyed.Result {
	switch call.Op {
	case keyed.Count:
		return keyed.Result{Counts: m.counts()}
	case keyed.Page, keyed.PageAll:
		return m.page(call)
	case keyed.Identify:
		e, found := m.findByID(call.Topic, call.Key, call.ID)
		if !found {
			return keyed.Result{}
		}
		if isDetached(e.Position) {
			e.Position = index.Position{Topic: call.Topic}
		}
		return keyed.Result{Found: true, Entries: []keyed.Entry{public(e)}}
	default:
		return m.lookUp(call)
	}
}

// lookUp answers a Lookup or a Peek.
func (m *Machine) lookUp(call *keyed.Call) keyed.Result {
	e, found := m.index.Get(index.Position{Topic: call.Topic, Key: call.Key})
	if !found || !m.isListed(e) {
		return keyed.Result{}
	}
	result := keyed.Result{Found: true, Entries: []keyed.Entry{public(e)}}
	if call.Op != keyed.Peek {
		return result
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

// page ends with the entry at which the next page starts, if there is one.
func (m *Machine) page(call *keyed.Call) (page keyed.Result) {
	size := 0
	for e := range m.index.From(index.Position{Topic: call.Topic, Key: call.From}, call.Key) {
		if e.Topic != call.Topic && call.Op == keyed.Page || strings.HasPrefix(e.Topic, keyed.ReservedTopics) {
			break
		}
		if !m.isListed(e) {
			continue
		}
		page.Found = len(page.Entries) >= max(call.Limit, 1) || size > m.config.MessageSize
		page.Entries = append(page.Entries, public(e))
		size += entryOverhead + len(e.Topic) + len(e.Key) + len(e.UUID) + len(e.Rule)
		if page.Found {
			break
		}
	}
	return page
}
