package machine

import (
	"cmp"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/index"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/observe"
)

const (
	// longestCatchUp is how late a tick may be without the next ones being skipped.
	// Beyond it there was an outage, and the missed ticks become one.
	longestCatchUp = 500 * time.Millisecond
	// maxParsedRules bounds the cache of rules.
	maxParsedRules = 4096
)

// seriesOf fails if this program lacks the rule's time zone, or is older than the rule.
func (m *Machine) seriesOf(text string) (rule.Series, error) {
	if series, found := m.series[text]; found {
		return series, nil
	}
	text = strings.Clone(text)
	series, err := rule.ParseSeries(text)
	if err != nil {
		return nil, err
	}
	if len(m.series) >= maxParsedRules {
		clear(m.series)
	}
	m.series[text] = series
	return series, nil
}

// renew gives a schedule a new payload. Its ticks keep their times.
func (m *Machine) renew(e index.Entry, msg *keyed.Message) {
	msg.Due = e.Due
	msg.Grace = 0
	m.copies.drop(m.now, e.ID)
	if !m.isDue(e, msg.Made+1) {
		m.enter(msg)
		return
	}
	// Sending it through the inbox would put the tick off, and for ever if replicas
	// keep publishing. Every cancel that was in time stands before this request.
	e.ID = msg.ID
	m.index.Put(e)
	m.keepCopy(msg)
	d := m.outlets.byPosition[e.Position]
	if d == nil {
		d = m.startDelivery(msg, e, nil)
	}
	if d != nil {
		m.replacePayload(d, msg)
	}
}

// countFromLastTick makes a changed interval count from the time of the old one's last tick, unless the
// message has a delay. Replicas that disagree would otherwise put the tick off for ever.
func (m *Machine) countFromLastTick(old index.Entry, msg *keyed.Message) {
	before, _ := m.seriesOf(old.Rule)
	after, _ := m.seriesOf(msg.Rule)
	oldInterval := rule.Interval(before).Milliseconds()
	newInterval := rule.Interval(after).Milliseconds()
	if oldInterval == 0 || newInterval == 0 {
		return
	}
	made := cmp.Or(msg.Made, m.now.UnixMilli())
	if msg.HasDelay(newInterval, made) {
		return
	}
	lastBeat := old.Due - oldInterval
	if m.isDue(old, msg.Made) {
		lastBeat = old.Due + max(made-old.Due, 0)/oldInterval*oldInterval
	}
	msg.Due = min(msg.Due, lastBeat+newInterval)
	msg.Grace = 0
}

// hasEnded is true of a schedule that is published with no tick left before its end.
func (m *Machine) hasEnded(msg *keyed.Message) bool {
	series, _ := m.seriesOf(msg.Rule)
	end := rule.End(series)
	return !end.IsZero() && max(msg.Due, msg.Made) > end.UnixMilli()
}

// tickFrom is a schedule's first tick that is not before a time, or zero.
func (m *Machine) tickFrom(e index.Entry, from int64) (time.Time, error) {
	series, err := m.seriesOf(e.Rule)
	if err != nil {
		return time.Time{}, err
	}
	beat := time.UnixMilli(e.Due)
	if from <= e.Due && !beat.After(m.now) {
		return beat, nil
	}
	return series.Next(beat, time.UnixMilli(max(from-1, m.now.UnixMilli()))), nil
}

// latestTick is the last tick up to now, of a series that had one at beat.
func latestTick(series rule.Series, beat, now time.Time) time.Time {
	// Looking back in growing steps spares a walk through every tick of a long outage.
	latest := beat
	for back := time.Second; now.Add(-back).After(beat); back *= 2 {
		if tick := series.Next(beat, now.Add(-back)); !tick.IsZero() && !tick.After(now) {
			latest = tick
			break
		}
	}
	for tick := series.Next(beat, latest); !tick.IsZero() && !tick.After(now); tick = series.Next(beat, latest) {
		latest = tick
	}
	return latest
}

// standForMissedTicks extends the time to live of a late tick. It replaces the ticks that were
// missed since, so it expires when the last of those would.
func (m *Machine) standForMissedTicks(msg *keyed.Message) {
	beat := time.UnixMilli(msg.Due)
	if msg.TTL == 0 || m.now.Sub(beat) <= longestCatchUp {
		return
	}
	if series, err := m.seriesOf(msg.Rule); err == nil {
		msg.Grace = max(msg.Grace, latestTick(series, beat, m.now).Sub(beat).Milliseconds())
	}
}

// skipHeldTick puts a newer tick in the place of one that is held, and tells whether there is one.
// So a schedule holds one tick, and the queues that do take ticks get each.
func (m *Machine) skipHeldTick(e index.Entry, msg *keyed.Message) (skipped bool) {
	series, err := m.seriesOf(e.Rule)
	d := m.outlets.byPosition[e.Position]
	if err != nil || d != nil && d.round != nil {
		return false
	}
	latest := latestTick(series, time.UnixMilli(e.Due), m.now).UnixMilli()
	if latest == e.Due {
		return false
	}
	if d != nil {
		m.endDelivery(d)
	}
	e.Due = latest
	e.Flags = index.Held
	m.index.Put(e)
	// It goes to the back of the inbox, behind every cancel that was in time for it.
	msg.Due = latest
	m.sendOn(msg)
	return true
}

// advance sends a schedule on to its next tick, after its destination has taken one.
func (m *Machine) advance(e index.Entry, msg *keyed.Message, offered time.Time, mayBeDuplicate bool) {
	series, _ := m.seriesOf(e.Rule) // startDelivery has checked it.
	beat := time.UnixMilli(e.Due)
	after := beat
	// A tick that may be a duplicate cannot stand for others: its consumer may drop it.
	if offered.Sub(beat) > longestCatchUp && !mayBeDuplicate {
		after = offered
	}
	tick := series.Next(beat, after)
	if tick.IsZero() {
		m.remove(e)
		return
	}
	next := *msg
	next.Due = tick.UnixMilli()
	next.Grace = 0
	m.enter(&next)
}

// outcomeOf is what the release of an entry's message is reported as.
func outcomeOf(e index.Entry) observe.Outcome {
	if e.Rule != "" {
		return observe.Ticked
	}
	return observe.Released
}
