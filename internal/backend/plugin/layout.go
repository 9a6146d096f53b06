package plugin

import (
	"fmt"
	"math"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

const (
	// ExchangeType is the plugin's type of exchange.
	ExchangeType = "x-delayed-message"
	// Limit is the longest wait. Above 2^32-1 ms the plugin delivers at once.
	Limit = (math.MaxUint32 - 1) * time.Millisecond
)

// XDelay is the plugin's header for a wait. The plugin cuts the time of day to
// whole milliseconds, hence one more.
func XDelay(wait time.Duration) int64 { return plan.WholeMilliseconds(wait).Milliseconds() + 1 }

// Exchange is where messages wait. It has no alternate exchange, which would get
// every message at once.
func Exchange(prefix plan.Prefix) plan.Object {
	return plan.Object{
		Kind: plan.Exchange, Name: prefix.Root() + "delayed", Type: ExchangeType,
		Arguments: amqp091.Table{"x-delayed-type": "fanout"},
	}
}

// ExchangeObjects is the exchange, and its binding to where routes start.
func ExchangeObjects(prefix plan.Prefix) []plan.Object {
	exchange := Exchange(prefix)
	return []plan.Object{exchange, {Kind: plan.Binding, Source: exchange.Name, Name: prefix.Level(plan.Start), ToExchange: true}}
}

// Layout is the plugin's exchange in front of the ladder's lanes.
type Layout struct {
	lanes *plan.Planner
}

// NewLayout returns the layout that ends in a planner's lanes.
func NewLayout(lanes *plan.Planner) Layout { return Layout{lanes: lanes} }

// Holds tells whether a wait is spent in the plugin. A fixed delay has a lane to wait in.
func (l Layout) Holds(wait time.Duration) bool {
	_, fixed := l.lanes.Fixed(wait)
	return wait > 0 && !fixed
}

// Round returns how long a message that asks for wait will really wait.
func (l Layout) Round(wait time.Duration) (time.Duration, error) {
	if wait > Limit {
		return 0, fmt.Errorf("%w: %s is above the limit of 49.7 days of the delayed-message plugin; without WithPlugin it is 10 years",
			plan.ErrDelayTooLong, wait)
	}
	if l.Holds(wait) {
		return plan.WholeMilliseconds(wait), nil
	}
	return l.lanes.Round(wait)
}

// FitsNative implements plan.Layout.
func (Layout) FitsNative(time.Duration) bool { return false }

// Objects implements plan.Layout.
func (l Layout) Objects(destinations []plan.Destination, urgent bool) []plan.Object {
	return append(l.lanes.LaneObjects(destinations, urgent), ExchangeObjects(l.lanes.Prefix)...)
}

// Stops implements plan.Layout.
func (l Layout) Stops(wait time.Duration, urgent bool) ([]plan.Stop, error) {
	total, err := l.Round(wait)
	if err != nil {
		return nil, err
	}
	if !l.Holds(wait) {
		return l.lanes.Stops(wait, urgent)
	}
	lane, err := l.lanes.Stops(0, urgent)
	return append([]plan.Stop{{Kind: "plugin", Name: Exchange(l.lanes.Prefix).Name, Wait: total}}, lane...), err
}
