// Package wire reads and writes the headers that millpond adds to a message.
// It does no I/O. [Seal] puts a [Record] on a message that is to be published, and
// [Open] takes it off a delivery. docs/format.md lists the headers.
//
// # Invariants
//
//   - Every value is written as text, which any Watermill subscriber can decode.
//   - Reading never fails: a header that makes no sense counts as absent.
//   - A sealed message has none of the broker's records of its earlier trips.
//   - An opened delivery shows no trace of the ladder, and keeps the user's own headers.
package wire

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// Our headers.
const (
	headerPrefix = "x-millpond-"

	headerDue        = headerPrefix + "due"
	headerExpires    = headerPrefix + "expires"
	headerExchange   = headerPrefix + "exchange"
	headerKey        = headerPrefix + "key"
	headerMode       = headerPrefix + "mode"
	headerQueue      = headerPrefix + "queue"
	headerFailures   = headerPrefix + "failures"
	headerFailedAt   = headerPrefix + "failed-at"
	headerParked     = headerPrefix + "parked"
	headerExpiration = headerPrefix + "expiration"
	headerUserID     = headerPrefix + "user-id"

	headerDeadAt       = headerPrefix + "dead-at"
	headerDeadCause    = headerPrefix + "dead-cause"
	headerDeadAttempts = headerPrefix + "dead-attempts"

	// These are of format version 2.
	headerReturns   = headerPrefix + "returns"
	headerSuspicion = headerPrefix + "suspicion"
	headerFolded    = headerPrefix + "folded"

	// HeaderDelay is the delayed-message plugin's header, in ms.
	HeaderDelay = "x-delay"
	// HeaderDeliveryTime is the Unix time in ms until which a quorum queue of RabbitMQ 4.4 holds a message.
	HeaderDeliveryTime = "x-opt-delivery-time"
)

// Record is millpond's bookkeeping on a message. A zero field is not written.
type Record struct {
	// Due is the earliest time of delivery.
	Due time.Time
	// Expires is when the message becomes a dead letter if still unhandled.
	Expires time.Time

	// Mode is empty on a message that does not wait. Otherwise Exchange and
	// Key are what the message was first published with.
	Mode          plan.Mode
	Exchange, Key string
	// Queue is the one queue that a retry returns to.
	Queue string

	// Failures counts failed attempts, the first of them at FailedAt.
	Failures int
	FailedAt time.Time
	// Parked counts how often the message was mended.
	Parked int

	// Moved marks a copy that stands for a redelivery. Returns is how many of the
	// broker's returns stood against the original.
	Moved     bool
	Returns   int
	Suspicion Suspicion

	Entry Entry
	// Turn is read, and never written: only a dispatcher gives one.
	Turn Turn
}

// Suspicion is how far a message is thought to be what stops its consumer.
type Suspicion uint8

// The degrees of suspicion, as they are written in headers.
const (
	Unsuspected Suspicion = iota
	// OnProbation is handled among others. If it comes back, it is isolated.
	OnProbation
	// Isolated is handled alone.
	Isolated
)

// Destination is where the message goes when it is due.
func (r Record) Destination() plan.Destination {
	to := plan.Destination{Mode: r.Mode, Exchange: r.Exchange, Key: r.Key}
	if to.IsQueue() {
		to.Exchange = ""
		to.Key = r.Queue
	}
	if to.Mode == plan.ToQueueWithKey {
		to.KeptKey = r.Key
	}
	return to
}

