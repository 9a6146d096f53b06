package keyed

import (
	"fmt"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
)

// ReservedTopics starts the topics under which a dispatcher keeps entries of its
// own. It is not UTF-8, and sorts after every text that is.
const ReservedTopics = "\xff"

// Timing is when a message was asked for, and for when.
type Timing struct {
	// Made is when it got its rule. In an outbox that is long before it is Published.
	Made, Published time.Time
	// DelayEnds is zero for a message with no delay. It may be past.
	DelayEnds time.Time
}

// NewCancel returns the request that a schedule.Cancellation stands for.
func NewCancel(topic, key string, made time.Time) *Call {
	return &Call{Op: Cancel, Topic: topic, Key: key, Time: made.UnixMilli()}
}

// NewMessage checks a rule, and returns the request of a message that has it.
// The caller adds the UUID, the destination, the payload and the time to live.
func NewMessage(topic string, r rule.Rule, timing Timing) (*Message, error) {
	if err := rule.CheckKey(r.Key); err != nil {
		return nil, err
	}
	if strings.HasPrefix(topic, ReservedTopics) {
		return nil, fmt.Errorf("%w: topic %s is not UTF-8", rule.ErrInvalid, plan.Quote(topic))
	}
	m := &Message{Topic: topic, Key: r.Key, ID: NewID(), Made: timing.Made.UnixMilli()}
	// With no delay it is due as it is made. Rounding that up would cost it a wait.
	m.Due = m.Made
	if timing.DelayEnds.After(timing.Made) {
		m.Due = Millis(timing.DelayEnds)
	}
	if rule.TakesTurns(r.Text) {
		m.Rule = r.Text
	}
	switch text := rule.CutUntilDone(r.Text); {
	case text == rule.Latest:
		m.Op = Latest
	case text == rule.First:
		m.Op = First
	case rule.Queues(text) && !strings.Contains(text, " until "):
		m.Op = Queue
		if _, err := rule.LimitsOf(r.Text); err != nil {
			return nil, err
		}
	default:
		series, err := rule.ParsePublished(r.Text)
		if err != nil {
			return nil, err
		}
		first := series.First(time.UnixMilli(m.Made), timing.DelayEnds)
		if first.IsZero() {
			return nil, fmt.Errorf("%w: %s does not fire in the next years: check its day against its month", rule.ErrInvalid, r)
		}
		m.Op = Repeat
		m.Rule = series.String() + r.Text[len(text):]
		m.Due = Millis(first)
		if !timing.DelayEnds.IsZero() && !m.HasDelay(rule.Interval(series).Milliseconds(), m.Made) {
			m.Made -= 2 // Its delay happens to equal its interval.
		}
	}
	m.Grace = max(timing.Published.UnixMilli()-m.Due, 0)
	return m, nil
}

// HasDelay tells whether the request of an Every rule, made at this time, had a delay. The
// format has no field for that. With none, its first tick is one interval after it was made.
func (m *Message) HasDelay(interval, made int64) bool {
	beyond := m.Due - made - interval
	if m.Made == 0 {
		// The dispatcher has worked the tick out itself, a moment ago.
		return beyond > 0 || beyond < -time.Second.Milliseconds()
	}
	return beyond != 0 && beyond != 1 // Format 2 rounds the tick up.
}

// CheckDestination refuses a rule that takes turns anywhere but in a work queue.
func (m *Message) CheckDestination() error {
	if rule.TakesTurns(m.Rule) && (m.To.Exchange != "" || m.To.Mode != plan.Hold) {
		return fmt.Errorf("%w: %s needs to hear when the message is done, so it is only for a durable work queue, as with NewQueueConfig: "+
			"have the event's handler pass it on to one", rule.ErrInvalid, rule.Rule{Key: m.Key, Text: m.Rule})
	}
	return nil
}
