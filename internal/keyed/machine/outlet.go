package machine

import (
	"container/list"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/plan"
)

const (
	// A destination that refuses is tested, by offering it one message, after pauses that grow from
	// shortestBackoff.
	shortestBackoff = 10 * time.Millisecond
	longestBackoff  = 2 * time.Second
	// longestCostlyBackoff is for a destination where a failed test can leave a duplicate in some
	// queue.
	longestCostlyBackoff = 30 * time.Second
	// backoffPerOutlet lengthens the pauses when many refuse, so that all tests together stay few.
	backoffPerOutlet = 10 * time.Millisecond

	// A round has at most this many messages and bytes, or one message.
	maxRound      = 1024
	maxRoundBytes = 1 << 20
	// After a refusal, rounds start at one message, and grow by one for every takenPerExtra that are
	// taken.
	takenPerExtra = 8
	// forgetAfter is how long an outlet with no deliveries remembers that it was refused.
	forgetAfter = time.Minute
)

// outlet owns the backlog of one destination, and the backoff after its refusals. It has one round
// under way at a time, so its messages keep their order, and its trouble holds up no other outlet.
type outlet struct {
	agendaState
	to plan.Destination
	// untried and refused are its backlog, as lists of *delivery, oldest first.
	untried, refused list.List
	// busy is set while it has a round under way. offeredAt is when its latest began.
	busy      bool
	offeredAt time.Time

	// cause is why it refused in its last round, or empty. It has taken nothing since refusingSince.
	cause         keyed.HoldCause
	refusingSince time.Time
	// It is next tested at testAt, after a pause of backoff.
	testAt     time.Time
	backoff    time.Duration
	reportedAt time.Time
	// hasRefused keeps its rounds small at first. taken counts the messages since its last refusal.
	hasRefused bool
	taken      int
	// pace spaces out its resting messages, while few destinations refuse.
	pace restPace
}

// isShared tells whether several queues may be behind the destination. When one of
// them rejects a message or is silent, the others take it all the same.
func (o *outlet) isShared() bool {
	return o.to.Exchange != "" && (o.cause == keyed.Rejected || o.cause == keyed.Silent)
}

// wouldTry tells whether a delivery that has just been added will be offered without a pause.
func (o *outlet) wouldTry(now time.Time) bool {
	return o.cause == "" || o.isShared() || o.backlogLen() == 1 && !now.Before(o.testAt)
}

func (o *outlet) backlogLen() int { return o.untried.Len() + o.refused.Len() }

// nextRound takes the deliveries to offer now out of the backlog.
func (o *outlet) nextRound(now time.Time) (round []*delivery) {
	bytes := 0
	take := func(backlog *list.List, most int) {
		for backlog.Len() > 0 && len(round) < most {
			d := backlog.Front().Value.(*delivery)
			bytes += d.message.Size()
			// A large message goes alone. If the broker closes the channel over it, no other is in doubt.
			if len(round) > 0 && (bytes > maxRoundBytes || max(d.message.Size(), round[0].message.Size()) > keyed.BundleSize) {
				return
			}
			d.leaveList()
			round = append(round, d)
		}
	}
	most := maxRound
	switch {
	case o.cause == "" && o.hasRefused:
		most = min(1+o.taken/takenPerExtra, maxRound)
	case o.cause == "":
	case o.isShared() && o.untried.Len() > 0:
		take(&o.untried, most) // The other queues behind it get each message on time.
		return round
	case now.Before(o.testAt):
		return nil
	default:
		most = 1
	}
	take(&o.refused, most)
	take(&o.untried, most)
	return round
}

func (d *delivery) joinList(backlog *list.List) {
	d.backlog = backlog
	d.element = backlog.PushBack(d)
}

func (d *delivery) leaveList() {
	if d.backlog != nil {
		d.backlog.Remove(d.element)
		d.backlog = nil
		d.element = nil
	}
}

