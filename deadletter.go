package millpond

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/letters"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// The causes of a dead letter.
const (
	// CauseFailed is "failed": out of attempts, or a permanent error.
	CauseFailed = wire.CauseFailed
	// CauseUndecodable is "undecodable": the Marshaler refused the message.
	CauseUndecodable = wire.CauseUndecodable
	// CauseExpired is "expired": its time to live, or the queue's, ran out.
	CauseExpired = wire.CauseExpired
	// CauseDeliveryLimit is "delivery_limit": it kept coming back with no ack.
	CauseDeliveryLimit = wire.CauseDeliveryLimit
	// CauseRejected is the broker's, after a nack with NoRequeueOnNack.
	CauseRejected = wire.CauseRejected
	// CauseMaxLength is the broker's, for a message pushed out of a full queue.
	CauseMaxLength = wire.CauseMaxLength
)

// Causes lists every cause of a dead letter.
func Causes() []string { return wire.Causes() }

// DeadLetterQueue names the queue that holds a queue's dead letters. To handle
// them, subscribe to that name with [NewQueueConfig]. The reason is under
// Watermill's poison-queue metadata keys.
func DeadLetterQueue(queue string) string { return plan.DeadName(queue) }

// DeadLetter is a message that was given up on, and why.
type DeadLetter struct {
	// Message is the decoded message, or nil if the Marshaler refuses it.
	Message *message.Message
	// Delivery is the message as AMQP has it, with its original exchange and
	// routing key, and none of millpond's headers.
	Delivery amqp091.Delivery

	// Cause is one of [Causes], or empty if something else put the message there.
	Cause string
	// Reason is the handler's error, cut to 2 KiB.
	Reason string
	// Topic, Handler and Subscriber are empty if the broker dead-lettered the message.
	Topic, Handler, Subscriber string
	// Attempts counts the tries that failed.
	Attempts int
	// At is when it became a dead letter.
	At time.Time

	// entry is its key, under which it takes its turn again if it is requeued.
	entry wire.Entry
}

// UUID is the message's UUID, or "" if it cannot be decoded.
func (l DeadLetter) UUID() string {
	if l.Message == nil {
		return ""
	}
	return l.Message.UUID
}

// ID tells letters apart where a UUID cannot, since a message may have none or
// die twice. It is a digest of the letter, so only exact duplicates share one.
func (l DeadLetter) ID() string {
	d := l.Delivery
	hash := sha256.New()
	for _, part := range []string{l.Cause, l.Reason, d.Exchange, d.RoutingKey, d.MessageId, d.CorrelationId} {
		_, _ = fmt.Fprintf(hash, "%q", part)
	}
	_, _ = fmt.Fprint(hash, l.At.UnixMilli(), l.Attempts, letters.EncodeTable(d.Headers))
	_, _ = hash.Write(d.Body)
	return hex.EncodeToString(hash.Sum(nil)[:12])
}

// Payload is that of Message, or the body as it was delivered if there is no Message.
func (l DeadLetter) Payload() []byte {
	if l.Message != nil {
		return l.Message.Payload
	}
	return l.Delivery.Body
}

// ReadDeadLetter decodes a delivery that a bare AMQP client got from a dead-letter queue.
func ReadDeadLetter(raw amqp091.Delivery, marshaler amqp.Marshaler) DeadLetter {
	return decodeDeadLetter(raw, unmarshaler(marshaler))
}

func decodeDeadLetter(raw amqp091.Delivery, unmarshal func(amqp091.Delivery) (*message.Message, error)) DeadLetter {
	d, death := wire.ParseDeadLetter(raw)
	msg, _ := wire.Decode(unmarshal, d) // A letter is shown even if its message cannot be.
	return DeadLetter{
		Message: msg, Delivery: d,
		Cause: death.Cause, Reason: death.Reason, Attempts: death.Attempts, At: death.At,
		Topic: death.Topic, Handler: death.Handler, Subscriber: death.Subscriber, entry: death.Entry,
	}
}

func (l DeadLetter) death() wire.Death {
	return wire.Death{
		Cause: l.Cause, Reason: l.Reason, Attempts: l.Attempts, At: l.At,
		Topic: l.Topic, Handler: l.Handler, Subscriber: l.Subscriber, Entry: l.entry,
	}
}

// seal returns the letter as it is stored, or says why the broker would refuse it.
func (l DeadLetter) seal() (amqp091.Publishing, error) {
	sealed := wire.SealDeadLetter(l.Delivery, l.death())
	return sealed, errors.Join(wire.CheckName("exchange name", l.Delivery.Exchange), wire.CheckName("routing key", l.Delivery.RoutingKey))
}
