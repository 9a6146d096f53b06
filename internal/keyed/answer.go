package keyed

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/schedule"
)

const (
	oldAnswerMagic = "mp2a"
	answerMagic    = "mp3a"
)

// Answer has a result for each call of a bundle, in their order.
type Answer struct {
	// To is the bundle's ReplyTo, and is not encoded.
	To     string
	Bundle uint64
	// Old is set on an answer in format 2, whose results have less to say.
	Old     bool
	Results []Result
}

// Result answers one call.
type Result struct {
	// Found says that a key was pending, or that a page is not the last.
	Found   bool
	Entries []Entry
	Counts  Counts
	// Refusal is why the call was not carried out, or 0.
	Refusal Refusal
	// Cancelled counts the keys of a CancelAll.
	Cancelled int
	// Payload is the message of a Peek, as Pack encodes it, or of a Fetch, as Message.Encode does.
	Payload string
}

// Refusal is a reason for not carrying out a call.
type Refusal byte

const (
	// NotKept is a call that needs a payload of which the dispatcher has no copy.
	NotKept Refusal = iota + 1
	// Unsupported is a call that the dispatcher does not know.
	Unsupported
	// NoTurn is a Claim of a message that has no place in its line, and must join it again.
	NoTurn
	// KeyIsOut is a Lend of a message that takes turns with one that the user's queue has, or may have.
	KeyIsOut
)

// Entry is what is pending under a key, with the ID of its message.
type Entry struct {
	schedule.Entry
	// ID stays the same while a schedule ticks. It changes when the message is
	// replaced, published again or moved. A dispatcher of format 2 gives 0.
	ID uint64
}

func (a Answer) magic() string {
	if a.Old {
		return oldAnswerMagic
	}
	return answerMagic
}

// Encode returns the body of the answer's message.
func (a Answer) Encode() []byte {
	b := codec.AppendFixed([]byte(a.magic()), a.Bundle)
	var added []byte
	for i := range a.Results {
		b = a.Results[i].appendOldPart(b)
		if !a.Old {
			added = a.Results[i].appendNewPart(added[:0])
			b = append(codec.AppendCount(b, len(added)), added...)
		}
	}
	return codec.AppendChecksum(b)
}

// ParseAnswer is the reverse of Encode.
func ParseAnswer(body []byte) (Answer, error) {
	a := Answer{Old: bytes.HasPrefix(body, []byte(oldAnswerMagic))}
	r := codec.Open(body, a.magic())
	a.Bundle = r.Fixed()
	for r.More() {
		result := readOldPart(r)
		if !a.Old {
			// A later release may add to the end of this part.
			if err := result.readNewPart(&codec.Reader{Rest: r.Text()}); err != nil {
				return a, err
			}
		}
		a.Results = append(a.Results, result)
	}
	return a, r.Err
}

// appendOldPart adds what format 2 has of a result.
func (result *Result) appendOldPart(b []byte) []byte {
	var found byte
	if result.Found {
		found = 1
	}
	b = append(b, found)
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
	return b
}

func readOldPart(r *codec.Reader) Result {
	result := Result{Found: r.Byte() != 0, Counts: Counts{Keys: r.Count(), Schedules: r.Count(), Overdue: r.Count(), Dispatcher: r.Text()}}
	for n := r.Count(); n > 0 && r.Err == nil; n-- {
		result.Entries = append(result.Entries, Entry{Entry: schedule.Entry{
			Topic: r.Text(), Key: r.Text(), UUID: r.Text(), Repeats: r.Text(), Due: time.UnixMilli(int64(r.Fixed())),
		}})
	}
	return result
}

// appendNewPart adds the rest.
func (result *Result) appendNewPart(b []byte) []byte {
	b = codec.AppendCount(append(b, byte(result.Refusal)), result.Cancelled)
	b = codec.AppendText(b, result.Payload)
	var summary []byte
	if result.Counts.Summary != nil {
		summary, _ = json.Marshal(result.Counts.Summary) // It holds only numbers, texts and times.
	}
	b = codec.AppendText(b, string(summary))
	for _, e := range result.Entries {
		b = codec.AppendCount(append(codec.AppendFixed(b, e.ID), byte(e.State)), e.Behind)
	}
	return b
}

func (result *Result) readNewPart(r *codec.Reader) error {
	result.Refusal = Refusal(r.Byte())
	result.Cancelled = r.Count()
	result.Payload = r.Text()
	if summary := r.Text(); summary != "" && json.Unmarshal([]byte(summary), &result.Counts.Summary) != nil {
		r.Fail("its summary is not JSON")
	}
	for i := range result.Entries {
		result.Entries[i].ID = r.Fixed()
		result.Entries[i].State = schedule.State(r.Byte())
		result.Entries[i].Behind = r.Count()
	}
	return r.Err
}
