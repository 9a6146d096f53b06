package ladder

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// From RabbitMQ 4.4 a quorum queue holds a message until the time in a header. A
// lane with a TTL of zero then passes it on, so any delay takes one hop and needs
// no rounding. Every quorum queue obeys that header, so a message on the rungs has none.

// Round returns how long a message that asks for wait will really wait, as far
// as that is known without asking the broker.
func (l *Ladder) Round(wait time.Duration) (time.Duration, error) {
	if link := l.conn.Current(); link != nil && l.MayDeclare() && l.FitsNative(wait) {
		if native, known := declare.LastNative(link, l.Prefix); known && native.Err == nil {
			return plan.WholeMilliseconds(wait), nil
		}
	}
	return l.Planner.Round(wait)
}

// NativeClock returns the time from which native delays count that start now, or
// zero if the broker cannot be trusted with them. A client that may not declare
// cannot find out.
func (l *Ladder) NativeClock(ctx context.Context, link *transport.Link) time.Time {
	if !l.MayDeclare() {
		return time.Time{}
	}
	now := time.Now()
	native := declare.NativeDelay(ctx, link, l.Prefix)
	if native.Err != nil {
		return time.Time{}
	}
	// A queue that must drop its head, and has only delayed messages, loops for ever.
	if dropsHead, err := l.dropsHead(ctx, link); dropsHead || err != nil {
		return time.Time{}
	}
	return now.Add(native.Margin)
}

// SetDeliveryTime has the next quorum queue hold a message until its wait, counted from a NativeClock, is over.
func SetDeliveryTime(m *backend.Message, clock time.Time) {
	if m.Headers == nil {
		m.Headers = amqp091.Table{}
	}
	m.Headers[wire.HeaderDeliveryTime] = wire.CeilMilli(clock.Add(m.Wait)).UnixMilli()
}
