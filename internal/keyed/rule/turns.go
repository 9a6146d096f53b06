package rule

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
)

// These rules keep a key taken until its message is settled, so its messages take turns.
const (
	// InOrder is the text of the rule that runs one message at a time.
	InOrder = "in-order"
	// untilDoneMark ends the text of a Latest, a First or a recurring rule that takes turns.
	untilDoneMark = " until done"
	limitMark     = "limit "
	// slowestRate is one start in 3,650 days.
	slowestRate = 1 / (3650 * 24 * 3600.0)
)

// Limits bound the messages of one key. Zero is no limit.
type Limits struct {
	InFlight  int
	PerSecond float64
}

// Limit is the text of a rule that starts a key's messages in order, within limits.
func Limit(l Limits) string {
	return limitMark + strconv.Itoa(l.InFlight) + " " + strconv.FormatFloat(l.PerSecond, 'g', -1, 64)
}

// UntilDone is the text of a rule that also takes turns.
func UntilDone(text string) string {
	if TakesTurns(text) {
		return text
	}
	return text + untilDoneMark
}

// CutUntilDone returns a rule's text as it is without UntilDone.
func CutUntilDone(text string) string { return strings.TrimSuffix(text, untilDoneMark) }

// Queues tells whether every message under the rule waits its turn, and none is dropped or replaced.
func Queues(text string) bool { return text == InOrder || strings.HasPrefix(text, limitMark) }

// TakesTurns tells whether the rule keeps its key taken until its message is settled.
func TakesTurns(text string) bool { return Queues(text) || strings.HasSuffix(text, untilDoneMark) }

// LimitsOf returns the limits of a rule that takes turns.
func LimitsOf(text string) (Limits, error) {
	numbers, isLimit := strings.CutPrefix(text, limitMark)
	if !isLimit {
		return Limits{InFlight: 1}, nil
	}
	inFlightText, rateText, _ := strings.Cut(numbers, " ")
	inFlight, inFlightErr := strconv.Atoi(inFlightText)
	rate, rateErr := strconv.ParseFloat(rateText, 64)
	if inFlightErr != nil || rateErr != nil || inFlight < 0 || math.IsInf(rate, 0) || rate != 0 && !(rate >= slowestRate) {
		return Limits{InFlight: 1}, fmt.Errorf("%w: the limits are %s: give how many may be in flight and how many may start a second, with 0 for no limit",
			ErrInvalid, plan.Quote(numbers))
	}
	return Limits{InFlight: inFlight, PerSecond: rate}, nil
}
