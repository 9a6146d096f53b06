package dashboard

import (
	"cmp"
	"context"
	"encoding/base64"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wording"
)

// The groups after firstGroups are folded away, and those after shownGroups left to a filter.
const (
	firstGroups = 5
	shownGroups = 50
)

// counts is the letters that match a filter, grouped in each way.
type counts struct {
	reasons     []millpond.ReasonCount
	routingKeys []millpond.RoutingKeyCount
}

// countLetters feeds both counts from one pass, since decoding the letters is most of the work.
// Each count ranges over a sequence, so the one pass runs inside both.
func countLetters(ctx context.Context, snapshot *millpond.DeadLetterSnapshot, filter millpond.DeadLetterFilter) (c counts, err error) {
	c.reasons, err = millpond.CountByReason(func(toReasons func(millpond.DeadLetter, error) bool) {
		c.routingKeys, _ = millpond.CountByRoutingKey(func(toKeys func(millpond.DeadLetter, error) bool) {
			for letter, err := range snapshot.List(ctx, filter) {
				if !toReasons(letter, err) || !toKeys(letter, err) {
					return
				}
			}
		})
	})
	return c, err
}

func (c counts) total() (n int) {
	for _, group := range c.reasons {
		n += group.Count
	}
	return n
}

// groupCard lists the groups of one kind, commonest first.
type groupCard struct {
	// Kind is "reason" or "key".
	Kind        string
	First, More []groupRow
	Hidden      int
}

// groupRow is one group: Count letters, out Of all that match.
type groupRow struct {
	Count, Of int
	Text      string
	// IsName marks a text that has no spaces at which to break.
	IsName bool
	// Address is empty for a group that no filter selects.
	Address string
	Cause   string
	Last    time.Time
}

func newGroupCard(kind string, rows []groupRow) groupCard {
	shown := rows[:min(len(rows), shownGroups)]
	first := shown[:min(len(shown), firstGroups)]
	return groupCard{Kind: kind, First: first, More: shown[len(first):], Hidden: len(rows) - len(shown)}
}

// cards links each group to the part of a list that it stands for.
func (c counts) cards(list listing) (reasons, routingKeys groupCard) {
	total := c.total()
	var byReason, byKey []groupRow
	for _, group := range c.reasons {
		text := cmp.Or(wording.Brief(group.Reason, reasonWidth), "No reason was given")
		row := groupRow{Count: group.Count, Of: total, Text: text, Cause: group.Cause, Last: group.Last}
		if group.Others {
			row.Text = "Other reasons"
		} else if group.Example+group.Cause != "" {
			example := base64.RawURLEncoding.EncodeToString([]byte(group.Example))
			row.Address = list.With("cause", group.Cause).With(groupParam, example).On("")
		}
		byReason = append(byReason, row)
	}
	for _, group := range c.routingKeys {
		row := groupRow{Count: group.Count, Of: total, Text: cmp.Or(group.RoutingKey, "No routing key"), IsName: true}
		if group.Others {
			row.Text = "Other keys"
		} else if group.RoutingKey != "" {
			row.Address = list.With("routing-key", group.RoutingKey).On("")
		}
		byKey = append(byKey, row)
	}
	return newGroupCard("reason", byReason), newGroupCard("key", byKey)
}
