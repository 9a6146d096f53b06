package dashboard

import (
	"context"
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
func (c counts) cards(list listing, address string) (reasons, routingKeys groupCard) {
	total := c.total()
	var rows []groupRow
	for _, group := range c.reasons {
		row := groupRow{Count: group.Count, Of: total, Text: wording.Brief(group.Reason, reasonWidth), Cause: group.Cause, Last: group.Last}
		if group.Example+group.Cause != "" {
			row.Address = list.With(list.Criteria.inGroup(group)).On(address)
		}
		rows = append(rows, row.named(group.Others, "Other reasons", "No reason was given"))
	}
	reasons = newGroupCard("reason", rows)

	rows = nil
	for _, group := range c.routingKeys {
		row := groupRow{Count: group.Count, Of: total, Text: group.RoutingKey, IsName: true}
		if group.RoutingKey != "" {
			row.Address = list.With(list.Criteria.with("routing-key", group.RoutingKey)).On(address)
		}
		rows = append(rows, row.named(group.Others, "Other keys", "No routing key"))
	}
	return reasons, newGroupCard("key", rows)
}

// named gives a text to a row that has none.
func (row groupRow) named(isOthers bool, others, none string) groupRow {
	switch {
	case isOthers:
		row.Text = others
	case row.Text == "":
		row.Text = none
	}
	return row
}
