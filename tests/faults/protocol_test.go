package faults

import (
	"time"

	"github.com/millpond-go/millpond/observe"
)

// retryWaits is every consumer's retry schedule.
var retryWaits = []time.Duration{200 * time.Millisecond, 1100 * time.Millisecond, 500 * time.Millisecond}

// job is a message's payload. It tells the handler how to behave.
type job struct {
	ID    int
	Delay time.Duration
	// Failures is how many tries fail in the ordinary way.
	Failures int
	// Permanent makes the try after those fail for good.
	Permanent bool
	// Work is how long the handler takes.
	Work time.Duration
	Harm harm
	// Series is set on the payload of a recurring message, and then nothing else is.
	Series *int `json:",omitempty"`
	// Due is stamped by the publisher, just before it asks for the delay.
	Due time.Time
}

// harm is what a message does to its consumer, for which it becomes a dead letter.
type harm string

const (
	harmless harm = ""
	crashes  harm = "kills its process"
	overruns harm = "outlasts the consumer timeout"
)

func (j job) lastTry() int { return min(j.Failures, len(retryWaits)) + 1 }

// doomed is true of a job that belongs in the dead letters.
func (j job) doomed() bool { return j.Permanent || j.Harm != harmless || j.Failures > len(retryWaits) }

// setup is the first line of a program's input.
type setup struct {
	// URLs holds the Config's own address, then those to fail over to.
	URLs      []string
	Timeout   time.Duration
	Publishes bool
	Plugin    bool
	// Topics are subscribed to at the start. With none, the program is no consumer.
	Topics             []topic
	WithoutDispatching bool
	// Persistent programs keep trying to make their first connection.
	Persistent bool
}

// order is every later line. The end of the input is the order to close.
type order struct {
	// Ref comes back in the reply.
	Ref   int
	Verb  verb
	Topic topic
	Jobs  []job
	Key   string
	// Keys has one for each job of a latestOfMany.
	Keys []string
	Rule recurrence
	// Turns is the rule of a takeTurn.
	Turns turns
	// Due is where a move puts its key.
	Due time.Time
	// Fuse, if set, kills a publisher once it has sent this many more bytes.
	Fuse int64
}

// recurrence is the rule of a series.
type recurrence struct {
	ID  int
	Key string
	// Interval is the time between ticks, also where there is a Cron line.
	Interval time.Duration
	Cron     string
}

// turns is a rule under which a key lasts until its work is done.
type turns struct {
	Rule turnRule
	Key  string
	// InFlight and PerSecond are the limits of a limited key.
	InFlight  int
	PerSecond float64
}

type turnRule string

const (
	inOrder turnRule = "InOrder"
	limited turnRule = "Limit"
	unique  turnRule = "First, until done"
	newest  turnRule = "Latest, until done"
)

type verb string

const (
	publish    verb = "publish"
	subscribe  verb = "subscribe"
	dieOnRetry verb = "die on retry"
	measure    verb = "measure"
	ping       verb = "ping"

	latest       verb = "latest"
	latestOfMany verb = "latest of many"
	first        verb = "first"
	recur        verb = "recur"
	cancel       verb = "cancel"
	cancellation verb = "cancellation"
	lookUp       verb = "look up"
	peek         verb = "peek"
	move         verb = "move"
	fire         verb = "fire"
	cancelAll    verb = "cancel all"
	takeTurn     verb = "take a turn"
	listKeys     verb = "list keys"
	// loseIndex is no order. It marks the place in a key's story where its index was destroyed.
	loseIndex verb = "lose index"
)

// event is a line of a program's output. It has one of its fields.
type event struct {
	Try        *try                `json:",omitempty"`
	Tick       *tick               `json:",omitempty"`
	Dispatcher *observe.Dispatcher `json:",omitempty"`
	Reply      *reply              `json:",omitempty"`
}

type try struct {
	ID, Attempt int
	At, Due     time.Time
	// fault is the latest that had begun when the ledger heard of the try.
	fault string
}

type tick struct {
	Series  int
	UUID    string
	At, Due time.Time
}

type reply struct {
	Ref      int
	Err      string
	TimedOut bool
	Began    time.Time
	Took     time.Duration
	// Found is the answer of a call on one key, FoundID the message looked up, and Keys a listing.
	Found   bool
	FoundID int
	Keys    []string
	// NotKept says that the key is pending, and the call needed a copy that the dispatcher lacks.
	NotKept bool
	// Count is how many keys a cancelAll cancelled.
	Count int
	// Victim is the try that a consumer had copied, and not acked, when it died.
	Victim           try
	Goroutines, Heap int
}
