package keyed

import (
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
	"github.com/millpond-go/millpond/internal/plan"
)

const (
	// BundleSize is how many bytes of items share a broker message. A larger item has its own.
	BundleSize = 128 << 10

	// These are the AMQP types of our messages in an inbox.
	interimType = "millpond.interim"
	bundleType  = "millpond.bundle"
	probeType   = "millpond.probe"
)

// Bundle is the items that share one message in an inbox.
type Bundle struct {
	// ID is unique, so that a dispatcher can tell what its predecessor has applied.
	ID uint64
	// Index is zero on requests. On a carrier, which holds messages that wait, it
	// is the identity of the index that knows them.
	Index uint64
	// ReplyTo is the routing key of the answer, if one is wanted.
	ReplyTo string
	// Interim marks a carrier that goes only part of the way. Its items are never
	// released, however late it is read, but sent round again.
	Interim bool
	Items   []*Item
}

// Publishing encodes the bundle. It has no priority, which would upset the inbox's order.
func (b Bundle) Publishing() amqp091.Publishing {
	size := 32 + len(b.ReplyTo) + sizeOf(b.Items)
	body := append(make([]byte, 0, size), bundleMagic...)
	body = codec.AppendFixed(body, b.ID)
	body = codec.AppendFixed(body, b.Index)
	body = codec.AppendText(body, b.ReplyTo)
	for _, item := range b.Items {
		body = item.appendTo(body)
	}
	p := amqp091.Publishing{Type: bundleType, DeliveryMode: amqp091.Persistent, Body: appendChecksum(body)}
	if b.Interim {
		p.Type = interimType
	}
	return p
}

func parseBundle(body []byte) (Bundle, error) {
	r := open(body, bundleMagic)
	b := Bundle{ID: r.Fixed(), Index: r.Fixed(), ReplyTo: r.Text()}
	if len(b.ReplyTo) > plan.MaxName {
		r.Fail("its address for answers is too long")
	}
	for r.More() {
		b.Items = append(b.Items, r.item())
	}
	return b, r.Err
}

// Probe is a message that a dispatcher ignores. Whether the broker returns it
// tells if an inbox exists, with no line in the broker's log.
func Probe() amqp091.Publishing { return amqp091.Publishing{Type: probeType} }

// Split cuts items into runs of at most size bytes, or of one item.
func Split(items []*Item, size int) (runs [][]*Item) {
	start := 0
	filled := 0
	for i, item := range items {
		if filled > 0 && filled+item.Size() > size {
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
