package wire

import (
	"strings"

	"github.com/rabbitmq/amqp091-go"
)

// isTrace tells whether a header must not be published again. The broker drops
// a message whose x-death shows a cycle, and 3.x trusts what a client sends.
func isTrace(name string) bool {
	return strings.HasPrefix(name, "x-") && (name == headerDeath || name == HeaderDeliveryTime || isCounter(name) ||
		strings.HasPrefix(name, headerPrefix) ||
		strings.HasPrefix(name, headerFirstDeath) || strings.HasPrefix(name, headerLastDeath))
}

// routingHeaders are those that the broker reads as more routing keys.
var routingHeaders = [...]string{"CC", "BCC"}

// RoutingHeader returns the name of a header that the broker reads as more routing keys, or "".
func RoutingHeader(headers amqp091.Table) string {
	for _, name := range routingHeaders {
		if _, set := headers[name]; set {
			return name
		}
	}
	return ""
}

// Seal returns p with our bookkeeping and no trace of earlier trips. It never
// changes the headers that it was given.
func Seal(p amqp091.Publishing, r Record) amqp091.Publishing {
	if r == (Record{}) && !hasExtensions(p.Headers) {
		return p
	}
	headers := make(amqp091.Table, len(p.Headers)+4)
	for name, value := range p.Headers {
		if !isTrace(name) {
			headers[name] = value
		}
	}
	r.write(headers)
	p.Headers = headers
	if r.Mode != "" {
		// An expiration would end the first hop early.
		writeText(headers, headerExpiration, p.Expiration)
		p.Expiration = ""
	}
	return p
}

// Copy turns an opened delivery into a message to publish again. r must have a Mode.
func Copy(d amqp091.Delivery, r Record) amqp091.Publishing {
	p := Seal(amqp091.Publishing{
		Headers: d.Headers, Body: d.Body,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		DeliveryMode: d.DeliveryMode, Priority: d.Priority,
		CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo, Expiration: d.Expiration,
		MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type, AppId: d.AppId,
	}, r)
	for _, name := range routingHeaders {
		delete(p.Headers, name)
	}
	// The broker refuses a user_id that is not the connection's own.
	writeText(p.Headers, headerUserID, d.UserId)
	return Fit(p, DefaultFrame)
}

// Deliver is the delivery that a broker would make of p.
func Deliver(p amqp091.Publishing, exchange, key string) amqp091.Delivery {
	return amqp091.Delivery{
		Exchange: exchange, RoutingKey: key, Headers: p.Headers, Body: p.Body,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding,
		DeliveryMode: p.DeliveryMode, Priority: p.Priority,
		CorrelationId: p.CorrelationId, ReplyTo: p.ReplyTo, Expiration: p.Expiration,
		MessageId: p.MessageId, Timestamp: p.Timestamp, Type: p.Type, UserId: p.UserId, AppId: p.AppId,
	}
}
