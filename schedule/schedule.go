// Package schedule gives a message a key, under which it can be cancelled,
// moved, found and repeated. It is used as Watermill's delay package is:
//
//	delay.Message(msg, delay.For(30*time.Minute))
//	schedule.Message(msg, schedule.Latest("order-123"))
//	err := publisher.Publish("orders.timeout", msg)
//
// A key belongs to a topic, and is any UTF-8 text of 1 to 255 bytes. Once its
// message is due, the key is free again, except under [Rule.UntilDone], [InOrder]
// and [Limit]. A rule is checked when it is published.
package schedule

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// Match these with errors.Is.
var (
	// ErrNotFound is a key under which nothing is pending.
	ErrNotFound = errors.New("nothing is pending under the key")
	// ErrInvalidRule is a key, interval, cron line or time zone that cannot be
	// used, a message with two rules, or a [Cancellation] with a delay.
	ErrInvalidRule = rule.ErrInvalid
	// ErrNotKept is a call that needs a pending message's payload, which only the
	// ladder has. The message is left as it was.
	ErrNotKept = errors.New("the dispatcher has no copy of the message")
)

// Rule says what a message does to its key.
type Rule struct {
	rule rule.Rule
}

// String describes the rule for people.
func (r Rule) String() string { return r.rule.String() }

// Latest replaces what is pending under the key, whether that is due sooner or
// later. It moves a message, or debounces many. With no delay it means now.
func Latest(key string) Rule { return Rule{rule.Rule{Key: key, Text: rule.Latest}} }

// First drops the message if something is pending under the key.
func First(key string) Rule { return Rule{rule.Rule{Key: key, Text: rule.First}} }

// Every repeats the message at an interval of at least 100 ms, until it is
// cancelled or replaced. The first tick comes after one interval, or after the
// message's delay if it has one.
//
// Publishing the same rule again updates the payload and keeps the beat, whatever
// its delay, so every replica may do so as it starts. Ticks missed in an outage become one.
// Each has a UUID made of the topic, the key and its time.
func Every(key string, interval time.Duration) Rule {
	return Rule{rule.Rule{Key: key, Text: rule.Every(interval)}}
}

// Cron repeats the message as [Every] does, at the times of a cron line: minute,
// hour, day, month and weekday, with optional seconds before them, or a name such
// as "@daily". A nil location is UTC. A line that cron's dialects read in different
// ways is refused, and the error says how to write it.
//
// A new schedule's first tick is the first match after the message's delay. When the
// same rule is published again, its next tick stays as it is and the delay is ignored.
//
// A time of day that a clock change skips runs just after the jump, and one
// that it repeats runs once.
func Cron(key, spec string, location *time.Location) Rule {
	return Rule{rule.Rule{Key: key, Text: rule.Cron(spec, location)}}
}

// EndingAt ends a schedule with its last tick up to this time. Its key is then
// free. Publishing it again after that does nothing, and is no error.
// On a rule that does not repeat, Publish fails with [ErrInvalidRule].
func (r Rule) EndingAt(end time.Time) Rule {
	r.rule.Text = rule.EndingAt(r.rule.Text, end)
	return r
}

// Message attaches a rule to a message, in its metadata. A message takes one rule.
func Message(msg *message.Message, r Rule) { rule.Attach(msg, r.rule) }

// WithContext attaches a rule to every message that is published with the
// returned context, as a CQRS bus does. It replaces a rule that ctx has.
//
// Pass the result straight to the one call that it is for. Assigned to ctx, it
// would give the next command the same key:
//
//	err := commands.Send(schedule.WithContext(ctx, schedule.First(id)), command)
func WithContext(ctx context.Context, r Rule) context.Context {
	return rule.WithContext(ctx, r.rule)
}

// Cancellation returns a message that cancels what is pending under the key,
// in the topic to which it is published. It is never delivered. Being a message,
// it can pass through an outbox in the caller's transaction. It acts at once, so
// publishing one with a delay fails with [ErrInvalidRule].
func Cancellation(key string) *message.Message {
	msg := message.NewMessage(watermill.NewUUID(), nil)
	rule.Attach(msg, rule.Rule{Key: key, Text: rule.Cancel})
	return msg
}

// Entry is what is pending under a key.
type Entry struct {
	Topic, Key string
	// UUID is that of the message, or of a recurring message's next tick.
	UUID string
	// Due is the earliest time of delivery.
	Due time.Time
	// Repeats is empty for a message that is delivered once. Otherwise it is the
	// rule, such as "every 1h0m0s" or "cron Europe/Berlin 0 2 * * *".
	Repeats string
	State   State
	// Behind counts the key's further messages that wait their turn.
	Behind int
}

// State is what a pending message is waiting for.
type State uint8

const (
	// Waiting is a message that is not due yet, or waits its turn.
	Waiting State = iota
	// Held is a message that is due, and that its destination has not taken: no queue
	// is bound for it, or one is full. It is released as soon as one takes it.
	Held
	// Out is a message that keeps its key until it is done, and is queued, running or waiting for a retry.
	Out
)

// String is "waiting", "held" or "out".
func (s State) String() string {
	switch s {
	case Held:
		return "held"
	case Out:
		return "out"
	default:
		return "waiting"
	}
}

// Ticks returns the next n times at which the entry is due. There is only one
// unless it repeats.
func (e Entry) Ticks(n int) []time.Time {
	series, err := rule.ParseSeries(e.Repeats)
	var ticks []time.Time
	for tick := e.Due; len(ticks) < n && !tick.IsZero(); tick = series.Next(tick, tick) {
		ticks = append(ticks, tick.In(e.Due.Location()))
		if err != nil {
			break
		}
	}
	return ticks
}
