package machine

import (
	"maps"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed/index"
)

// restWaits are one rung each. A message rests for the first that is long enough.
var restWaits = []time.Duration{
	time.Second, 2 * time.Second, 4 * time.Second, 8 * time.Second, 15 * time.Second, 30 * time.Second,
	time.Minute, 2 * time.Minute, 4 * time.Minute, 8 * time.Minute, 15 * time.Minute, 30 * time.Minute, time.Hour,
}

const (
	// A message rests for as long as it has been due, up to longestUsualRest, and
	// longer only if there are so many that they would exceed these rates.
	longestUsualRest = 30 * time.Second
	// heldRate is in bytes a second, for each destination that has refused, or for all together if they are
	// more than fewRefusing. The broker writes each byte three times: to a rung, a lane and the inbox.
	heldRate    = 150 << 10
	fewRefusing = 4
	// burstRate is for the destinations that have never refused, and are only slow to take a burst.
	// They also rest for only a part of the time that they have been due, since they will soon be wanted.
	burstRate     = 32 << 20
	burstAgeShare = 8
	// messageCost is what each message counts for in those rates, besides its size.
	messageCost = 256
)

// roundRest returns the first of restWaits that is long enough, or the last.
func roundRest(wait time.Duration) time.Duration {
	step, _ := slices.BinarySearch(restWaits, wait)
	return restWaits[min(step, len(restWaits)-1)]
}

// restPace spaces out the returns of resting messages, so that a backlog costs the
// broker a fixed rate however large it is.
type restPace struct {
	// busyUntil is when the bytes that rest now will have come back, at that rate.
	busyUntil time.Time
}

// add returns how long a message must rest at the least.
func (p *restPace) add(now time.Time, size, rate int) time.Duration {
	wait := min(max(p.busyUntil.Sub(now), 0), restWaits[len(restWaits)-1])
	p.busyUntil = now.Add(wait + time.Duration(size+messageCost)*time.Second/time.Duration(rate))
	return wait
}

// carryResting makes carriers of the resting messages that have not been taken or cancelled meanwhile.
// It must run before carryWaiting.
func (m *Machine) carryResting() {
	byWait := map[time.Duration][]outgoing{}
	for _, w := range m.next.resting {
		e, counts := m.entryOf(w.Message)
		if !counts {
			continue
		}
		if !e.Is(index.Resting) {
			// It has been moved to a later time, and is stored nowhere else once its input is acked.
			m.next.waiting = append(m.next.waiting, w)
			continue
		}
		wait := m.restWait(w, e)
		if !isMember(e.Position) {
			e.BackBy = max(e.BackBy, m.now.Add(wait).UnixMilli())
			m.index.Put(e)
		}
		w.Message = m.formToCarry(w.Message, e)
		byWait[wait] = append(byWait[wait], w)
	}
	for _, wait := range slices.Sorted(maps.Keys(byWait)) {
		m.carry(byWait[wait], route{wait: wait}, wait)
	}
}

// restWait is how long a resting message is to stay on the ladder this time.
func (m *Machine) restWait(r outgoing, e index.Entry) time.Duration {
	if r.handover {
		return handoverWait
	}
	age := m.now.Sub(time.UnixMilli(e.Due))
	if isMember(e.Position) {
		return roundRest(m.memberRestWait(m.lines.byID[e.ID], age, r.Size()))
	}
	pace := &m.heldPace
	rate := heldRate
	switch {
	case r.delivery == nil:
	case !r.delivery.outlet.hasRefused:
		pace = &m.burstPace
		rate = burstRate
		age /= burstAgeShare
	case m.outlets.sleeping.Len() <= fewRefusing:
		pace = &r.delivery.outlet.pace
	}
	wait := roundRest(max(min(age, longestUsualRest), pace.add(m.now, r.Size(), rate)))
	if e.Rule == "" || !e.Is(index.Held) || isDetached(e.Position) {
		return wait
	}
	// A held tick comes back when the next is due, which then takes its place.
	if next, err := m.tickFrom(e, m.now.UnixMilli()+1); err == nil && !next.IsZero() {
		return min(wait, next.Sub(m.now))
	}
	return wait
}
