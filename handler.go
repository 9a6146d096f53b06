package millpond

import (
	"context"
	"time"

	"github.com/millpond-go/millpond/internal/attempt"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/schedule"
)

// RoutingKey returns the routing key that a handler's message was published
// with, also on a retry. A subscription with wildcards knows only its pattern
// otherwise. It is empty for a context that is not from a [Subscriber].
func RoutingKey(ctx context.Context) string {
	if h := attempt.From(ctx); h != nil {
		return h.RoutingKey
	}
	return ""
}

// DueTime returns when a handler's message, or its retry, was due. It returns
// false for a message that did not wait.
func DueTime(ctx context.Context) (time.Time, bool) {
	if h := attempt.From(ctx); h != nil {
		return h.Due, !h.Due.IsZero()
	}
	return time.Time{}, false
}

// ScheduleEntry returns the key under which a handler's message was pending, and the time
// of that message or tick. They are the same on every attempt, where [DueTime] is that
// of the retry. It returns false for a message that had no key.
func ScheduleEntry(ctx context.Context) (schedule.Entry, bool) {
	h := attempt.From(ctx)
	if h == nil || h.Entry.Key == "" {
		return schedule.Entry{}, false
	}
	entry := schedule.Entry{Topic: h.Entry.Topic, Key: h.Entry.Key, UUID: h.UUID, Due: time.UnixMilli(h.Entry.Due)}
	if h.Entry.Rule != "" && (rule.Rule{Text: h.Entry.Rule}).Repeats() {
		entry.Repeats = h.Entry.Rule
	}
	return entry, true
}
