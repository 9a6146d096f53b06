package schedule

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
)

// NewPublisher returns a publisher that writes a rule from a message's context
// into its metadata. Put it before an outbox, which keeps only the metadata, as
// you would delay.NewPublisher. A millpond publisher does not need it.
//
// It refuses a bad rule with [ErrInvalidRule], so that the caller learns of it,
// and the outbox's forwarder is not stuck on a message that it can never publish.
func NewPublisher(next message.Publisher) message.Publisher { return rulePublisher{next} }

type rulePublisher struct {
	message.Publisher
}

func (p rulePublisher) Publish(topic string, messages ...*message.Message) error {
	stamped := make([]*message.Message, len(messages))
	for i, msg := range messages {
		stamped[i] = msg
		if msg == nil {
			continue
		}
		if err := checkRule(msg); err != nil {
			return fmt.Errorf("schedule: message %s: %w", plan.Quote(msg.UUID), err)
		}
		if r, found := rule.FromContext(msg.Context()); found {
			stamped[i] = msg.CopyWithContext()
			rule.Attach(stamped[i], r)
		}
	}
	return p.Publisher.Publish(topic, stamped...)
}

func checkRule(msg *message.Message) error {
	r, found, err := rule.Of(msg)
	switch {
	case !found:
		return err
	case r.Text == rule.Cancel:
		wait, _ := time.ParseDuration(msg.Metadata[delay.DelayedForKey]) // No stamp is no delay.
		return rule.CheckCancellation(r.Key, wait)
	case r.Repeats():
		if _, err := rule.ParsePublished(r.Text); err != nil {
			return err
		}
	}
	return rule.CheckKey(r.Key)
}
