package letters

import (
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// Letter converts to millpond.DeadLetter, which documents it.
type Letter struct {
	Message                                   *message.Message
	Delivery                                  amqp091.Delivery
	Cause, Reason, Topic, Handler, Subscriber string
	Attempts                                  int
	At                                        time.Time
}

// Read decodes a delivery from a dead-letter queue.
func Read(raw amqp091.Delivery, unmarshal func(amqp091.Delivery) (*message.Message, error)) Letter {
	d, death := wire.ParseDeadLetter(raw)
	d.Acknowledger = nil
	msg, _ := wire.Decode(unmarshal, d)
	return Letter{msg, d, death.Cause, death.Reason, death.Topic, death.Handler, death.Subscriber, death.Attempts, death.At}
}

// Death is the letter's cause and circumstances.
func (l Letter) Death() wire.Death {
	return wire.Death{
		Cause: l.Cause, Reason: l.Reason, Topic: l.Topic, Handler: l.Handler, Subscriber: l.Subscriber, Attempts: l.Attempts, At: l.At,
	}
}

// Revival is the bookkeeping of an parsed delivery on its way back.
func Revival(d amqp091.Delivery, back plan.Destination, due time.Time) wire.Record {
	return wire.Record{Due: due, Mode: back.Mode, Queue: back.Key, Exchange: d.Exchange, Key: d.RoutingKey}
}
