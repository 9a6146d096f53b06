package wire

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

var errNoMessage = errors.New("the Marshaler returned no message")

// Unmarshal is a Marshaler's half that reads.
type Unmarshal func(amqp091.Delivery) (*message.Message, error)

// Decode calls a Marshaler that may misbehave. It returns a message or an error, never both.
func Decode(unmarshal Unmarshal, d amqp091.Delivery) (msg *message.Message, err error) {
	defer func() {
		if recovered := recover(); recovered != nil {
			err = fmt.Errorf("the Marshaler panicked: %v", recovered)
		}
	}()
	msg, err = unmarshal(d)
	if err != nil || msg == nil {
		return nil, cmp.Or(err, errNoMessage)
	}
	// A stock publisher lets a rule through. Forwarding the message must not obey it.
	rule.Detach(msg.Metadata)
	return msg, nil
}
