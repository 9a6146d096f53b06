package wire

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// The headers that the broker writes.
const (
	headerDeath         = "x-death"
	headerFirstDeath    = "x-first-death-"
	headerLastDeath     = "x-last-death-"
	headerDeliveryCount = "x-delivery-count"
	headerAcquiredCount = "x-acquired-count"
)

// isCounter tells whether the broker or its plugin keeps a number of its own in a header.
func isCounter(name string) bool {
	return name == headerDeliveryCount || name == headerAcquiredCount || name == HeaderDelay
}

// Returns is how often a quorum queue has taken the message back. A first
// delivery may carry the count of a queue that it was copied from.
func Returns(d amqp091.Delivery) int {
	if !d.Redelivered {
		return 0
	}
	return readCount(d.Headers[headerDeliveryCount])
}

// IsCounted tells whether a delivery carries either of a quorum queue's counts.
func IsCounted(d amqp091.Delivery) bool {
	return d.Headers[headerDeliveryCount] != nil || d.Headers[headerAcquiredCount] != nil
}

// HasDied tells whether a raw delivery is, or once was, a dead letter.
func HasDied(d amqp091.Delivery) bool {
	return d.Headers[headerDeadAt] != nil || len(ownDeaths(d.Headers)) > 0
}

// Open returns a delivery from queue as it would have been with no delay or
// retry, and our bookkeeping on it. The queue is empty when unknown.
func Open(d amqp091.Delivery, queue string) (amqp091.Delivery, Record) {
	if !hasExtensions(d.Headers) {
		return d, Record{}
	}
	d = unfold(d)
	r := Read(d.Headers)
	d.Expiration = cmp.Or(d.Expiration, readProperty(d.Headers[headerExpiration]))
	d.UserId = cmp.Or(d.UserId, readProperty(d.Headers[headerUserID]))
	_, isDeadLetter := d.Headers[headerDeadAt]
	deaths := ownDeaths(d.Headers)
	d.Headers = withoutHops(d.Headers, deaths)
	if !r.Due.IsZero() {
		delete(d.Headers, HeaderDelay)
		delete(d.Headers, HeaderDeliveryTime)
	}

	// A retry, a dead letter and a message to a headers exchange all come through exchanges of ours.
	retried := r.Destination().IsQueue() && (queue == "" || queue == r.Queue)
	if retried || isDeadLetter && r.Mode != "" || r.Mode == plan.Filter && len(deaths) == 0 {
		d.Exchange = r.Exchange
		d.RoutingKey = r.Key
	}
	// Our copies carry no deaths, so one in this queue means that the broker
	// dead-lettered the message and someone moved it back: it starts afresh.
	diedHere := slices.ContainsFunc(deaths, func(death Field) bool { return deathQueue(death) == queue })
	switch {
	case isDeadLetter || diedHere || plan.IsDead(queue) && len(deaths) > 0:
		r = Record{Entry: r.Entry}
	case !retried: // Attempts and returns count only in the queue in which they happened.
		r = Record{Due: r.Due, Expires: r.Expires, Entry: r.Entry, Turn: r.Turn}
	}
	d.Redelivered = d.Redelivered || r.Moved
	return d, r
}

// hasExtensions is false of most messages, which then need no more work: our headers
// and the broker's all start with "x-".
func hasExtensions(headers amqp091.Table) bool {
	for name := range headers {
		if strings.HasPrefix(name, "x-") {
			return true
		}
	}
	return false
}

// ownDeaths lists the entries of x-death that are the user's own, newest first.
func ownDeaths(headers amqp091.Table) []Field {
	all, _ := headers[headerDeath].([]Field)
	var own []Field
	for _, death := range all {
		if !plan.IsHop(deathQueue(death)) {
			own = append(own, death)
		}
	}
	return own
}

func deathQueue(death Field) string {
	table, _ := death.(amqp091.Table)
	return Text(table["queue"])
}

// withoutHops returns headers without ours, and without what the ladder's queues added.
func withoutHops(headers amqp091.Table, deaths []Field) amqp091.Table {
	clean := maps.Clone(headers)
	maps.DeleteFunc(clean, func(name string, _ Field) bool { return strings.HasPrefix(name, headerPrefix) })
	delete(clean, headerDeath)
	if len(deaths) > 0 {
		clean[headerDeath] = deaths
	}
	for _, prefix := range []string{headerFirstDeath, headerLastDeath} {
		if plan.IsHop(Text(clean[prefix+"queue"])) {
			delete(clean, prefix+"queue")
			delete(clean, prefix+"reason")
			delete(clean, prefix+"exchange")
		}
	}
	return clean
}

// Expired tells whether the message's time to live has run out.
func (r Record) Expired(now time.Time) bool { return !r.Expires.IsZero() && now.After(r.Expires) }

// Returned is the delivery that a quorum queue would make after n returns.
func Returned(d amqp091.Delivery, n int) amqp091.Delivery {
	if n > 0 {
		d.Redelivered = true
		d.Headers = maps.Clone(d.Headers)
		if d.Headers == nil {
			d.Headers = amqp091.Table{}
		}
		d.Headers[headerDeliveryCount] = int64(n)
	}
	return d
}
