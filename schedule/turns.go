package schedule

import "github.com/millpond-go/millpond/internal/keyed/rule"

// UntilDone keeps the key taken until its message is settled, and not only until it is
// released. The message is out while it is queued, running or waiting for a retry, and an
// ack or a dead letter ends that. While it is out:
//
//   - a [First] is dropped, which makes a unique job;
//   - a [Latest] takes the place of a retry that waits. Otherwise it runs afterwards,
//     and only the newest does;
//   - the ticks of [Every] and [Cron] are skipped, and at most one is made up for.
//
// Like [InOrder] and [Limit], it is for work queues, as with millpond.NewQueueConfig.
// Elsewhere Publish fails with [ErrInvalidRule].
func (r Rule) UntilDone() Rule {
	r.rule.Text = rule.UntilDone(r.rule.Text)
	return r
}

// InOrder runs the key's messages one at a time, in the order of their publishing. One
// that has a delay, or waits for a retry, holds back those behind it, and no other key.
func InOrder(key string) Rule { return Rule{rule.Rule{Key: key, Text: rule.InOrder}} }

// Limits bound the messages of one key. Zero is no limit.
type Limits struct {
	// InFlight is how many may be out at once: queued, running or waiting for a retry.
	InFlight int
	// PerSecond is how many may start in a second, retries included. They are spaced out evenly.
	PerSecond float64
}

// Limit starts the key's messages in the order of their publishing, within limits.
// The limits of the newest message hold for the key.
func Limit(key string, limits Limits) Rule {
	return Rule{rule.Rule{Key: key, Text: rule.Limit(rule.Limits(limits))}}
}
