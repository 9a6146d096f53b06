package millpondtest

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/outbound"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/schedule"
)

// Publisher has the methods of millpond.Publisher that send messages, and its calls on keys.
type Publisher struct {
	schedule.Keys
	broker *Broker
	closed atomic.Bool
}

var _ message.Publisher = (*Publisher)(nil)

// Publisher returns a publisher that treats delays and rules as
// millpond.Publisher does, rounding included.
func (b *Broker) Publisher() *Publisher {
	p := &Publisher{broker: b}
	p.Keys = keyed.Keys{Package: "millpondtest", Ask: p.asker, Unmarshal: millpond.Marshaler{}.Unmarshal}
	return p
}

// Publish is millpond.Publisher.Publish.
func (p *Publisher) Publish(topic string, messages ...*message.Message) error {
	if err := p.publish(topic, messages); err != nil {
		return fmt.Errorf("millpondtest: publish to %s: %w", plan.Quote(topic), err)
	}
	return nil
}

func (p *Publisher) publish(topic string, messages []*message.Message) error {
	if err := p.check(topic); err != nil {
		return err
	}
	batch, err := outbound.NewBatch(messages, outbound.Params{
		Topic: topic, To: plan.Destination{Mode: plan.Hold, Key: topic},
		Marshaler: millpond.Marshaler{}, Frame: wire.DefaultFrame, Backend: memory{p.broker},
	})
	if err != nil {
		return err
	}
	return memory{p.broker}.publish(batch.Messages, batch.Requests)
}

func (p *Publisher) check(topic string) error {
	if p.closed.Load() {
		return millpond.ErrClosed
	}
	return wire.CheckName("topic", topic)
}

func (p *Publisher) asker(topic string) keyed.Asker {
	return func(ctx context.Context, call keyed.Call) (keyed.Result, error) {
		if err := p.check(topic); err != nil {
			return keyed.Result{}, err
		}
		return p.broker.ask(ctx, call)
	}
}

// Close is millpond.Publisher.Close.
func (p *Publisher) Close() error {
	consume.AwaitHandlers(p.broker.name)
	p.closed.Store(true)
	return nil
}
