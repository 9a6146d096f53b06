package millpond

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/pattern"
)

// mostGroups bounds the groups, and with them the memory that counting takes.
const mostGroups = 1000

// ReasonCount is how many dead letters share a cause and, but for ids, numbers
// and the names of tenants or users, a reason. Statuses, such as 503, tell reasons apart.
type ReasonCount struct {
	Count int    `json:"count"`
	Cause string `json:"cause"`
	// Reason has "*" for each id, number or name that differs within the group.
	Reason string `json:"reason"`
	// Example is the reason of the oldest, in full.
	Example string `json:"example"`
	// Last is when the latest of them became a dead letter.
	Last time.Time `json:"last,omitzero"`
	// Others marks the group of all that came after the first 1,000 reasons.
	// It has no cause and no reason.
	Others bool `json:"others,omitempty"`
}

// CountByReason groups what [DeadLetters.List] yields, commonest first.
func CountByReason(dead iter.Seq2[DeadLetter, error]) ([]ReasonCount, error) {
	groups, err := groupBy(dead, func(l DeadLetter) (string, pattern.Shape) { return l.Cause, pattern.ShapeOf(l.Reason) })
	counts := make([]ReasonCount, len(groups))
	for i, g := range groups {
		counts[i] = ReasonCount{Count: g.count, Cause: g.name, Reason: g.shape.String(), Example: g.example, Last: g.last, Others: g.others}
	}
	return counts, err
}

// RoutingKeyCount is how many dead letters were first published with one routing key.
type RoutingKeyCount struct {
	Count      int    `json:"count"`
	RoutingKey string `json:"routing_key"`
	// Last is when the latest of them became a dead letter.
	Last time.Time `json:"last,omitzero"`
	// Others marks the group of all that came after the first 1,000 keys. It has no key.
	Others bool `json:"others,omitempty"`
}

// CountByRoutingKey groups what [DeadLetters.List] yields, commonest first.
func CountByRoutingKey(dead iter.Seq2[DeadLetter, error]) ([]RoutingKeyCount, error) {
	groups, err := groupBy(dead, func(l DeadLetter) (string, pattern.Shape) { return l.Delivery.RoutingKey, pattern.Shape{} })
	counts := make([]RoutingKeyCount, len(groups))
	for i, g := range groups {
		counts[i] = RoutingKeyCount{Count: g.count, RoutingKey: g.name, Last: g.last, Others: g.others}
	}
	return counts, err
}

// letterGroup is the letters that share a name and, but for its variable parts, a shape.
type letterGroup struct {
	name    string
	shape   pattern.Shape
	example string
	count   int
	last    time.Time
	others  bool
}

func groupBy(dead iter.Seq2[DeadLetter, error], classify func(DeadLetter) (string, pattern.Shape)) ([]*letterGroup, error) {
	var groups []*letterGroup
	index := map[[2]string]*letterGroup{}
	others := &letterGroup{others: true}
	for letter, err := range dead {
		if err != nil {
			return nil, err
		}
		name, shape := classify(letter)
		key := [2]string{name, shape.Key()}
		if index[key] == nil && len(groups) < mostGroups {
			index[key] = &letterGroup{name: name, shape: shape, example: letter.Reason}
			groups = append(groups, index[key])
		}
		group := cmp.Or(index[key], others)
		group.shape.Merge(shape)
		group.count++
		if letter.At.After(group.last) {
			group.last = letter.At.UTC()
		}
	}
	if others.count > 0 {
		groups = append(groups, others)
	}
	slices.SortStableFunc(groups, func(a, b *letterGroup) int { return cmp.Compare(b.count, a.count) })
	return groups, nil
}
