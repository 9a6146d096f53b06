package keyed

import (
	"time"

	"github.com/millpond-go/millpond/internal/codec"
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
	b := codec.AppendFixed([]byte(answerMagic), a.Bundle)
	for _, result := range a.Results {
		b = append(b, flag(result.Found))
		for _, n := range [...]int{result.Counts.Keys, result.Counts.Schedules, result.Counts.Overdue} {
			b = codec.AppendCount(b, n)
		}
		b = codec.AppendText(b, result.Counts.Dispatcher)
		b = codec.AppendCount(b, len(result.Entries))
		for _, e := range result.Entries {
			for _, text := range [...]string{e.Topic, e.Key, e.UUID, e.Repeats} {
				b = codec.AppendText(b, text)
			}
			b = codec.AppendFixed(b, uint64(e.Due.UnixMilli()))
		}
	}
	return appendChecksum(b)
}

// ParseAnswer is the reverse of Encode.
func ParseAnswer(body []byte) (Answer, error) {
	r := open(body, answerMagic)
	a := Answer{Bundle: r.Fixed()}
	for r.More() {
		result := Result{Found: r.Byte() != 0, Counts: Counts{Keys: r.Count(), Schedules: r.Count(), Overdue: r.Count(), Dispatcher: r.Text()}}
		for n := r.Count(); n > 0 && r.Err == nil; n-- {
			result.Entries = append(result.Entries, schedule.Entry{
				Topic: r.Text(), Key: r.Text(), UUID: r.Text(), Repeats: r.Text(), Due: time.UnixMilli(int64(r.Fixed())),
			})
		}
		a.Results = append(a.Results, result)
	}
	return a, r.Err
}

func flag(set bool) byte {
	if set {
		return 1
	}
	return 0
}
