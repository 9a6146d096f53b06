package wire

import (
	"maps"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// The causes of a dead letter.
const (
	CauseFailed        = "failed"
	CauseUndecodable   = "undecodable"
	CauseExpired       = "expired"
	CauseDeliveryLimit = "delivery_limit"
	CauseRejected      = "rejected"
	CauseMaxLength     = "maxlen"
)

// Causes lists them all.
func Causes() []string {
	return []string{CauseFailed, CauseUndecodable, CauseExpired, CauseDeliveryLimit, CauseRejected, CauseMaxLength}
}

const (
	maxReason = 2048
	cutMark   = "..."
)

// Death says why and when a message became a dead letter.
type Death struct {
	Cause, Reason              string
	Topic, Handler, Subscriber string
	Attempts                   int
	At                         time.Time
	// Entry is zero unless the message had a key.
	Entry Entry
}

// SealDeadLetter turns an opened delivery into a dead letter. The letter has no failure
// count, due time or expiry, so it starts afresh however it is moved back.
func SealDeadLetter(d amqp091.Delivery, death Death) amqp091.Publishing {
	p := Copy(d, Record{Mode: plan.Hold, Exchange: d.Exchange, Key: d.RoutingKey, Entry: death.Entry})
	death.writeReason(p.Headers)
	p.Headers[headerDeadCause] = death.Cause
	writeCount(p.Headers, headerDeadAttempts, death.Attempts)
	writeTime(p.Headers, headerDeadAt, death.At.Truncate(time.Millisecond))
	return p
}

// writeReason writes the headers of Watermill's PoisonQueue, which tools already know.
func (d Death) writeReason(headers amqp091.Table) {
	headers[middleware.ReasonForPoisonedKey] = cut(d.Reason, maxReason)
	headers[middleware.PoisonedTopicKey] = cut(d.Topic, plan.MaxName)
	headers[middleware.PoisonedHandlerKey] = cut(d.Handler, plan.MaxName)
	headers[middleware.PoisonedSubscriberKey] = cut(d.Subscriber, plan.MaxName)
}

func cut(text string, limit int) string {
	if len(text) > limit {
		return strings.ToValidUTF8(text[:limit-len(cutMark)], "") + cutMark
	}
	return text
}

// ParseDeadLetter splits a dead letter, ours or the broker's, into the delivery that
// died and its death.
func ParseDeadLetter(raw amqp091.Delivery) (amqp091.Delivery, Death) {
	d, _ := Open(raw, "")
	r := Read(raw.Headers)
	death := Death{
		Cause:      Text(raw.Headers[headerDeadCause]),
		Reason:     Text(raw.Headers[middleware.ReasonForPoisonedKey]),
		Topic:      Text(raw.Headers[middleware.PoisonedTopicKey]),
		Handler:    Text(raw.Headers[middleware.PoisonedHandlerKey]),
		Subscriber: Text(raw.Headers[middleware.PoisonedSubscriberKey]),
		Attempts:   readCount(raw.Headers[headerDeadAttempts]),
		At:         readTime(raw.Headers[headerDeadAt]),
	}
	// Our letters carry no x-death, so one that does was last dead-lettered by the broker.
	if deaths := ownDeaths(raw.Headers); len(deaths) > 0 {
		latest, _ := deaths[0].(amqp091.Table)
		death = Death{Cause: Text(latest["reason"]), Attempts: r.Failures}
		death.Reason = "dead-lettered by the broker: " + death.Cause
		death.At, _ = latest["time"].(time.Time)
		if keys, _ := latest["routing-keys"].([]Field); len(keys) > 0 && r.Mode == "" {
			d.Exchange = Text(latest["exchange"])
			d.RoutingKey = Text(keys[0])
		}
		if d.Expiration == "" {
			d.Expiration = Text(latest["original-expiration"])
		}
	}
	death.Entry = r.Entry
	if r.Mode != "" {
		d.Exchange = r.Exchange
		d.RoutingKey = r.Key
	}
	d.Headers = maps.Clone(d.Headers)
	maps.DeleteFunc(d.Headers, func(name string, _ Field) bool {
		return isTrace(name) || name == middleware.ReasonForPoisonedKey || name == middleware.PoisonedTopicKey ||
			name == middleware.PoisonedHandlerKey || name == middleware.PoisonedSubscriberKey
	})
	return d, death
}

// AddReason gives a letter that the broker dead-lettered the reason headers that
// ours have. It adds them to opened, the headers that [Open] made of raw's.
func AddReason(raw amqp091.Delivery, opened amqp091.Table) {
	if len(ownDeaths(raw.Headers)) > 0 {
		_, death := ParseDeadLetter(raw)
		death.writeReason(opened)
	}
}
