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
	ErrNacked error
	// ErrConsumerTimeout is a handler that kept its message until the broker took it back.
	ErrConsumerTimeout error
)

func init() {
	ErrNacked = attempt.ErrNacked
	ErrConsumerTimeout = attempt.ErrConsumerTimeout
}

// steered is an error that decides its own retry.
type steered struct {
	err       error
	wait      time.Duration
	permanent bool
	snooze    bool
}

func (s *steered) Error() string { return s.err.Error() }
func (s *steered) Unwrap() error { return s.err }

// Permanent marks a failure that no retry can cure. The message goes straight
// to the dead letters. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &steered{err: err, permanent: true}
}

// After marks a failure whose retry waits this long, with no jitter, whatever
// the Config says. It costs an attempt, also when err is nil.
func After(wait time.Duration, err error) error {
	return &steered{err: cmp.Or(err, errAskedAgain), wait: max(wait, 0)}
}

var errAskedAgain = errors.New("the handler asked for a retry")

// IsSnooze tells middleware inside this one that an error is a [Snooze], not a failure.
func IsSnooze(err error) bool {
	var own *steered
	return errors.As(err, &own) && own.snooze
}

// Snooze brings the message back after this long. It is not a failure and
// costs no attempt, so a handler can snooze for ever.
func Snooze(wait time.Duration) error {
	return &steered{err: errors.New("snoozed for " + wait.String()), wait: max(wait, 0), snooze: true}
}