// Read parses our headers. One that makes no sense counts as absent.
func Read(headers amqp091.Table) Record {
	r := Record{
		Due:      readTime(headers[headerDue]),
		Expires:  readTime(headers[headerExpires]),
		Exchange: Text(headers[headerExchange]),
		Key:      Text(headers[headerKey]),
		Queue:    Text(headers[headerQueue]),
		Failures: readCount(headers[headerFailures]),
		FailedAt: readTime(headers[headerFailedAt]),
		Parked:   readCount(headers[headerParked]),

		Moved:     headers[headerReturns] != nil,
		Returns:   readCount(headers[headerReturns]),
		Suspicion: Suspicion(min(readCount(headers[headerSuspicion]), int(Isolated))),

		Entry: ReadEntry(headers[headerEntry]),
		Turn:  readTurn(headers[headerTurn]),
	}
	if _, addressed := headers[headerKey]; !addressed || max(len(r.Exchange), len(r.Key), len(r.Queue)) > plan.MaxName {
		r.Exchange = ""
		r.Key = ""
		r.Queue = ""
		return r
	}
	switch mode := plan.Mode(Text(headers[headerMode])); mode {
	case "", plan.Hold:
		r.Mode = plan.Hold
	case plan.Discard, plan.Filter:
		r.Mode = mode
	case plan.ToQueue, plan.ToQueueWithKey, plan.ToTemporary:
		if r.Queue != "" {
			r.Mode = mode
		}
	}
	return r
}

func (r Record) write(headers amqp091.Table) {
	writeTime(headers, headerDue, r.Due)
	writeTime(headers, headerExpires, r.Expires)
	writeTime(headers, headerFailedAt, r.FailedAt)
	writeCount(headers, headerFailures, r.Failures)
	writeCount(headers, headerParked, r.Parked)
	writeText(headers, headerEntry, r.Entry.String())
	if r.Moved {
		headers[headerReturns] = strconv.Itoa(r.Returns)
		writeCount(headers, headerSuspicion, int(r.Suspicion))
	}
	if r.Mode == "" {
		return
	}
	headers[headerKey] = r.Key
	writeText(headers, headerExchange, r.Exchange)
	writeText(headers, headerQueue, r.Queue)
	if r.Mode != plan.Hold {
		headers[headerMode] = string(r.Mode)
	}
}

// Integer reads an AMQP integer or its decimal text, saturating at the ends of int64.
func Integer(value Field) (int64, bool) {
	if value == nil {
		return 0, false
	}
	n, err := strconv.ParseInt(strings.TrimSpace(Text(value)), 10, 64)
	return n, err == nil || n != 0 // ParseInt saturates with an error, and otherwise fails with zero.
}

// Milliseconds converts a count of ms, saturating at the ends of time.Duration.
func Milliseconds(ms int64) time.Duration {
	const most = int64(math.MaxInt64 / time.Millisecond)
	return time.Duration(min(max(ms, -most), most)) * time.Millisecond
}

// readProperty ignores a header too long to have been an AMQP property.
func readProperty(value Field) string {
	if text := Text(value); len(text) <= plan.MaxName {
		return text
	}
	return ""
}

func readCount(value Field) int {
	n, _ := Integer(value)
	return int(min(max(n, 0), math.MaxInt32-1))
}

func readTime(value Field) time.Time {
	const year9999 = 253370764800000
	ms, _ := Integer(value)
	if ms <= 0 {
		return time.Time{}
	}
	return time.UnixMilli(min(ms, year9999))
}

// ExactStamp is how millpond writes Watermill's `_watermill_delayed_until`. It always has
// a fraction, which tells it from one that Watermill has cut to the second.
const ExactStamp = "2006-01-02T15:04:05.000Z07:00"

// CeilMilli rounds a time up to the precision of our headers.
func CeilMilli(t time.Time) time.Time { return time.UnixMilli(t.Add(time.Millisecond - 1).UnixMilli()) }

// BringForward makes a sealed message due by a time.
func BringForward(headers amqp091.Table, due time.Time) {
	if readTime(headers[headerDue]).After(due) {
		writeTime(headers, headerDue, due)
	}
}

func writeTime(headers amqp091.Table, name string, t time.Time) {
	if !t.IsZero() {
		headers[name] = strconv.FormatInt(CeilMilli(t).UnixMilli(), 10)
	}
}

func writeCount(headers amqp091.Table, name string, n int) {
	if n > 0 {
		headers[name] = strconv.Itoa(n)
	}
}

func writeText(headers amqp091.Table, name, text string) {
	if text != "" {
		headers[name] = text
	}
}
