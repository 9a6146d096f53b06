package letters

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/wire"
)

// This file has the parts of a line in an export, which the exports of dead letters
// and of waiting messages share. Users keep those files, so no field may change.

// DeathRecord is why and when a message became a dead letter.
type DeathRecord struct {
	Cause      Text   `json:"cause"`
	Reason     Text   `json:"reason"`
	Topic      Text   `json:"topic,omitempty"`
	Handler    Text   `json:"handler,omitempty"`
	Subscriber Text   `json:"subscriber,omitempty"`
	Attempts   int    `json:"attempts"`
	At         string `json:"at,omitempty"`
	// Entry is the key under which it was released, as its header has that.
	Entry Text `json:"entry,omitempty"`
}

// NewDeathRecord is the reverse of [DeathRecord.Death].
func NewDeathRecord(d wire.Death) DeathRecord {
	return DeathRecord{
		Cause: Text(d.Cause), Reason: Text(d.Reason), Attempts: d.Attempts, At: FormatTime(d.At),
		Topic: Text(d.Topic), Handler: Text(d.Handler), Subscriber: Text(d.Subscriber), Entry: Text(d.Entry.String()),
	}
}

// Death checks the record.
func (r DeathRecord) Death() (wire.Death, error) {
	cause := strings.ToLower(strings.TrimSpace(string(r.Cause)))
	entry := wire.ReadEntry(string(r.Entry))
	switch {
	case r.Entry != "" && entry.Key == "":
		return wire.Death{}, fmt.Errorf(`"entry" is %.40q: leave it as it was exported, or leave it out`, r.Entry)
	case cause != "" && !slices.Contains(wire.Causes(), cause):
		return wire.Death{}, fmt.Errorf(`"cause" is %.40q: use one of %s`, r.Cause, strings.Join(wire.Causes(), ", "))
	case r.Attempts < 0:
		return wire.Death{}, fmt.Errorf(`"attempts" is %d: use 0 or more`, r.Attempts)
	}
	at, err := ParseTime("at", r.At)
	return wire.Death{
		Cause: cause, Reason: string(r.Reason), Attempts: r.Attempts, At: at,
		Topic: string(r.Topic), Handler: string(r.Handler), Subscriber: string(r.Subscriber), Entry: entry,
	}, err
}

// MessageRecord is a whole AMQP message, with the exchange and routing key that it was published with.
type MessageRecord struct {
	Exchange   Text       `json:"exchange"`
	RoutingKey Text       `json:"routing_key"`
	Properties Properties `json:"properties"`
	Headers    []Field    `json:"headers,omitempty"`
	Payload    *Text      `json:"payload"`
}

// Properties are a message's AMQP properties.
type Properties struct {
	ContentType     Text  `json:"content_type,omitempty"`
	ContentEncoding Text  `json:"content_encoding,omitempty"`
	DeliveryMode    uint8 `json:"delivery_mode,omitempty"`
	Priority        uint8 `json:"priority,omitempty"`
	CorrelationID   Text  `json:"correlation_id,omitempty"`
	ReplyTo         Text  `json:"reply_to,omitempty"`
	Expiration      Text  `json:"expiration,omitempty"`
	MessageID       Text  `json:"message_id,omitempty"`
	// Timestamp is in seconds. Some publishers put milliseconds there, which no date format holds.
	Timestamp *int64 `json:"timestamp,omitempty,string"`
	Type      Text   `json:"type,omitempty"`
	UserID    Text   `json:"user_id,omitempty"`
	AppID     Text   `json:"app_id,omitempty"`
}

// NewMessageRecord is the reverse of [MessageRecord.Delivery].
func NewMessageRecord(d amqp091.Delivery) MessageRecord {
	payload := Text(d.Body)
	r := MessageRecord{
		Exchange: Text(d.Exchange), RoutingKey: Text(d.RoutingKey), Headers: EncodeTable(d.Headers), Payload: &payload,
		Properties: Properties{
			ContentType: Text(d.ContentType), ContentEncoding: Text(d.ContentEncoding), DeliveryMode: d.DeliveryMode, Priority: d.Priority,
			CorrelationID: Text(d.CorrelationId), ReplyTo: Text(d.ReplyTo), Expiration: Text(d.Expiration),
			MessageID: Text(d.MessageId), Type: Text(d.Type), UserID: Text(d.UserId), AppID: Text(d.AppId),
		},
	}
	if !d.Timestamp.IsZero() {
		seconds := d.Timestamp.Unix()
		r.Properties.Timestamp = &seconds
	}
	return r
}

// Delivery checks the record.
func (r MessageRecord) Delivery() (amqp091.Delivery, error) {
	if r.Payload == nil {
		return amqp091.Delivery{}, errors.New(`it has no "payload"`)
	}
	headers, err := DecodeTable(r.Headers)
	p := r.Properties
	d := amqp091.Delivery{
		Exchange: string(r.Exchange), RoutingKey: string(r.RoutingKey), Headers: headers, Body: []byte(*r.Payload),
		ContentType: string(p.ContentType), ContentEncoding: string(p.ContentEncoding), DeliveryMode: p.DeliveryMode, Priority: p.Priority,
		CorrelationId: string(p.CorrelationID), ReplyTo: string(p.ReplyTo), Expiration: string(p.Expiration),
		MessageId: string(p.MessageID), Type: string(p.Type), UserId: string(p.UserID), AppId: string(p.AppID),
	}
	if p.Timestamp != nil {
		d.Timestamp = time.Unix(*p.Timestamp, 0)
	}
	return d, errors.Join(err, wire.CheckName("exchange name", d.Exchange), wire.CheckName("routing key", d.RoutingKey))
}

// DecodeRecord decodes one line of an export, and refuses a field that it would
// otherwise drop. what names such a line, as in "an exported dead letter".
func DecodeRecord[R any](object json.RawMessage, what string) (record R, err error) {
	if !utf8.Valid(object) {
		return record, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&record)
	var wrongType *json.UnmarshalTypeError
	switch {
	case errors.As(err, &wrongType) && wrongType.Field != "":
		// The path starts with the name of the embedded part, which the file does not show.
		field := strings.TrimPrefix(strings.TrimPrefix(wrongType.Field, "DeathRecord."), "MessageRecord.")
		return record, fmt.Errorf("%q is a JSON %s, where an export has %s", field, wrongType.Value, wrongType.Type.Kind())
	case err != nil:
		return record, fmt.Errorf("it is not %s: %w", what, err)
	}
	return record, nil
}

// FormatTime writes a time in RFC 3339, and the zero time as "".
func FormatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}

// ParseTime undoes FormatTime, also after a database or a data tool has written the field again.
func ParseTime(field, text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, offset := range []string{"Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+offset, strings.Replace(strings.TrimSpace(text), " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf(`%q is %.40q: write a time with its offset, such as 2030-01-31T09:00:00Z`, field, text)
}
