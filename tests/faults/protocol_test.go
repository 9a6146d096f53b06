package faults

import "time"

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
	// Due is stamped by the publisher, just before it asks for the delay.
	Due time.Time
}

func (j job) lastTry() int { return min(j.Failures, len(retryWaits)) + 1 }

// doomed is true of a job that belongs in the dead letters.
func (j job) doomed() bool { return j.Permanent || j.Failures > len(retryWaits) }

// setup is the first line of a program's input.
type setup struct {
	// URLs holds the Config's own address, then those to fail over to.
	URLs                []string
	Timeout             time.Duration
	Publishes, Consumes bool
	Plugin              bool
	// Topics are subscribed to at the start.
	Topics []string
	// Persistent programs keep trying to make their first connection.
	Persistent bool
}

// order is every later line. The end of the input is the order to close.
type order struct {
	// Ref comes back in the reply.
	Ref   int
	Verb  verb
	Topic string
	Jobs  []job
	// Fuse, if set, kills a publisher once it has sent this many more bytes.
	Fuse int64
}

type verb string

const (
	publish    verb = "publish"
	subscribe  verb = "subscribe"
	dieOnRetry verb = "die on retry"
	measure    verb = "measure"
	ping       verb = "ping"
)

// event is a line of a program's output: a handler's try, or else a reply.
type event struct {
	Try   *try   `json:",omitempty"`
	Reply *reply `json:",omitempty"`
}

type try struct {
	ID, Attempt int
	At, Due     time.Time
}

type reply struct {
	Ref      int
	Err      string
	TimedOut bool
	Took     time.Duration
	// Victim is the try that a consumer had copied, and not acked, when it died.
	Victim           try
	Goroutines, Heap int
}
