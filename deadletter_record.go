package millpond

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

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/wire"
)

// text keeps the fields below short.
type text = letters.Text

// record is one line of an export.
type record struct {
	// UUID is for readers. The message's own is among its headers.
	UUID       text   `json:"uuid,omitempty"`
	Cause      text   `json:"cause"`
	Reason     text   `json:"reason"`
	Topic      text   `json:"topic,omitempty"`
	Handler    text   `json:"handler,omitempty"`
	Subscriber text   `json:"subscriber,omitempty"`
	Attempts   int    `json:"attempts"`
	At         string `json:"at,omitempty"`

	Exchange   text            `json:"exchange"`
	RoutingKey text            `json:"routing_key"`
	Properties properties      `json:"properties"`
	Headers    []letters.Field `json:"headers,omitempty"`
	Payload    *text           `json:"payload"`
}

type properties struct {
	ContentType     text  `json:"content_type,omitempty"`
	ContentEncoding text  `json:"content_encoding,omitempty"`
	DeliveryMode    uint8 `json:"delivery_mode,omitempty"`
	Priority        uint8 `json:"priority,omitempty"`
	CorrelationID   text  `json:"correlation_id,omitempty"`
	ReplyTo         text  `json:"reply_to,omitempty"`
	Expiration      text  `json:"expiration,omitempty"`
	MessageID       text  `json:"message_id,omitempty"`
	// Timestamp is in seconds. Some publishers put milliseconds there, which no date format holds.
	Timestamp *int64 `json:"timestamp,omitempty,string"`
	Type      text   `json:"type,omitempty"`
	UserID    text   `json:"user_id,omitempty"`
	AppID     text   `json:"app_id,omitempty"`
}

func newRecord(l DeadLetter) record {
	d := l.Delivery
	payload := text(d.Body)
	r := record{
		UUID: text(l.UUID()), Cause: text(l.Cause), Reason: text(l.Reason),
		Topic: text(l.Topic), Handler: text(l.Handler), Subscriber: text(l.Subscriber), Attempts: l.Attempts,
		Exchange: text(d.Exchange), RoutingKey: text(d.RoutingKey), Headers: letters.EncodeTable(d.Headers), Payload: &payload,
		Properties: properties{
			ContentType: text(d.ContentType), ContentEncoding: text(d.ContentEncoding), DeliveryMode: d.DeliveryMode, Priority: d.Priority,
			CorrelationID: text(d.CorrelationId), ReplyTo: text(d.ReplyTo), Expiration: text(d.Expiration),
			MessageID: text(d.MessageId), Type: text(d.Type), UserID: text(d.UserId), AppID: text(d.AppId),
		},
	}
	if !l.At.IsZero() {
		r.At = l.At.UTC().Format(time.RFC3339Nano)
	}
	if !d.Timestamp.IsZero() {
		seconds := d.Timestamp.Unix()
		r.Properties.Timestamp = &seconds
	}
	return r
}

// parseRecord returns an exported letter as it is stored. It refuses whatever
// it would otherwise drop, or the broker would refuse later.
func parseRecord(object json.RawMessage) (amqp091.Publishing, error) {
	if !utf8.Valid(object) {
		return amqp091.Publishing{}, errors.New("it is not UTF-8")
	}
	var r record
	decoder := json.NewDecoder(bytes.NewReader(object))
	decoder.DisallowUnknownFields()
	var wrongType *json.UnmarshalTypeError
	switch err := decoder.Decode(&r); {
	case errors.As(err, &wrongType) && wrongType.Field != "":
		return amqp091.Publishing{}, fmt.Errorf("%q is a JSON %s, where an export has %s", wrongType.Field, wrongType.Value, wrongType.Type.Kind())
	case err != nil:
		return amqp091.Publishing{}, fmt.Errorf("it is not an exported dead letter: %w", err)
	}
	letter, err := r.letter()
	if err != nil {
		return amqp091.Publishing{}, err
	}
	sealed, err := letter.seal()
	return sealed, errors.Join(err, wire.Check(sealed, wire.DefaultFrame))
}

func (r record) letter() (DeadLetter, error) {
	cause := strings.ToLower(strings.TrimSpace(string(r.Cause)))
	switch {
	case r.Payload == nil:
		return DeadLetter{}, errors.New(`it has no "payload"`)
	case cause != "" && !slices.Contains(Causes(), cause):
		return DeadLetter{}, fmt.Errorf(`"cause" is %.40q: use one of %s`, r.Cause, strings.Join(Causes(), ", "))
	case r.Attempts < 0:
		return DeadLetter{}, fmt.Errorf(`"attempts" is %d: use 0 or more`, r.Attempts)
	}
	at, atErr := r.diedAt()
	headers, headersErr := letters.DecodeTable(r.Headers)
	p := r.Properties
	l := DeadLetter{
		Cause: cause, Reason: string(r.Reason),
		Topic: string(r.Topic), Handler: string(r.Handler), Subscriber: string(r.Subscriber), Attempts: r.Attempts, At: at,
		Delivery: amqp091.Delivery{
			Exchange: string(r.Exchange), RoutingKey: string(r.RoutingKey), Headers: headers, Body: []byte(*r.Payload),
			ContentType: string(p.ContentType), ContentEncoding: string(p.ContentEncoding), DeliveryMode: p.DeliveryMode, Priority: p.Priority,
			CorrelationId: string(p.CorrelationID), ReplyTo: string(p.ReplyTo), Expiration: string(p.Expiration),
			MessageId: string(p.MessageID), Type: string(p.Type), UserId: string(p.UserID), AppId: string(p.AppID),
		},
	}
	if p.Timestamp != nil {
		l.Delivery.Timestamp = time.Unix(*p.Timestamp, 0)
	}
	return l, errors.Join(atErr, headersErr)
}

// diedAt also reads RFC 3339 as databases and data tools write it again.
func (r record) diedAt() (time.Time, error) {
	if r.At == "" {
		return time.Time{}, nil
	}
	for _, offset := range []string{"Z07:00", "Z0700", "Z07"} {
		if at, err := time.Parse("2006-01-02T15:04:05"+offset, strings.Replace(strings.TrimSpace(r.At), " ", "T", 1)); err == nil {
			return at, nil
		}
	}
	return time.Time{}, fmt.Errorf(`"at" is %.40q: write a time with its offset, such as 2030-01-31T09:00:00Z`, r.At)
}
