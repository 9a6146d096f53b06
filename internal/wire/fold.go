package wire

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/codec"
)

// A message's headers must fit one frame. A client that is sent a larger one
// drops its whole connection, on every delivery. Another publisher may have
// filled the frame, so a copy with our headers and the broker's would not fit.

// roomForCopy leaves space for the broker's record of nine hops and a dead-lettering.
func roomForCopy(frame int) int { return frame - min(frame/2, 7<<10) }

// FillsFrame tells whether headers come so near a frame's size that the broker's
// count of returns might not fit beside them.
func FillsFrame(headers amqp091.Table, frame int) bool {
	size, _ := fieldSize(headers)
	return size > frame-min(frame/2, 3<<10)
}

// Fit folds the largest headers of a sealed copy into the start of its body, if
// they would outgrow the frame. Open takes them out again.
func Fit(p amqp091.Publishing, frame int) amqp091.Publishing {
	size, err := fieldSize(p.Headers)
	excess := size + propertiesSize(p) - roomForCopy(frame)
	if err != nil || excess <= 0 {
		return p
	}
	// A message that is folded already is unfolded first, which adds to the excess. Our own headers stay.
	whole := unfold(amqp091.Delivery{Headers: p.Headers, Body: p.Body})
	sizes := make(map[string]int, len(whole.Headers))
	for name, value := range whole.Headers {
		n, _ := fieldSize(value)
		if _, outside := p.Headers[name]; !outside {
			excess += len(name) + n
		}
		if !strings.HasPrefix(name, headerPrefix) {
			sizes[name] = len(name) + n
		}
	}
	largestFirst := slices.SortedFunc(maps.Keys(sizes), func(a, b string) int {
		return cmp.Or(cmp.Compare(sizes[b], sizes[a]), cmp.Compare(a, b))
	})
	folded := amqp091.Table{}
	p.Headers = maps.Clone(whole.Headers)
	excess += len(headerFolded) + 16
	for _, name := range largestFirst {
		if excess <= 0 {
			break
		}
		folded[name] = p.Headers[name]
		delete(p.Headers, name)
		excess -= sizes[name]
	}
	table := codec.AppendTable(nil, folded)
	p.Headers[headerFolded] = strconv.Itoa(len(table))
	p.Body = slices.Concat(table, whole.Body)
	return p
}

// unfold is the reverse of Fit. It leaves alone a message that Fit did not make.
func unfold(d amqp091.Delivery) amqp091.Delivery {
	length := readCount(d.Headers[headerFolded])
	if length == 0 || length > len(d.Body) {
		return d
	}
	r := codec.Reader{Rest: string(d.Body[:length])}
	headers := r.Table()
	if r.Err != nil || r.More() {
		return d
	}
	maps.Copy(headers, d.Headers)
	delete(headers, headerFolded)
	d.Headers = headers
	d.Body = d.Body[length:]
	return d
}

func propertiesSize(p amqp091.Publishing) int {
	return fixedFields + len(p.ContentType) + len(p.ContentEncoding) + len(p.CorrelationId) + len(p.ReplyTo) +
		len(p.Expiration) + len(p.MessageId) + len(p.Type) + len(p.UserId) + len(p.AppId)
}