// outlets is all deliveries, by destination and by entry.
type outlets struct {
	// agenda has those that may have a round to start. One that has refused sleeps until
	// it is to be tested, or with no deliveries forgotten.
	agenda[*outlet]
	byDestination map[plan.Destination]*outlet
	byPosition    map[index.Position]*delivery
	// rounds has those that are not settled.
	rounds map[*Round]bool

	// unacked has the deliveries that have a source, oldest first, among some that no longer do.
	unacked      []*delivery
	unackedBytes int
}

func newOutlets() outlets {
	return outlets{
		byDestination: map[plan.Destination]*outlet{}, byPosition: map[index.Position]*delivery{}, rounds: map[*Round]bool{},
		agenda: newAgenda[*outlet](),
	}
}

// add puts a delivery in its destination's backlog.
func (all *outlets) add(d *delivery) {
	o := all.byDestination[d.message.To]
	if o == nil {
		to := d.message.To // Its texts share the memory of a whole bundle.
		to = plan.Destination{Mode: plan.Mode(strings.Clone(string(to.Mode))), Exchange: strings.Clone(to.Exchange), Key: strings.Clone(to.Key), KeptKey: strings.Clone(to.KeptKey)}
		o = &outlet{to: to}
		all.byDestination[to] = o
	}
	d.outlet = o
	if d.refused {
		d.joinList(&o.refused)
	} else {
		d.joinList(&o.untried)
	}
	all.markChanged(o)
	if d.at != (index.Position{}) {
		d.at.Topic = strings.Clone(d.at.Topic)
		all.byPosition[d.at] = d
	}
	if d.source != nil {
		d.source.deliveries++
		all.unacked = append(all.unacked, d)
		all.unackedBytes += d.message.Size()
	}
}

func (all *outlets) remove(d *delivery) {
	d.ended.Store(true)
	d.leaveList()
	all.leaveInput(d)
	delete(all.byPosition, d.at)
	all.markChanged(d.outlet)
}

// leaveInput stops a delivery from keeping its input unacked.
func (all *outlets) leaveInput(d *delivery) {
	if d.source != nil {
		d.source.deliveries--
		d.source = nil
		all.unackedBytes -= d.message.Size()
	}
}

// oldestUnacked returns the delivery that has kept its input unacked for longest, or nil.
func (all *outlets) oldestUnacked() *delivery {
	for len(all.unacked) > 0 && all.unacked[0].source == nil {
		all.unacked[0] = nil
		all.unacked = all.unacked[1:]
	}
	if len(all.unacked) == 0 {
		return nil
	}
	return all.unacked[0]
}

// sleepOrForget deals with an outlet that has no round to start. One that has refused is kept
// for a while even if it is empty, so that its next round is a test and not a full one.
func (all *outlets) sleepOrForget(o *outlet, now time.Time) {
	forgetAt := o.testAt.Add(forgetAfter)
	switch {
	case o.backlogLen() > 0:
		all.sleep(o, o.testAt)
	case now.Before(forgetAt):
		all.sleep(o, forgetAt)
	default:
		all.sleep(o, time.Time{})
		delete(all.byDestination, o.to)
	}
}

// nextRestAt is when the oldest delivery that keeps its input unacked is to rest, or zero.
func (all *outlets) nextRestAt() time.Time {
	d := all.oldestUnacked()
	switch {
	case d == nil:
		return time.Time{}
	case all.unackedBytes > maxUnackedBytes:
		return Earliest(d.since.Add(restAfter), d.outlet.offeredAt.Add(slowRound))
	}
	return d.since.Add(restAfter)
}

// holds lists the destinations that have been refusing for longest.
func (all *outlets) holds() (holds []keyed.Hold) {
	for _, o := range all.byDestination {
		if o.cause != "" && (o.busy || o.backlogLen() > 0) {
			holds = append(holds, o.hold())
		}
	}
	slices.SortFunc(holds, func(a, b keyed.Hold) int { return a.Since.Compare(b.Since) })
	return holds[:min(len(holds), keyed.MaxHolds)]
}

func (o *outlet) hold() keyed.Hold {
	return keyed.Hold{To: o.to, Cause: o.cause, Since: o.refusingSince}
}
