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
	type key struct {
		cause, shape string
		others       bool
	}
	var (
		groups = []ReasonCount{}
		shapes []pattern.Shape
		index  = map[key]int{}
	)
	for letter, err := range dead {
		if err != nil {
			return nil, err
		}
		shape := pattern.ShapeOf(letter.Reason)
		k := key{cause: letter.Cause, shape: shape.Key()}
		first := ReasonCount{Cause: letter.Cause, Example: letter.Reason}
		if _, known := index[k]; !known && len(groups) >= mostGroups {
			k = key{others: true}
			first = ReasonCount{Others: true}
			shape = pattern.Shape{}
		}
		if _, known := index[k]; !known {
			index[k] = len(groups)
			groups = append(groups, first)
			shapes = append(shapes, shape)
		}
		shapes[index[k]].Merge(shape)
		group := &groups[index[k]]
		group.Count++
		if letter.At.After(group.Last) {
			group.Last = letter.At.UTC()
		}
	}
	for i := range groups {
		groups[i].Reason = shapes[i].String()
	}
	slices.SortStableFunc(groups, func(a, b ReasonCount) int { return cmp.Compare(b.Count, a.Count) })
	return groups, nil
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
	groups := []RoutingKeyCount{}
	index := map[string]int{}
	for letter, err := range dead {
		if err != nil {
			return nil, err
		}
		key := letter.Delivery.RoutingKey
		i, known := index[key]
		switch {
		case known:
		case len(groups) < mostGroups:
			i = len(groups)
			index[key] = i
			groups = append(groups, RoutingKeyCount{RoutingKey: key})
		default:
			i = mostGroups
			if len(groups) == mostGroups {
				groups = append(groups, RoutingKeyCount{Others: true})
			}
		}
		groups[i].Count++
		if letter.At.After(groups[i].Last) {
			groups[i].Last = letter.At.UTC()
		}
	}
	slices.SortStableFunc(groups, func(a, b RoutingKeyCount) int { return cmp.Compare(b.Count, a.Count) })
	return groups, nil
}
