package wire

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// ErrInvalid marks input that the broker would refuse.
var ErrInvalid = errors.New("invalid message or name")

// CheckName refuses a name that would close the connection, or that the broker
// would change: it drops line breaks from the names it declares.
func CheckName(what, name string) error {
	switch {
	case len(name) > plan.MaxName:
		return fmt.Errorf("%w: %s %s has %d bytes, and AMQP allows %d", ErrInvalid, what, plan.Quote(name), len(name), plan.MaxName)
	case !utf8.ValidString(name) || strings.ContainsAny(name, "\r\n"):
		return fmt.Errorf("%w: %s %s must be UTF-8 with no line break", ErrInvalid, what, plan.Quote(name))
	}
	return nil
}

// fixedFields is a frame's own fields, lengths and numeric properties.
const fixedFields = 64

// Check refuses a message that would close the channel or the connection.
// room is how many bytes its headers and properties may take.
func Check(p amqp091.Publishing, room int) error {
	for _, property := range [...]struct{ name, value string }{
		{"content type", p.ContentType}, {"content encoding", p.ContentEncoding}, {"correlation id", p.CorrelationId},
		{"reply-to", p.ReplyTo}, {"expiration", p.Expiration}, {"message id", p.MessageId},
		{"type", p.Type}, {"user id", p.UserId}, {"app id", p.AppId},
	} {
		if len(property.value) > plan.MaxName {
			return CheckName(property.name, property.value)
		}
	}
	for _, name := range routingHeaders {
		if value, set := p.Headers[name]; set {
			if _, isArray := value.([]Field); !isArray {
				return fmt.Errorf("%w: the broker reads the header %s as a list of routing keys; rename that metadata key", ErrInvalid, name)
			}
		}
	}
	headers, err := fieldSize(p.Headers)
	if err != nil {
		return err
	}
	if size := propertiesSize(p) + headers; size > room {
		return fmt.Errorf("%w: its headers take %d bytes, and %d fit an AMQP frame; move data from the metadata to the payload", ErrInvalid, size, room)
	}
	return nil
}

// directReplyTo is the reply-to that RabbitMQ accepts only on a channel that consumes its replies.
const directReplyTo = "amq.rabbitmq.reply-to"

// CheckLater refuses a message that the broker would refuse when millpond publishes it
// again later, on a channel of its own.
func CheckLater(p amqp091.Publishing) error {
	if p.ReplyTo == directReplyTo {
		return fmt.Errorf("%w: its reply-to is %s, which works only on the channel that awaits the reply: name a queue", ErrInvalid, directReplyTo)
	}
	if p.Expiration == "" {
		return nil
	}
	if ms, err := strconv.ParseUint(p.Expiration, 10, 63); err != nil || ms > uint64(plan.MaxDelay.Milliseconds()) {
		return fmt.Errorf("%w: its expiration is %s: use a whole number of milliseconds, up to 3650 days", ErrInvalid, plan.Quote(p.Expiration))
	}
	return nil
}

// fieldSize is an upper bound on a value's size in a frame. It fails for one that cannot be sent.
func fieldSize(value Field) (int, error) {
	const typeAndLength = 5
	size := typeAndLength
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case amqp091.Table:
		for name, item := range v {
			if len(name) > plan.MaxName {
				return 0, CheckName("header or metadata key", name)
			}
			n, err := fieldSize(item)
			if err != nil {
				return 0, err
			}
			size += 1 + len(name) + n
		}
	case []Field:
		for _, item := range v {
			n, err := fieldSize(item)
			if err != nil {
				return 0, err
			}
			size += n
		}
	default:
		if err := (amqp091.Table{"header": v}).Validate(); err != nil {
			return 0, fmt.Errorf("%w: %w", ErrInvalid, err)
		}
		size += 4
	}
	return size, nil
}

// DefaultFrame is RabbitMQ's frame size, in which a message's headers must fit.
const DefaultFrame = 128 << 10

// RoomForUser is how much of a frame a user's headers may take. The rest is for
// what the broker adds on each hop, and for a dead letter's reason.
func RoomForUser(frame int) int { return frame - min(frame/2, 8<<10) }
