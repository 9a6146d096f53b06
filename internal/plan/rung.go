// Package plan turns a delay and a destination into a route and the broker
// objects that the route needs. It does no I/O. Declaring, exporting, checking
// and repairing all read this one description.
//
// A route is a few rungs, each with a fixed TTL, and then its destination's lane.
// Its TTLs add up to at least the delay. Messages wait under these names and
// arguments for years, so none may change: testdata pins them.
package plan

import (
	"strconv"
	"sync"
	"time"
)

const (
	day = 24 * time.Hour

	// Step is the ladder's resolution.
	Step = 10 * time.Millisecond
	// MaxDelay is the longest delay that the ladder holds.
	MaxDelay = 3650 * day
)

// Level is one digit of a delay read like a calendar and a clock. It is also
// the exchange at which a message arrives after a rung of that digit.
type Level uint8

// Start is the level before the first rung. The others follow it, longest first.
const Start Level = 0

// levels describes each Level.
var levels = [...]struct {
	unit   time.Duration
	digits int64 // the highest digit
	scale  int64 // a rung is labelled digit*scale, then suffix
	suffix string
	// word is the level's place in a routing key. The broker pays for every
	// word, so the levels that most delays end on come first.
	word int
}{
	Start: {},
	{360 * day, 10, 360, "d", 6},
	{30 * day, 11, 30, "d", 5},
	{day, 29, 1, "d", 4},
	{time.Hour, 23, 1, "h", 3},
	{time.Minute, 59, 1, "m", 2},
	{time.Second, 59, 1, "s", 1},
	{100 * time.Millisecond, 9, 100, "ms", 7},
	{Step, 9, 10, "ms", 8},
}

const levelCount = Level(len(levels))

// Rung is a queue in which every message waits equally long.
type Rung struct {
	Level Level
	Digit uint8
	// Urgent rungs hold messages of priority 5 and above. RabbitMQ 4.0 to 4.2
	// puts those at the head of a quorum queue, where they would keep older
	// messages from expiring.
	Urgent bool
	// Shard is below Shards.
	Shard uint8
}

// Shards is how many queues can do the work of one rung or lane. Shard 0 is the
// usual one. The others share its load, or stand in while it has no leader.
const Shards = 4

// shardMark stands before the number of a shard in its name.
const shardMark = "shard"

// IsUrgent tells whether a message of this AMQP priority needs urgent rungs.
func IsUrgent(priority uint8) bool { return priority > 4 }

// Wait is how long a message stays in the rung.
func (r Rung) Wait() time.Duration { return time.Duration(r.Digit) * levels[r.Level].unit }

// String is the rung's word in names and routing keys, such as "30m".
func (r Rung) String() string { return string(r.appendLabel(nil)) }

func (r Rung) appendLabel(b []byte) []byte {
	level := levels[r.Level]
	b = append(strconv.AppendInt(b, int64(r.Digit)*level.scale, 10), level.suffix...)
	if r.Urgent {
		b = append(b, "-urgent"...)
	}
	if r.Shard > 0 {
		b = append(b, "-"+shardMark...)
		b = append(b, '0'+r.Shard)
	}
	return b
}

// ParseRung is the reverse of String.
func ParseRung(label string) (Rung, bool) {
	rung, found := rungsByLabel()[label]
	return rung, found
}

var rungsByLabel = sync.OnceValue(func() map[string]Rung {
	byLabel := map[string]Rung{}
	for _, rung := range AllRungs() {
		for shard := range uint8(Shards) {
			rung.Shard = shard
			byLabel[rung.String()] = rung
		}
	}
	return byLabel
})

// AllRungs lists the ordinary rungs, then the urgent ones, each as shard 0.
func AllRungs() []Rung { return append(Rungs(false), Rungs(true)...) }

// Rungs lists every rung of one urgency, shortest first.
func Rungs(urgent bool) []Rung {
	var rungs []Rung
	for level := levelCount - 1; level > Start; level-- {
		for digit := range levels[level].digits {
			rungs = append(rungs, Rung{Level: level, Digit: uint8(digit + 1), Urgent: urgent})
		}
	}
	return rungs
}
