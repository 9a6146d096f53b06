package keyed

import (
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
)

// OverdueAfter is well above any rounding by default, and any election.
const OverdueAfter = time.Minute

// Counts sums an inbox's keys up.
type Counts struct {
	// Keys counts every pending key, and Schedules those that repeat.
	Keys, Schedules int
	// Overdue counts the keys that were due more than OverdueAfter ago, and are not held.
	Overdue int
	// Dispatcher names the process that answered.
	Dispatcher string
	// Summary is nil if the dispatcher is of format 2.
	Summary *Summary
}

// Summary counts the users' messages that a dispatcher looks after, each once,
// whether they have a key or not. It travels as JSON, so that it can grow.
type Summary struct {
	// Index is the ID of the dispatcher's index, as its carriers have it.
	Index uint64 `json:"index"`
	// Topics is in order of topic. The empty topic stands for the messages that
	// never had a key, and for topics beyond the first MaxTopics.
	Topics []TopicCounts `json:"topics"`
	// Waiting sorts the messages that are not held by the time until they are due.
	Waiting TimesLeft `json:"waiting"`
	// Carriers sorts the dispatcher's own messages on the ladder by the time until
	// they come back. The broker counts them, and the user's counts must not.
	Carriers TimesLeft `json:"carriers"`
	// CarriersOnRungs is those of them that are on the rungs even where the others wait natively.
	CarriersOnRungs TimesLeft `json:"carriers_on_rungs"`
	// Holds lists up to MaxHolds destinations that are not taking their messages.
	Holds []Hold `json:"holds"`
	// Lines lists up to MaxLines keys under which messages wait their turn, longest first.
	Lines []Line `json:"lines"`
	// Stuck lists up to MaxLines keys of which no message has started or ended for ten minutes, though one is out or overdue.
	Stuck []Line `json:"stuck"`
}

// Line is a key whose messages take turns.
type Line struct {
	Topic string `json:"topic"`
	Key   string `json:"key"`
	// Waiting counts those that wait their turn, and Out those that are queued, running or waiting for a retry.
	Waiting int `json:"waiting"`
	Out     int `json:"out"`
	// Since is when one last started or ended, or when the dispatcher was elected.
	Since time.Time `json:"since"`
}

// These limits keep a summary small enough for one answer.
const (
	MaxTopics = 200
	MaxHolds  = 20
	MaxLines  = 10
)

// TopicCounts is the messages of one topic. A schedule counts as one.
type TopicCounts struct {
	Topic   string `json:"topic"`
	Waiting int    `json:"waiting"`
	Held    int    `json:"held"`
}

const day = 24 * time.Hour

// TimeSteps are the bounds of the counts in a TimesLeft.
var TimeSteps = [...]time.Duration{time.Second, 10 * time.Second, time.Minute, 10 * time.Minute, time.Hour, 6 * time.Hour, day, 7 * day, 30 * day}

// TimesLeft has a count for each of TimeSteps, of the messages with at most that
// much time left and more than the step before. Its last count has all the rest.
type TimesLeft [len(TimeSteps) + 1]int

// Add counts n messages that have this much time left.
func (t *TimesLeft) Add(left time.Duration, n int) {
	step, _ := slices.BinarySearch(TimeSteps[:], left)
	t[step] += n
}

// Hold is a destination that is not taking the messages that are due.
type Hold struct {
	To    plan.Destination `json:"to"`
	Cause HoldCause        `json:"cause"`
	// Since is when it last took one, or first refused one.
	Since time.Time `json:"since"`
}

// HoldCause is why a destination does not take a message.
type HoldCause string

// The causes of a hold.
const (
	// NoQueue is a routing key that reaches no queue, or an exchange that is missing.
	NoQueue HoldCause = "no-queue"
	// Rejected is a queue that is full or unavailable. Other queues may have taken the message.
	Rejected HoldCause = "rejected"
	// Silent is a queue that gives no answer, as one with no leader does.
	Silent HoldCause = "silent"
	// Denied is a destination that the dispatcher's user may not write to.
	Denied HoldCause = "denied"
)

// String says what is wrong, and what to do about it.
func (h Hold) String() string {
	where := "queue " + plan.Quote(h.To.Key)
	queue := where
	if h.To.Exchange != "" {
		where = "exchange " + plan.Quote(h.To.Exchange) + " with routing key " + plan.Quote(h.To.Key)
		queue = "a queue behind " + where
	}
	switch h.Cause {
	case NoQueue:
		if h.To.Exchange == "" {
			return where + " is missing: start its subscriber"
		}
		return "no queue is bound to " + where + ": start its subscriber"
	case Rejected:
		return queue + " is full or unavailable: let its subscribers catch up, or raise its limit"
	case Silent:
		return queue + " does not answer, and may have no leader: `millpond doctor` tells more"
	case Denied:
		return "the dispatcher's user may not write to " + where + ": run a program whose user may"
	}
	return where + " takes no messages"
}
