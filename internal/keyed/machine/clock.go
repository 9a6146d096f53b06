package machine

import (
	"time"

	"github.com/millpond-go/millpond/internal/keyed"
)

// stampPrecision is how much earlier than the truth the broker's stamp on a carrier can be.
const stampPrecision = time.Second

// clock corrects a dispatcher's clock that is ahead, which would release messages early and ahead
// of their cancels. It compares with two others, since either could be the one that is wrong: the
// broker's, by its stamps, and the publishers', by when their requests were made. It applies the
// smaller difference.
type clock struct {
	// aheadOfBroker is 0 unless that has been proven.
	aheadOfBroker time.Duration
	// lags has the ages of recent requests, negated, so that its least is the greatest age.
	// The clock cannot be further ahead of the publishers than that.
	lags recentLeast
}

// lagsLast is how long the age of a request counts.
const lagsLast = time.Minute

// observe learns from an input that is read at now, by the dispatcher's own clock.
func (c *clock) observe(now time.Time, in keyed.Input, term uint64) {
	if in.Made != 0 {
		c.lags.add(now, lagsLast, in.Made-now.UnixMilli())
	}
	if in.Stamp == 0 {
		return
	}
	stamp := time.UnixMilli(in.Stamp)
	if in.Origin.Term == term && in.Origin.SentAt != 0 {
		// The carrier was stamped after it was sent.
		c.aheadOfBroker = time.UnixMilli(in.Origin.SentAt).Sub(stamp)
		if c.aheadOfBroker < stampPrecision {
			c.aheadOfBroker = 0
		}
	}
	// Any carrier was stamped before it is read. This notices a clock that has been set right.
	c.aheadOfBroker = max(min(c.aheadOfBroker, now.Sub(stamp)), 0)
}

// correction is what to add to the dispatcher's own time.
func (c *clock) correction() time.Duration {
	if c.aheadOfBroker == 0 || !c.lags.known {
		return -c.aheadOfBroker
	}
	aheadOfPublishers := max(-time.Duration(c.lags.least())*time.Millisecond, 0)
	return -min(c.aheadOfBroker, aheadOfPublishers)
}

// toLocal turns a corrected time, or zero, into one by the dispatcher's own clock.
func (c *clock) toLocal(t time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return t.Add(-c.correction())
}

// arrivedBy is a corrected time by which a carrier with this stamp was in the inbox.
func (c *clock) arrivedBy(stamp int64) time.Time {
	return time.UnixMilli(stamp).Add(stampPrecision + c.aheadOfBroker + c.correction())
}

// Earliest returns the first of these times that is not zero, or zero.
func Earliest(times ...time.Time) (first time.Time) {
	for _, at := range times {
		if first.IsZero() || !at.IsZero() && at.Before(first) {
			first = at
		}
	}
	return first
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// recentLeast is the least of the numbers that were added in the last one or two periods that had any.
type recentLeast struct {
	known             bool
	current, previous int64
	periodEnds        time.Time
}

func (r *recentLeast) add(now time.Time, period time.Duration, n int64) {
	switch {
	case now.Before(r.periodEnds):
		r.current = min(r.current, n)
		return
	case now.Before(r.periodEnds.Add(period)):
		r.previous = r.current
	default:
		r.previous = n
	}
	r.known = true
	r.current = n
	r.periodEnds = now.Add(period)
}

func (r *recentLeast) least() int64 { return min(r.current, r.previous) }
