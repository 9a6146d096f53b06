package machine

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// longestWait is how long a payload stays on the ladder before it passes the dispatcher
// again. So a cancelled one is gone within that time, and one with no copy can get one.
const longestWait = 24 * time.Hour

// Carrier is messages that wait together, and then come back to the inbox.
type Carrier struct {
	keyed.Bundle
	Wait time.Duration
	// Tag is that of the input that brought its first message, or 0.
	Tag uint64

	// direct is set if it goes straight to the back of the inbox.
	direct bool
	due    time.Time
}

// Seal encodes the carrier, with the headers by which the ladder can mend its route.
func (c Carrier) Seal(inbox plan.Inbox) backend.Message {
	to := inbox.Destination()
	p := c.Publishing(wire.Record{Due: c.due, Mode: to.Mode, Exchange: to.Exchange, Key: to.Key})
	if c.direct {
		return backend.Message{Publishing: p, To: to, Handling: backend.Mandatory}
	}
	return backend.Message{Publishing: p, To: to, Handling: backend.Delayed, Wait: c.Wait, OnRungs: c.staysOnRungs()}
}

// staysOnRungs is true if its messages may be due in years, and so must stay within reach of a move or an export.
func (c Carrier) staysOnRungs() bool { return c.Interim && c.Wait >= longestWait }

// outgoing is a message that needs a carrier.
type outgoing struct {
	*keyed.Message
	// tag is that of the input that brought it, or 0.
	tag uint64
	// delivery, unless it is nil, is told the ID of the carrier.
	delivery *delivery
	// handover is set if it is for the next dispatcher: see HandOver.
	handover bool
}

// sendOn has the next batch put a message on the ladder until it is due.
func (m *Machine) sendOn(msg *keyed.Message) {
	m.next.waiting = append(m.next.waiting, outgoing{Message: msg, tag: m.inputTag})
	m.flushWithin(min(time.UnixMilli(msg.Due).Sub(m.now)/gatheringShare, longestGathering))
}

// route is how a carrier gets back to the inbox.
type route struct {
	// wait is rounded as the ladder would.
	wait time.Duration
	// An interim carrier goes only part of the way, and a direct one does not pass the ladder.
	interim, direct bool
}

// group is messages that the ladder would bring back at the same time anyway, so
// sharing a carrier makes none of them later.
type group struct {
	route
	messages []outgoing
	// asked is the longest of their waits, before rounding.
	asked time.Duration
}

// carryWaiting makes carriers of the waiting messages that have not been cancelled or replaced meanwhile.
func (m *Machine) carryWaiting() {
	byRoute := map[route]*group{}
	for _, w := range m.next.waiting {
		e, counts := m.entryOf(w.Message)
		if !counts {
			continue
		}
		r, asked := m.routeOf(w.Message, e)
		w.Message = m.formToCarry(w.Message, e)
		if byRoute[r] == nil {
			byRoute[r] = &group{route: r}
		}
		g := byRoute[r]
		g.messages = append(g.messages, w)
		g.asked = max(g.asked, asked)
	}
	groups := slices.SortedFunc(maps.Values(byRoute), func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.asked, b.asked), cmp.Compare(a.messages[0].tag, b.messages[0].tag))
	})
	for _, g := range shareInterimCarriers(groups) {
		m.carry(g.messages, g.route, g.asked)
	}
}

// routeOf picks a message's route, and the wait to ask the ladder for. It sets msg.Grace, so that
// rounding the wait up does not use up the message's time to live.
func (m *Machine) routeOf(msg *keyed.Message, e index.Entry) (r route, asked time.Duration) {
	wait := time.UnixMilli(msg.Due).Sub(m.now)
	switch {
	case wait <= 0 && (msg.Due <= msg.Made || isDetached(e.Position)):
		// Its publisher, or a later request, says too that it is due.
		return route{direct: true}, 0
	case wait <= 0 && m.outbox.mustWait(m.now, msg):
		return route{wait: outboxGap, interim: true}, outboxGap
	case wait <= 0:
		// It passes a lane, whose stamp shows whether it is due by the broker's clock too.
		return route{}, 0
	case wait > longestWait:
		return route{wait: longestWait, interim: true}, longestWait
	case wait > time.Minute && m.clock.correction() != 0 && !m.clock.lags.known:
		// Only the broker says that the clock is ahead, and a request may yet say otherwise.
		return route{wait: time.Minute, interim: true}, time.Minute
	}
	rounded, _ := m.config.RoundWait(wait) // It fails only far above longestWait.
	msg.Grace = (rounded - wait + time.Millisecond - 1).Milliseconds()
	return route{wait: rounded}, wait
}

// formToCarry turns a detached message into a Pass, which a dispatcher of format 2 delivers too.
func (m *Machine) formToCarry(msg *keyed.Message, e index.Entry) *keyed.Message {
	if !isDetached(e.Position) || rule.TakesTurns(msg.Rule) {
		return msg
	}
	tick := *msg
	if tick.Op == keyed.Repeat {
		m.standForMissedTicks(&tick)
	}
	if pass, err := tick.WithoutKey(); err == nil {
		return pass
	}
	return msg // It becomes a dead letter when it is offered.
}

// carry adds carriers of bounded size to the batch.
func (m *Machine) carry(messages []outgoing, r route, wait time.Duration) {
	for _, run := range keyed.Split(messages, m.config.MessageSize) {
		c := Carrier{Bundle: keyed.Bundle{ID: m.config.Random(), Index: m.index.ID(), Interim: r.interim}, Wait: wait, Tag: run[0].tag, direct: r.direct}
		for _, w := range run {
			c.Items = append(c.Items, w.Message)
			if w.delivery != nil {
				w.delivery.carrier = c.ID
			}
		}
		m.next.Carriers = append(m.next.Carriers, c)
		if r.wait > 0 {
			m.next.count(carriersNote, m.now.Add(r.wait).UnixMilli())
		}
		if c.staysOnRungs() {
			m.next.count(onRungsNote, m.now.Add(r.wait).UnixMilli())
		}
	}
}

// finishCarriers gives each carrier its due time, and names the chunk that will follow it. local is
// the time by the dispatcher's own clock, uncorrected.
func (m *Machine) finishCarriers(local time.Time) {
	term, chunk := m.index.NextChunk()
	for i := range m.next.Carriers {
		c := &m.next.Carriers[i]
		c.due = m.now.Add(c.Wait)
		c.Origin = keyed.Origin{Term: term, Chunk: chunk, Cause: m.next.cause}
		if c.Wait == 0 && !c.direct {
			c.Origin.SentAt = local.UnixMilli()
		}
	}
}
