package keyed

import (
	"fmt"
	"iter"
	"strconv"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// BundleSize is how many bytes of items share a broker message. A larger item has its own.
	BundleSize = 128 << 10

	bundleMagic = "mp2b"

	// These are the AMQP types of our messages in an inbox.
	bundleType  = "millpond.bundle"
	interimType = "millpond.interim"
	probeType   = "millpond.probe"

	// headerFormat is the newest format in which the caller can read its answer.
	headerFormat = "x-millpond-format"
	// headerMade is when the oldest request in the message was made.
	headerMade   = "x-millpond-made"
	headerOrigin = "x-millpond-origin"
)

// Bundle is the items that share one message in an inbox.
type Bundle struct {
	// ID is unique, so that a dispatcher can tell what its predecessor has applied.
	ID uint64
	// Index is zero on requests. On a carrier it is the ID of the index that knows its messages.
	Index uint64
	// ReplyTo is the routing key of the answer, if one is wanted.
	ReplyTo string
	// Interim marks a carrier that goes only part of the way. Its messages are
	// never released, however late it is read, but sent on.
	Interim bool
	// Origin is zero on requests, and on a carrier of format 2 or one that was mended.
	Origin Origin
	Items  []Item
}

// Origin says which dispatcher sent a carrier, and at what point.
type Origin struct {
	// Term and Chunk name the chunk of the index that was to follow the carrier.
	Term, Chunk uint64
	// Cause is the ID of the last bundle that this chunk was to account for, or 0.
	Cause uint64
	// SentAt is by the dispatcher's own clock. It is set only on a carrier that
	// passes a lane without waiting, whose stamp then tells the broker's clock.
	SentAt int64
}

const originLayout = "%x %x %x %x"

// Publishing encodes the bundle, with r as its record for the ladder. It has no
// priority, which would upset the inbox's order.
func (b Bundle) Publishing(r wire.Record) amqp091.Publishing {
	size := 32 + len(b.ReplyTo)
	var made int64
	for _, item := range b.Items {
		switch item := item.(type) {
		case *Message:
			size += item.Size()
		case *Call:
			size += len(item.Topic) + len(item.Key) + 4
			if item.Op == Cancel {
				made = earlier(made, item.Time)
			}
		}
	}
	body := b.appendHead(make([]byte, 0, size))
	for _, item := range b.Items {
		body = item.appendTo(body)
	}
	p := wire.Seal(amqp091.Publishing{Type: bundleType, DeliveryMode: amqp091.Persistent, Body: codec.AppendChecksum(body)}, r)
	if b.Interim {
		p.Type = interimType
	}
	setHeader := func(name, value string) {
		if p.Headers == nil {
			p.Headers = amqp091.Table{}
		}
		p.Headers[name] = value
	}
	if b.ReplyTo != "" {
		setHeader(headerFormat, "3")
	}
	if made != 0 {
		setHeader(headerMade, strconv.FormatInt(made, 10))
	}
	if o := b.Origin; o != (Origin{}) {
		setHeader(headerOrigin, fmt.Sprintf(originLayout, o.Term, o.Chunk, o.Cause, o.SentAt))
	}
	return p
}

func (b Bundle) appendHead(body []byte) []byte {
	body = append(body, bundleMagic...)
	body = codec.AppendFixed(codec.AppendFixed(body, b.ID), b.Index)
	return codec.AppendText(body, b.ReplyTo)
}

// earlier returns the earlier of two times, of which 0 is unknown.
func earlier(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// JoinEncoded yields the bodies of bundles, of about size bytes, that hold messages which are encoded already.
func JoinEncoded(messages []string, size int) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := messages; len(rest) > 0; {
			n := 1
			filled := len(rest[0])
			for ; n < len(rest) && filled+len(rest[n]) <= size; n++ {
				filled += len(rest[n])
			}
			body := Bundle{}.appendHead(make([]byte, 0, itemOverhead+filled))
			for _, m := range rest[:n] {
				body = append(body, m...)
			}
			if !yield(codec.AppendChecksum(body)) {
				return
			}
			rest = rest[n:]
		}
	}
}

// ParseBundle reads the body of a bundle. Its items share one copy of it.
func ParseBundle(body []byte) (Bundle, error) {
	r := codec.Open(body, bundleMagic)
	b := Bundle{ID: r.Fixed(), Index: r.Fixed(), ReplyTo: readName(r)}
	for r.More() {
		b.Items = append(b.Items, readItem(r))
	}
	return b, r.Err
}

// parseOrigin returns zero for a header that is absent or makes no sense.
func parseOrigin(header wire.Field) Origin {
	var o Origin
	if header == nil {
		return o
	}
	if _, err := fmt.Sscanf(wire.Text(header), originLayout, &o.Term, &o.Chunk, &o.Cause, &o.SentAt); err != nil {
		return Origin{}
	}
	return o
}

// Probe is a message that a dispatcher ignores. Whether the broker returns it
// tells if an inbox exists, with no line in the broker's log.
func Probe() amqp091.Publishing { return amqp091.Publishing{Type: probeType} }

// Split cuts items into runs that can each be a bundle: of at most size bytes or
// of one item, and with no new item beside an old one.
func Split[T interface {
	Size() int
	IsNew() bool
}](items []T, size int) (runs [][]T) {
	start := 0
	filled := 0
	for i, item := range items {
		if filled > 0 && (filled+item.Size() > size || item.IsNew() != items[start].IsNew()) {
			runs = append(runs, items[start:i:i])
			start = i
			filled = 0
		}
		filled += item.Size()
	}
	if filled > 0 {
		runs = append(runs, items[start:])
	}
	return runs
}
