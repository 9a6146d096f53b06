package admin

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"strings"

	"github.com/tidwall/btree"
	"golang.org/x/text/unicode/norm"

	"github.com/millpond-go/millpond/schedule"
)

// Scheduled yields what is pending under the keys that start with keyPrefix.
// Those of one exchange come in order of topic and key. An error ends it. If part
// of the scope could not be seen, an [UnseenError] follows the keys of the rest.
func (c *Client) Scheduled(ctx context.Context, scope Scope, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		err := c.inScope(ctx, scope, func(o *openScope) error {
			for key, err := range o.listKeys(ctx, keyPrefix, o.inboxes...) {
				if err != nil || !yield(key.Entry, nil) {
					return err
				}
			}
			return o.unseen()
		})
		if err != nil {
			yield(schedule.Entry{}, fmt.Errorf("list keys: %w", err))
		}
	}
}

// SearchParams selects pending keys. The zero value selects all.
type SearchParams struct {
	Scope
	// KeyPrefix is the exact start of a key, and Text any part of it, in any case.
	KeyPrefix, Text string
	// Recurring leaves out the messages that are delivered once.
	Recurring bool
	// Offset skips that many of the soonest, and a Limit above 0 is the most to return.
	Offset, Limit int
}

// Found is the result of [Client.Search].
type Found struct {
	// Keys has the soonest first.
	Keys []Pending
	// Total counts the keys that match, whatever the offset and the limit, and Read those that were searched.
	Total, Read int
	// Unseen says where it could not look, and why. Total is then a lower bound.
	Unseen []string
}

// Search finds pending keys, and sorts them by due time. It reads every key that
// has the scope and the prefix, and keeps Offset plus Limit of them in memory.
func (c *Client) Search(ctx context.Context, params SearchParams) (Found, error) {
	if params.Offset < 0 || params.Limit < 0 {
		return Found{}, fmt.Errorf("search keys: the offset %d or the limit %d is negative", params.Offset, params.Limit)
	}
	var found Found
	// soonest has the matches that are due first, up to the last that is asked for.
	soonest := btree.NewBTreeG(isDueBefore)
	text := foldCase(params.Text)
	err := c.inScope(ctx, params.Scope, func(o *openScope) error {
		found.Unseen = o.missed.Unseen
		for key, err := range o.listKeys(ctx, params.KeyPrefix, o.inboxes...) {
			if err != nil {
				return err
			}
			found.Read++
			if params.Recurring && key.Repeats == "" || text != "" && !strings.Contains(foldCase(key.Key), text) {
				continue
			}
			found.Total++
			if params.Limit > 0 && soonest.Len() == params.Offset+params.Limit {
				if last, _ := soonest.Max(); isDueBefore(last, key) {
					continue
				}
				soonest.PopMax()
			}
			soonest.Set(key)
		}
		return nil
	})
	if err != nil {
		return Found{}, fmt.Errorf("search keys: %w", err)
	}
	found.Keys = soonest.Items()[min(params.Offset, soonest.Len()):]
	return found, nil
}

// foldCase makes texts equal that differ only in case, or in how their accents are encoded.
func foldCase(text string) string { return strings.ToUpper(norm.NFC.String(text)) }

// isDueBefore breaks every tie, so that pages neither repeat nor skip a key.
func isDueBefore(a, b Pending) bool {
	if !a.Due.Equal(b.Due) {
		return a.Due.Before(b.Due)
	}
	return cmp.Or(strings.Compare(a.Topic, b.Topic), strings.Compare(a.Key, b.Key), strings.Compare(a.Inbox, b.Inbox)) < 0
}
