package schedule

import (
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/keyed/rule"
)

// NewPublisher returns a publisher that writes a rule from a message's context
// into its metadata. Put it before an outbox, which keeps only the metadata, as
// you would delay.NewPublisher. A millpond publisher does not need it.
func NewPublisher(next message.Publisher) message.Publisher { return stamping{next} }

type stamping struct {
	message.Publisher
}

func (s stamping) Publish(topic string, messages ...*message.Message) error {
	stamped := make([]*message.Message, len(messages))
	for i, msg := range messages {
		stamped[i] = msg
		if msg == nil {
			continue
		}
		if r, found := rule.FromContext(msg.Context()); found {
			stamped[i] = msg.CopyWithContext()
			rule.Attach(stamped[i], r)
		}
	}
	return s.Publisher.Publish(topic, stamped...)
}
