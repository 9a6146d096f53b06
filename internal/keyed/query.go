package keyed

import (
	"context"
	"iter"
	"time"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/schedule"
)

// The first page is small, so that it comes quickly, and later ones grow.
const (
	firstPage   = 128
	largestPage = 4096
	pageBytes   = 512 << 10
)

func (e entry) public(topic string) schedule.Entry {
	public := schedule.Entry{Topic: topic, Key: e.key, UUID: e.uuid, Due: time.UnixMilli(e.current.due), Repeats: e.rule}
	if e.rule != "" {
		public.UUID = TickUUID(topic, e.key, e.current.due)
	}
	return public
}

func (s *step) query(item *Item) Result {
	switch item.Op {
	case Lookup:
		e, found := s.state.table.get(item.Topic, item.Key)
		if !found {
			return Result{}
		}
		return Result{Found: true, Entries: []schedule.Entry{e.public(item.Topic)}}
	case Count:
		return Result{Counts: s.counts()}
	default:
		return s.page(item)
	}
}

// page ends with the entry at which the next page starts, if there is one.
func (s *step) page(item *Item) (page Result) {
	size := 0
	for topic, r := range s.state.table.from(position{topic: item.Topic, key: item.From}, item.Key) {
		if topic != item.Topic && item.Op == Page {
			break
		}
		page.Found = len(page.Entries) >= max(item.Limit, 1) || size > pageBytes
		page.Entries = append(page.Entries, r.entry().public(topic))
		size += len(topic) + len(r)
		if page.Found {
			break
		}
	}
	return page
}

func (s *step) counts() Counts {
	overdue := s.state.table.dueBefore(s.now.Add(-OverdueAfter).UnixMilli())
	return Counts{Keys: s.state.table.keys, Schedules: s.state.table.schedules, Overdue: overdue, Dispatcher: s.config.Name}
}

// Asker puts an item into an inbox, and returns the dispatcher's result for it.
// Its methods are the calls that are made of that.
type Asker func(ctx context.Context, item Item) (Result, error)

// Cancel frees a key, and tells whether something was pending under it.
func (ask Asker) Cancel(ctx context.Context, topic, key string) (bool, error) {
	if err := rule.CheckKey(key); err != nil {
		return false, err
	}
	result, err := ask(ctx, Item{Op: Cancel, Topic: rule.Topic(ctx, topic), Key: key})
	return result.Found, err
}

// Lookup returns a key's entry, or schedule.ErrNotFound.
func (ask Asker) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	if err := rule.CheckKey(key); err != nil {
		return schedule.Entry{}, err
	}
	result, err := ask(ctx, Item{Op: Lookup, Topic: rule.Topic(ctx, topic), Key: key})
	if err != nil {
		return schedule.Entry{}, err
	}
	if len(result.Entries) == 0 {
		return schedule.Entry{}, schedule.ErrNotFound
	}
	return result.Entries[0], nil
}

// Pending yields a topic's entries whose keys have the prefix, in order of key.
func (ask Asker) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return ask.pages(ctx, Item{Op: Page, Topic: rule.Topic(ctx, topic), Key: keyPrefix, Limit: firstPage})
}

// All is Pending for every topic of the inbox, in order of topic.
func (ask Asker) All(ctx context.Context, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return ask.pages(ctx, Item{Op: PageAll, Key: keyPrefix, Limit: firstPage})
}

// Counts sums the index up. It takes the dispatcher a pass through every key, about
// once a minute while none is overdue.
func (ask Asker) Counts(ctx context.Context) (Counts, error) {
	result, err := ask(ctx, Item{Op: Count})
	return result.Counts, err
}

func (ask Asker) pages(ctx context.Context, first Item) iter.Seq2[schedule.Entry, error] {
	return func(yield func(schedule.Entry, error) bool) {
		if len(first.Key) > rule.MaxKey {
			return // No key is that long.
		}
		for item, more := first, true; more; {
			page, err := ask(ctx, item)
			if err != nil {
				yield(schedule.Entry{}, err)
				return
			}
			entries := page.Entries
			more = page.Found && len(entries) > 0
			if more {
				next := entries[len(entries)-1]
				entries = entries[:len(entries)-1]
				item.Topic = next.Topic
				item.From = next.Key
				item.Limit = min(4*item.Limit, largestPage)
			}
			for _, e := range entries {
				if !yield(e, nil) {
					return
				}
			}
		}
	}
}
