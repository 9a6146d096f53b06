package keyed

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Op is what an item asks of the dispatcher.
type Op byte

// The operations, as they are encoded.
const (
	// Latest, First and Repeat schedule a message under a key.
	Latest Op = 'L'
	First  Op = 'F'
	Repeat Op = 'R'
	// Pass holds a sealed message that has no key until it is due.
	Pass Op = 'P'
	// Cancel frees a key.
	Cancel Op = 'C'
	// Lookup asks for one key's entry.
	Lookup Op = 'K'
	// Page asks for a topic's entries whose keys start with Key, from From on.
	Page Op = 'G'
	// PageAll is Page that goes on into later topics.
	PageAll Op = 'A'
	// Count asks for the Counts.
	Count Op = 'N'
)

// carries tells whether the item holds a message.
func (o Op) carries() bool { return o == Latest || o == First || o == Repeat || o == Pass }

// HasResult tells whether an answer has a Result for the item.
func (o Op) HasResult() bool { return !o.carries() }

// Item is one request, or one message that has waited. Times are Unix milliseconds.
type Item struct {
	Op         Op
	Topic, Key string

	// ID tells this message from others that have had its key.
	ID uint64
	// UUID is the message's own. In a recurring one it stands for each tick's.
	UUID string
	// Rule is the text of a recurring rule.
	Rule string
	// Due is the earliest time of delivery.
	Due int64
	// Sent is when a recurring message was published.
	Sent int64
	// TTL is the time to live in ms, or 0. It counts from Rounding ms after Due.
	TTL, Rounding int64
	To            plan.Destination
	// Message is what Pack made.
	Message string

	// From is the first key of a page, and Limit its most entries.
	From  string
	Limit int
}

// Millis rounds a time up to the precision of an item.
func Millis(t time.Time) int64 { return wire.CeilMilli(t).UnixMilli() }

// NewItem checks a rule, and returns the request of a message that is published
// at now with this delay. The caller adds the message itself.
func NewItem(topic string, r rule.Rule, now time.Time, delay time.Duration) (*Item, error) {
	item := &Item{Topic: topic, Key: r.Key, ID: rand.Uint64(), Due: Millis(now.Add(delay))}
	if delay <= 0 {
		item.Due = now.UnixMilli() // Rounding up would cost it a wait.
	}
	if err := rule.CheckKey(r.Key); err != nil {
		return nil, err
	}
	switch r.Text {
	case rule.Latest:
		item.Op = Latest
	case rule.First:
		item.Op = First
	case rule.Cancel:
		item.Op = Cancel
	default:
		series, err := rule.ParsePublished(r.Text)
		if err != nil {
			return nil, err
		}
		first := series.First(now, delay)
		if first.IsZero() {
			return nil, fmt.Errorf("%w: %s does not fire in the next years: check its day against its month", rule.ErrInvalid, r)
		}
		item.Op = Repeat
		item.Rule = series.String()
		item.Due = Millis(first)
		item.Sent = now.UnixMilli()
	}
	return item, nil
}

// Size is about how many bytes the item takes in a bundle.
func (i *Item) Size() int {
	const numbersAndLengths = 64
	return numbersAndLengths + len(i.Topic) + len(i.Key) + len(i.UUID) + len(i.Rule) + len(i.From) +
		len(i.To.Exchange) + len(i.To.Key) + len(i.To.KeptKey) + len(i.Message)
}

// appendTo gives times a fixed width. So a message that the broker took as a
// request is no larger when it waits, and cannot be refused then.
func (i *Item) appendTo(b []byte) []byte {
	b = append(b, byte(i.Op))
	b = codec.AppendText(b, i.Topic)
	b = codec.AppendText(b, i.Key)
	if i.Op == Page || i.Op == PageAll {
		return codec.AppendCount(codec.AppendText(b, i.From), i.Limit)
	}
	if !i.Op.carries() {
		return b
	}
	b = codec.AppendFixed(b, i.ID)
	for _, ms := range [...]int64{i.Due, i.Sent, i.TTL, i.Rounding} {
		b = codec.AppendFixed(b, uint64(ms))
	}
	for _, text := range [...]string{i.UUID, i.Rule, string(i.To.Mode), i.To.Exchange, i.To.Key, i.To.KeptKey, i.Message} {
		b = codec.AppendText(b, text)
	}
	return b
}

func (r *reader) item() *Item {
	i := &Item{Op: Op(r.Byte()), Topic: r.Text(), Key: r.Text()}
	switch i.Op {
	case Cancel, Lookup, Count:
	case Page, PageAll:
		i.From = r.Text()
		i.Limit = r.Count()
	case Latest, First, Repeat, Pass:
		i.ID = r.Fixed()
		for _, ms := range [...]*int64{&i.Due, &i.Sent, &i.TTL, &i.Rounding} {
			*ms = int64(r.Fixed())
		}
		i.UUID = r.Text()
		i.Rule = r.Text()
		i.To = plan.Destination{Mode: plan.Mode(r.Text()), Exchange: r.Text(), Key: r.Text(), KeptKey: r.Text()}
		i.Message = r.Text()
	default:
		r.Fail(fmt.Sprintf("it has the unknown operation %q", byte(i.Op)))
	}
	if max(len(i.Key), len(i.UUID), len(i.From), len(i.To.Exchange), len(i.To.Key), len(i.To.KeptKey)) > plan.MaxName {
		r.Fail("a key or name is too long")
	}
	return i
}
