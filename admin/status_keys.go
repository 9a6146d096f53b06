package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
)

// TopicCount is the messages of one topic that dispatchers look after. A schedule counts as one.
type TopicCount struct {
	// Topic is empty for plain delays that pass through a dispatcher, and for an inbox's topics beyond 200.
	Topic   string `json:"topic"`
	Waiting int    `json:"waiting"`
	Held    int    `json:"held"`
}

// Line is a key whose messages take turns, as with schedule.InOrder.
type Line struct {
	Topic string `json:"topic"`
	Key   string `json:"key"`
	// Waiting counts those that wait their turn, and Out those that are queued, running or waiting for a retry.
	Waiting int `json:"waiting"`
	Out     int `json:"out"`
	// Since is when one last started or ended, or when its dispatcher was elected.
	Since time.Time `json:"since"`
}

// DueCount is the waiting messages that are due within some time, and not within the one before.
type DueCount struct {
	// Within is 0 for the last, which has all the rest.
	Within time.Duration `json:"within_ns"`
	// Plain messages are placed by the wait of their rung or lane, so some are due sooner.
	Plain int `json:"plain"`
	// Keyed messages are placed by their own due times.
	Keyed int `json:"keyed"`
}

// addKeys makes the counts those of users' messages. A dispatcher packs many
// into one broker message on the ladder, which stays there when they are
// cancelled. So its carriers are taken out, and its own counts are put in.
func (st *Status) addKeys(s *survey, inboxes []InboxStatus) {
	_, hasKeys := s.exchanges[s.prefix.Keyed()]
	st.KeysUnknown = hasKeys && s.apiErr != nil
	st.Inexact = st.KeysUnknown
	st.Inboxes = append(st.Inboxes, inboxes...)
	st.Unseen = append(st.Unseen, unseenKeys(inboxes)...)
	var waiting, carriers keyed.TimesLeft
	for _, in := range inboxes {
		st.Keys += in.Keys
		st.Schedules += in.Schedules
		st.Overdue += in.Overdue
		st.Held += in.Held
		st.KeysUnknown = st.KeysUnknown || in.Err != nil
		st.Inexact = st.Inexact || in.Err != nil || in.Outdated
		if in.Outdated {
			st.Unseen = append(st.Unseen, unseen("which messages wait or are held for "+in.Destination, errOutdated))
		}
		native := in.Err == nil && !in.Outdated && st.clearNativeLanes(in.Queue)
		for step := range waiting {
			waiting[step] += in.summary.Waiting[step]
			if native {
				carriers[step] += in.summary.CarriersOnRungs[step]
			} else {
				carriers[step] += in.summary.Carriers[step]
			}
		}
		for _, topic := range in.summary.Topics {
			st.addTopic(topic)
		}
		for _, line := range in.summary.Lines {
			st.Lines = append(st.Lines, Line(line))
		}
	}
	slices.SortStableFunc(st.Lines, func(a, b Line) int { return b.Waiting - a.Waiting })
	st.Lines = st.Lines[:min(len(st.Lines), keyed.MaxLines)]
	st.countDue(waiting, carriers)
}

// countDue fills in Due and Waiting, from the ladder's counts and those of the dispatchers.
func (st *Status) countDue(waiting, carriers keyed.TimesLeft) {
	hops := st.hopsByWait()
	removeCarriers(hops, carriers)
	for step, n := range waiting {
		due := DueCount{Keyed: n}
		if step < len(keyed.TimeSteps) {
			due.Within = keyed.TimeSteps[step]
		}
		for _, hop := range hops[step] {
			due.Plain += hop.Waiting
		}
		st.Due = append(st.Due, due)
		st.Waiting += due.Plain + due.Keyed
	}
}

// clearNativeLanes tells whether an inbox's carriers wait natively. They are then
// in lanes of their own, whose counts lag, and which it takes out whole.
func (st *Status) clearNativeLanes(inbox string) (found bool) {
	for i, lane := range st.Lanes {
		if lane.Native && lane.ToQueue == inbox {
			st.Lanes[i].Waiting = 0
			found = true
		}
	}
	return found
}

func (st *Status) addTopic(counts keyed.TopicCounts) {
	i, listed := slices.BinarySearchFunc(st.Topics, counts.Topic, func(t TopicCount, topic string) int { return cmp.Compare(t.Topic, topic) })
	if !listed {
		st.Topics = slices.Insert(st.Topics, i, TopicCount{Topic: counts.Topic})
	}
	st.Topics[i].Waiting += counts.Waiting
	st.Topics[i].Held += counts.Held
}

// nativeWait is all that is known of a message that waits natively: it is due within a day.
const nativeWait = plan.MaxNativeDelay - 1

// hopsByWait groups the rungs and lanes by the steps of keyed.TimeSteps.
// Every step is a whole number of each unit below it, so a
// message in a rung that is shorter than the step is due within the step.
func (st *Status) hopsByWait() [][]*Occupancy {
	hops := make([][]*Occupancy, len(keyed.TimesLeft{}))
	add := func(wait time.Duration, hop *Occupancy) {
		step, _ := slices.BinarySearch(keyed.TimeSteps[:], wait+1)
		hops[step] = append(hops[step], hop)
	}
	for i := range st.Rungs {
		add(st.Rungs[i].Wait, &st.Rungs[i].Occupancy)
	}
	for i := range st.Lanes {
		if st.Lanes[i].Native {
			add(nativeWait, &st.Lanes[i].Occupancy)
		} else {
			add(st.Lanes[i].Wait, &st.Lanes[i].Occupancy)
		}
	}
	for i := range st.Queues {
		add(nativeWait, &st.Queues[i])
	}
	return hops
}

// removeCarriers takes carriers out of the counts of the hops in which they most
// likely are. A carrier with little time left may still be in a long rung, so
// the longer steps come next. The total is exact, and no count goes below zero.
func removeCarriers(hops [][]*Occupancy, carriers keyed.TimesLeft) {
	for step, left := range carriers {
		shorter := slices.Clone(hops[:step])
		slices.Reverse(shorter)
		for _, hop := range slices.Concat(slices.Concat(hops[step:]...), slices.Concat(shorter...)) {
			taken := min(left, hop.Waiting)
			hop.Waiting -= taken
			left -= taken
		}
	}
}
