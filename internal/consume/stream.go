package consume

import (
	"time"

	"github.com/millpond-go/millpond/internal/wire"
)

// streamOffset is a consumer's argument, and a delivery's header.
const streamOffset = "x-stream-offset"

// position is where in a stream the next consumer starts. A stream keeps no
// place for its readers.
type position struct {
	// from is an offset, a time, or a keyword such as "first". Nil is what the Config says.
	from wire.Field
	// next follows the last offset received, or is zero.
	next int64
}

// resumeAt is where to start while nothing has been received, given what the
// Config asked for at a time. Asking the same again would skip what came between.
func resumeAt(asked wire.Field, at time.Time) wire.Field {
	switch asked {
	case nil, "next":
		return at
	case "last":
		return "first" // The stream was empty.
	}
	return asked
}

// received notes a delivery.
func (p *position) received(offset int64) { p.next = offset + 1 }

// stop notes the end of a session, with these jobs unsettled.
func (p *position) stop(unsettled map[uint64]*job, lost *loss) {
	if lost != nil && lost.queueDeleted {
		// The stream was deleted, and a new one counts from zero.
		*p = position{from: "first"}
		return
	}
	if p.next == 0 {
		return
	}
	for _, j := range unsettled {
		p.next = min(p.next, j.offset)
	}
	p.from = p.next
}
