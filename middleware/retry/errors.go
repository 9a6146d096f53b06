package retry

import (
	"cmp"
	"errors"
	"time"

	"github.com/millpond-go/millpond/internal/attempt"
)

// The failures that do not come from a handler. Match them with errors.Is.
var (
	// ErrNacked is a message that was nacked outside the middleware, as when the
	// Router could not publish its output.
	ErrNacked = attempt.ErrNacked
	// ErrConsumerTimeout is a handler that kept its message until the broker took it back.
	ErrConsumerTimeout = attempt.ErrConsumerTimeout
)

// shortestPause keeps a handler that passes on a "Retry-After: 0", or a time that
// has just gone by, from looping at full speed.
const shortestPause = 100 * time.Millisecond

// decisionError is an error with which a handler overrides the Config.
type decisionError struct {
	err       error
	wait      time.Duration
	permanent bool
	snooze    bool
}

func (e *decisionError) Error() string { return e.err.Error() }
func (e *decisionError) Unwrap() error { return e.err }

// Permanent marks a failure that no retry can cure. The message goes straight
// to the dead letters. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &decisionError{err: err, permanent: true}
}

// After marks a failure whose retry waits this long, with no jitter, whatever
// the Config says. A wait of zero or less is 100 ms. It costs an attempt, also
// when err is nil.
func After(wait time.Duration, err error) error {
	if wait <= 0 {
		wait = shortestPause
	}
	return &decisionError{err: cmp.Or(err, errRetryRequested), wait: wait}
}

var errRetryRequested = errors.New("the handler asked for a retry")

// Snooze brings the message back after this long, and at least 100 ms. It is not
// a failure. It costs no attempt and none of Config.MaxElapsedTime, so a handler
// can snooze for ever.
func Snooze(wait time.Duration) error {
	wait = max(wait, shortestPause)
	return &decisionError{err: errors.New("snoozed for " + wait.String()), wait: wait, snooze: true}
}

// IsSnooze tells middleware inside this one that an error is a [Snooze], not a failure.
func IsSnooze(err error) bool {
	var decision *decisionError
	return errors.As(err, &decision) && decision.snooze
}
