package keyed

import (
	"time"

	"github.com/millpond-go/millpond/schedule"
)

// Answer has a result for each item of a bundle that asked for one, in their order.
type Answer struct {
	// To is the bundle's ReplyTo, and is not encoded.
	To      string
	Bundle  uint64
	Results []Result
}

// Result answers one item.
type Result struct {
	// Found says that a key was pending, or that a page is not the last.
	Found   bool
	Entries []schedule.Entry
	Counts  Counts
}

// Counts sums an index up.
type Counts struct {
	// Keys counts every pending key, and Schedules those that repeat.
	Keys, Schedules int
	// Overdue counts the keys that were due more than OverdueAfter ago.
	Overdue int
	// Dispatcher names the process that answered.
	Dispatcher string
}

// OverdueAfter is well above any rounding by default, and any election.
const OverdueAfter = time.Minute

// Encode returns the body of the answer's message.
func (a Answer) Encode() []byte {
	b := appendFixed([]byte(answerMagic), a.Bundle)
	for _, result := range a.Results {
		b = append(b, flag(result.Found))
		for _, n := range [...]int{result.Counts.Keys, result.Counts.Schedules, result.Counts.Overdue} {
			b = appendCount(b, n)
		}
		b = appendText(b, result.Counts.Dispatcher)
		b = appendCount(b, len(result.Entries))
		for _, e := range result.Entries {
			for _, text := range [...]string{e.Topic, e.Key, e.UUID, e.Repeats} {
				b = appendText(b, text)
			}
			b = appendFixed(b, uint64(e.Due.UnixMilli()))
		}
	}
	return appendChecksum(b)
}

// ParseAnswer is the reverse of Encode.
func ParseAnswer(body []byte) (Answer, error) {
	r := open(body, answerMagic)
	a := Answer{Bundle: r.fixed()}
	for r.more() {
		result := Result{Found: r.byte() != 0, Counts: Counts{Keys: r.count(), Schedules: r.count(), Overdue: r.count(), Dispatcher: r.text()}}
		for n := r.count(); n > 0 && r.err == nil; n-- {
			result.Entries = append(result.Entries, schedule.Entry{
				Topic: r.text(), Key: r.text(), UUID: r.text(), Repeats: r.text(), Due: time.UnixMilli(int64(r.fixed())),
			})
		}
		a.Results = append(a.Results, result)
	}
	return a, r.err
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}
