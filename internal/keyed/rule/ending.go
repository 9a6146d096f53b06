package rule

import (
	"fmt"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
)

// endMark stands between a recurring rule and the time of its end.
const endMark = " until "

// EndingAt is the text of a rule with this end, in place of any that it has.
func EndingAt(text string, end time.Time) string {
	base := CutUntilDone(text)
	untilDone := text[len(base):]
	base, _, _ = strings.Cut(base, endMark)
	return base + endMark + end.UTC().Truncate(time.Millisecond).Format(time.RFC3339Nano) + untilDone
}

// IsNew tells whether format 2 cannot read a rule's text.
func IsNew(text string) bool { return strings.Contains(text, endMark) || Queues(text) }

// End is the time after which a series has no tick, or zero.
func End(series Series) time.Time {
	limited, _ := series.(ending)
	return limited.end
}

// ending is a Series that stops.
type ending struct {
	Series
	end time.Time
}

// parseEnding reads a recurring rule that may have an end. parse reads what stands before that.
// Whether it takes turns is no part of the series.
func parseEnding(text string, parse func(string) (Series, error)) (Series, error) {
	text, endText, hasEnd := strings.Cut(CutUntilDone(text), endMark)
	if !hasEnd {
		return parse(text)
	}
	if text == Latest || text == First || Queues(text) {
		return nil, fmt.Errorf("%w: only a rule that repeats can have an end: for a single message, use ExpireAfter", ErrInvalid)
	}
	end, err := time.Parse(time.RFC3339, endText)
	if err != nil || end.IsZero() {
		return nil, fmt.Errorf(`%w: the end is %s: use a time such as "2030-01-02T15:04:05Z"`, ErrInvalid, plan.Quote(endText))
	}
	series, err := parse(text)
	if err != nil {
		return nil, err
	}
	return ending{Series: series, end: end}, nil
}

func (e ending) String() string { return EndingAt(e.Series.String(), e.end) }

func (e ending) Next(beat, after time.Time) time.Time {
	if tick := e.Series.Next(beat, after); !tick.After(e.end) {
		return tick
	}
	return time.Time{}
}
