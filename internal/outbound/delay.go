package outbound

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// ErrInvalidDelay marks a delay or time to live that does not parse.
var ErrInvalidDelay = errors.New("invalid delay")

func invalid(key, value, want string) error {
	return fmt.Errorf("%w: %s is %s, which is not %s", ErrInvalidDelay, key, plan.Quote(value), want)
}

// stamp is what Watermill's two delay keys say. It is zero if there are none.
type stamp struct {
	// left is how much of the delay is left, and negative if it ended earlier. The duration
	// is exact for a fresh message, and the time is right for one that sat in an outbox.
	left time.Duration
	// until is the time as it is written, or zero.
	until time.Time
	// ranOut is true if the stamp asks for a delay of which nothing is left. A delay of zero
	// asks for none. Nor does a time in our own layout, for which the message has waited already.
	ranOut bool
}

func readStamp(metadata message.Metadata, now time.Time) (s stamp, err error) {
	forText := strings.TrimSpace(metadata[delay.DelayedForKey])
	untilText := strings.TrimSpace(metadata[delay.DelayedUntilKey])
	if forText == "" && untilText == "" {
		return stamp{}, nil
	}
	asked := time.Duration(math.MaxInt64)
	if forText != "" {
		asked, err = time.ParseDuration(forText)
		if err != nil {
			return stamp{}, invalid(delay.DelayedForKey, forText, `a Go duration such as "1h30m"`)
		}
	}
	s.left = asked
	if untilText != "" {
		s.until, err = time.Parse(time.RFC3339, untilText)
		if err != nil {
			return stamp{}, invalid(delay.DelayedUntilKey, untilText, `an RFC 3339 time such as "2030-01-02T15:04:05Z"`)
		}
		latest := s.until
		if !strings.ContainsAny(untilText, ".,") {
			latest = latest.Add(time.Second) // Watermill cut the fraction off.
		}
		s.left = min(asked, latest.Sub(now))
	}
	s.ranOut = s.left <= 0 && asked != 0 && s.until.UTC().Format(wire.ExactStamp) != untilText
	return s, nil
}

// nowhere is a publisher that drops what it gets.
type nowhere struct{}

func (nowhere) Publish(string, ...*message.Message) error { return nil }
func (nowhere) Close() error                              { return nil }

// stamper turns a context's delay into metadata. Watermill has no other way to read it.
var stamper, _ = delay.NewPublisher(nowhere{}, delay.PublisherConfig{AllowNoDelay: true})

// contextStamp returns the delay keys that a context stands for.
func contextStamp(ctx context.Context) message.Metadata {
	if ctx == context.Background() {
		return nil
	}
	empty := message.Message{Metadata: message.Metadata{}}
	empty.SetContext(ctx)
	_ = stamper.Publish("", &empty)
	return empty.Metadata
}

// millisecondsField reads a count of ms, as the plugin's header and the AMQP
// expiration hold one.
func millisecondsField(key string, value wire.Field) (time.Duration, error) {
	text := strings.TrimSpace(wire.Text(value))
	if text == "" {
		return 0, nil
	}
	ms, err := strconv.ParseFloat(text, 64)
	if err != nil || math.IsNaN(ms) {
		return 0, invalid(key, text, "a number of milliseconds")
	}
	const beyondAnyLimit = 1 << 60
	return wire.Milliseconds(int64(math.Ceil(min(max(ms, 0), beyondAnyLimit)))), nil
}
