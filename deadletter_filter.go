package millpond

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond/internal/pattern"
	"github.com/millpond-go/millpond/internal/wire"
)

// DeadLetterFilter selects the dead letters that match all of its fields. The
// zero value selects every one.
type DeadLetterFilter struct {
	// UUIDs selects messages with any of these UUIDs.
	UUIDs []string
	// IDs selects letters whose [DeadLetter.ID] is any of these.
	IDs []string
	// Reason selects those whose reason contains this text, in any case.
	Reason string
	// ReasonLike selects those whose reason differs from this one only in ids,
	// numbers and names. Give it a [ReasonCount]'s Example to select that group.
	ReasonLike string
	// Cause selects those with this cause, such as [CauseFailed].
	Cause string
	// RoutingKey selects by the key that the message was first published with.
	// As in a binding, "*" stands for one word and "#" for any number.
	RoutingKey string
	// Handler selects those that failed in the handler of exactly this name.
	Handler string
	// Metadata selects those that have each of these keys, with exactly that value.
	Metadata map[string]string
	// Payload selects those whose payload contains this text, in any case.
	Payload string
	// OlderThan and NewerThan select by the time since they were dead-lettered.
	OlderThan, NewerThan time.Duration
	// AsOf is the moment at which those ages are taken. Default: the start of the call.
	AsOf time.Time
	// Limit selects only the oldest that match. Default 0: no limit.
	Limit int
	// NewestFirst makes a listing start with the newest, and Limit select the newest.
	NewestFirst bool
}

func (f DeadLetterFilter) validate() error {
	if f.Limit < 0 || f.OlderThan < 0 || f.NewerThan < 0 {
		return errors.New("the filter's Limit, OlderThan and NewerThan cannot be negative")
	}
	return nil
}

// conditions lists what a letter must meet, the cheapest first.
func (f DeadLetterFilter) conditions(now time.Time) []func(DeadLetter) bool {
	if !f.AsOf.IsZero() {
		now = f.AsOf
	}
	var conditions []func(DeadLetter) bool
	add := func(applies bool, condition func(DeadLetter) bool) {
		if applies {
			conditions = append(conditions, condition)
		}
	}
	uuids := slices.Sorted(slices.Values(f.UUIDs))
	ids := slices.Sorted(slices.Values(f.IDs))
	reason := strings.ToLower(f.Reason)
	shape := pattern.ShapeOf(f.ReasonLike).Key()
	payload := bytes.ToLower([]byte(f.Payload))

	add(len(uuids) > 0, func(l DeadLetter) bool { return isAmong(uuids, l.UUID()) })
	add(f.Cause != "", func(l DeadLetter) bool { return strings.EqualFold(l.Cause, f.Cause) })
	add(f.Handler != "", func(l DeadLetter) bool { return l.Handler == f.Handler })
	add(f.OlderThan > 0, func(l DeadLetter) bool { return !l.At.IsZero() && now.Sub(l.At) > f.OlderThan })
	add(f.NewerThan > 0, func(l DeadLetter) bool { return !l.At.IsZero() && now.Sub(l.At) < f.NewerThan })
	add(len(f.Metadata) > 0, func(l DeadLetter) bool { return l.hasMetadata(f.Metadata) })
	add(f.RoutingKey != "", func(l DeadLetter) bool { return pattern.MatchesTopic(f.RoutingKey, l.Delivery.RoutingKey) })
	add(f.Reason != "", func(l DeadLetter) bool { return strings.Contains(strings.ToLower(l.Reason), reason) })
	add(f.ReasonLike != "", func(l DeadLetter) bool { return pattern.ShapeOf(l.Reason).Key() == shape })
	add(f.Payload != "", func(l DeadLetter) bool { return bytes.Contains(bytes.ToLower(l.Payload()), payload) })
	add(len(ids) > 0, func(l DeadLetter) bool { return isAmong(ids, l.ID()) })
	return conditions
}

func isAmong(sorted []string, text string) bool {
	_, found := slices.BinarySearch(sorted, text)
	return found
}

// hasMetadata looks at the headers too, which is all that an undecodable letter has.
func (l DeadLetter) hasMetadata(wanted map[string]string) bool {
	for key, value := range wanted {
		if l.Message != nil {
			if has, set := l.Message.Metadata[key]; set && has == value {
				continue
			}
		}
		if header, set := l.Delivery.Headers[key]; !set || wire.Text(header) != value {
			return false
		}
	}
	return true
}
