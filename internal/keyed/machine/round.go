package machine

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// A hold is reported once it has lasted reportAfter, and again every reportEvery.
	reportAfter = time.Second
	reportEvery = time.Minute
)

// ErrHeld marks the report of a destination that does not take its messages.
var ErrHeld = errors.New("messages that are due are held")

// Round is messages that are offered to one destination together.
type Round struct {
	To       plan.Destination
	Messages []amqp091.Publishing
	// Risky is set if the destination has closed or blocked a channel, so it must not share one.
	Risky bool

	outlet     *outlet
	deliveries []*delivery
	began      time.Time
}

// Outcome is what became of one message of a round. The zero value is one that was taken.
type Outcome struct {
	// Cause is set if the destination did not take it.
	Cause keyed.HoldCause
	// Invalid is set if the broker will never take it, and says why.
	Invalid error
	// Skipped is set if it was not offered, since it was no longer wanted.
	Skipped bool
}

// IsWanted is false of a message that has been cancelled since the round began. Any goroutine may call it.
func (r *Round) IsWanted(i int) bool { return !r.deliveries[i].ended.Load() }

// Rounds returns what is to be offered to destinations now. Each needs one call of Settle.
func (m *Machine) Rounds(now time.Time) (rounds []*Round) {
	m.setTime(now)
	if !m.blockedUntil.After(m.now) {
		m.blockedUntil = time.Time{}
	}
	m.startDueTurns()
	for o := range m.outlets.drain(m.now) {
		if o.busy || m.outlets.byDestination[o.to] != o {
			continue
		}
		deliveries := o.nextRound(m.now)
		if len(deliveries) == 0 {
			m.outlets.sleepOrForget(o, m.now)
			continue
		}
		round := m.startRound(o, deliveries)
		switch {
		case round == nil:
		case slices.ContainsFunc(round.deliveries, func(d *delivery) bool { return d.rested }):
			// A successor can learn of this offer only from the index, so that must have it first.
			m.next.Rounds = append(m.next.Rounds, round)
			m.flushWithin(0)
		default:
			rounds = append(rounds, round)
		}
	}
	m.restOverdue()
	return rounds
}

// startRound turns deliveries into the messages to publish. It returns nil if all of them are invalid.
func (m *Machine) startRound(o *outlet, deliveries []*delivery) *Round {
	round := &Round{To: o.to, Risky: o.cause == keyed.Silent || o.cause == keyed.Denied, outlet: o, began: m.now}
	for _, d := range deliveries {
		msg := *d.message
		if msg.Op == keyed.Repeat {
			m.standForMissedTicks(&msg)
		}
		p, err := msg.Open()
		if err == nil {
			err = wire.CheckLater(p)
		}
		if err != nil {
			m.giveUp(d, err)
			continue
		}
		if isMember(d.at) {
			wire.SetTurn(p.Headers, m.turnOf(m.lines.byID[msg.ID], p.Priority))
		}
		d.round = round
		if d.rested {
			m.saveState(d)
		}
		round.deliveries = append(round.deliveries, d)
		round.Messages = append(round.Messages, p)
	}
	if len(round.deliveries) == 0 {
		m.outlets.markChanged(o) // It may have more.
		return nil
	}
	o.busy = true
	o.offeredAt = m.now
	m.outlets.rounds[round] = true
	return round
}

// giveUp ends a delivery that no destination can ever take, with a dead letter.
func (m *Machine) giveUp(d *delivery, reason error) {
	m.inputTag = d.tag()
	m.addDeadLetter(d.message, reason)
	m.finish(d, m.now)
	if isMember(d.at) {
		m.endTurn(m.lines.byID[d.message.ID])
	}
}

// Settle takes the outcome of each message of a round.
func (m *Machine) Settle(now time.Time, round *Round, outcomes []Outcome) {
	m.setTime(now)
	o := round.outlet
	o.busy = false
	delete(m.outlets.rounds, round)
	m.outlets.markChanged(o)
	wasTest := !round.began.Before(o.testAt)

	var (
		cause   keyed.HoldCause
		taken   int
		refused []*delivery
	)
	for i, d := range round.deliveries {
		d.round = nil
		outcome := outcomes[i]
		if outcome.Cause != "" {
			cause = outcome.Cause
		} else if outcome == (Outcome{}) {
			taken++
		}
		switch {
		case d.ended.Load():
		case outcome.Invalid != nil:
			m.giveUp(d, outcome.Invalid)
		case outcome.Cause == "":
			m.finish(d, round.began)
		default:
			d.refused = true
			d.maybeDelivered = d.maybeDelivered || outcome.Cause == keyed.Silent
			refused = append(refused, d)
		}
	}
	m.updateBackoff(o, taken, cause, wasTest)
	m.putBack(o, refused)
	if cause == keyed.Denied {
		m.askForSuccessor(time.UnixMilli(round.deliveries[len(round.deliveries)-1].message.Due))
	}
}

// putBack returns refused deliveries to their backlog, and makes them rest.
func (m *Machine) putBack(o *outlet, refused []*delivery) {
	oldFront := o.refused.Front()
	for _, d := range refused {
		d.joinList(&o.refused)
		// Where other queues take each message that one refuses, the refused stay at the back. Each test
		// then uses another message, and none is duplicated many times.
		if oldFront != nil && !o.isShared() {
			o.refused.MoveBefore(d.element, oldFront)
		}
	}
	for _, d := range refused {
		if d.source != nil {
			m.rest(d)
			continue
		}
		m.saveState(d)
		m.flushWithin(0)
		if d.memory == 0 {
			m.endDelivery(d)
		}
	}
}

// updateBackoff sets an outlet's backoff from the outcome of a round, and reports a refusal that lasts.
// wasTest says that the round began after the previous backoff had run out.
func (m *Machine) updateBackoff(o *outlet, taken int, cause keyed.HoldCause, wasTest bool) {
	if taken > 0 {
		o.cause = ""
		o.taken += taken
		o.backoff = 0
	}
	if cause == "" {
		return
	}
	if o.cause == "" {
		o.refusingSince = m.now
	}
	o.cause = cause
	o.hasRefused = true
	o.taken = 0
	if wasTest || taken > 0 {
		factor := 2
		longest := max(longestBackoff, time.Duration(m.outlets.sleeping.Len())*backoffPerOutlet)
		if o.isShared() || cause == keyed.Silent {
			factor = 4
			longest = max(longest, longestCostlyBackoff)
		}
		o.backoff = min(max(time.Duration(factor)*o.backoff, shortestBackoff), longest)
		o.testAt = m.now.Add(o.backoff)
	}
	lasting := cause == keyed.Silent || cause == keyed.Denied || m.now.Sub(o.refusingSince) >= reportAfter
	if lasting && m.now.Sub(o.reportedAt) >= reportEvery && m.faultRarely(fmt.Errorf("%w: %s", ErrHeld, o.hold())) {
		o.reportedAt = m.now
		m.flushWithin(0)
	}
}

// TestNow ends the pause of every destination that has refused. The next call of Rounds tests each.
func (m *Machine) TestNow() {
	for _, o := range m.outlets.byDestination {
		o.testAt = Earliest(o.testAt, m.now)
		m.outlets.markChanged(o)
	}
}

// Offering tells whether any round is not settled yet.
func (m *Machine) Offering() bool { return len(m.outlets.rounds) > 0 }
