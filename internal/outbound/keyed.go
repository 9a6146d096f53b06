package outbound

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/keyed/rule"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// prepareKeyed turns a message that has a rule into a request to a dispatcher.
func prepareKeyed(msg *message.Message, r rule.Rule, params Params, now time.Time) (keyed.Item, error) {
	topic := rule.Topic(msg.Context(), params.Topic)
	if r.Text == rule.Cancel {
		return prepareCancellation(msg, topic, r, now)
	}

	bare := draft{Message: msg}
	rule.Detach(bare.edit().Metadata)
	if r.Repeats() {
		// The dispatcher looks for this to put in each tick's UUID, so it must not
		// be a text that the message could hold by chance.
		bare.edit().UUID = watermill.NewUUID()
	}
	out, err := prepare(bare, params.Marshaler, now, params.Frame)
	if err != nil {
		return nil, err
	}
	item, err := keyed.NewMessage(topic, r, keyed.Timing{Made: rule.Made(msg.Metadata, now), Published: now, DelayEnds: out.delayEnds()})
	if err != nil {
		return nil, err
	}
	if err := out.checkKeyed(bare.UUID, params.Backend); err != nil {
		return nil, err
	}
	item.UUID = bare.UUID
	item.To = params.To
	if err := item.CheckDestination(); err != nil {
		return nil, err
	}
	item.Payload = keyed.Pack(wire.Seal(out.Publishing, wire.Record{}))
	if out.hasTTL {
		item.TTL = max(plan.WholeMilliseconds(out.ttl).Milliseconds(), 1)
	}
	return item, nil
}

// prepareCancellation reads only the message's delay, since nothing else of it is sent.
func prepareCancellation(msg *message.Message, topic string, r rule.Rule, now time.Time) (keyed.Item, error) {
	out := Message{now: now}
	if err := out.readMetadata(&draft{Message: msg}); err != nil {
		return nil, err
	}
	if err := out.readProperties(msg); err != nil {
		return nil, err
	}
	if err := rule.CheckCancellation(r.Key, out.Wait); err != nil {
		return nil, err
	}
	return keyed.NewCancel(topic, r.Key, rule.Made(msg.Metadata, now)), nil
}

// delayEnds is zero if the message has no delay, and past if its delay has run out.
func (m *Message) delayEnds() time.Time {
	switch {
	case m.Wait > 0:
		return m.Due()
	case m.overdue:
		return m.now.Add(-m.lateBy).Truncate(time.Millisecond)
	}
	return time.Time{}
}

// checkKeyed refuses what a dispatcher could not store or deliver.
func (m *Message) checkKeyed(uuid string, b backend.Backend) error {
	if len(uuid) > plan.MaxName {
		return wire.CheckName("the UUID of a keyed message", uuid)
	}
	if name := wire.RoutingHeader(m.Headers); name != "" {
		return fmt.Errorf("%w: the broker reads the header %s as more routing keys, and a keyed message keeps only one", wire.ErrInvalid, name)
	}
	if m.Wait > plan.MaxDelay { // Its carriers wait on the ladder, whatever the backend.
		_, err := b.Round(m.Wait)
		return err
	}
	return nil
}
