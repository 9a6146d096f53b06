package millpond

import (
	"context"
	"time"

	"github.com/millpond-go/millpond/internal/attempt"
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
