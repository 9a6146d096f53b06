package millpondtest

import (
	"context"
	"fmt"
	"iter"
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

// Publisher has the methods of millpond.Publisher that send, cancel and find messages.
type Publisher struct {
	broker *Broker
	closed atomic.Bool
}

var _ message.Publisher = (*Publisher)(nil)

// Publisher returns a publisher that treats delays and rules as
// millpond.Publisher does, rounding included.
func (b *Broker) Publisher() *Publisher { return &Publisher{broker: b} }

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
	return memory{p.broker}.publish(batch.Batch, batch.Requests)
}

func (p *Publisher) check(topic string) error {
	if p.closed.Load() {
		return millpond.ErrClosed
	}
	return wire.CheckName("topic", topic)
}

func (p *Publisher) asker() keyed.Asker {
	return func(ctx context.Context, item keyed.Item) (keyed.Result, error) {
		if err := p.check(item.Topic); err != nil {
			return keyed.Result{}, err
		}
		return p.broker.ask(ctx, item)
	}
}

// Cancel is millpond.Publisher.Cancel.
func (p *Publisher) Cancel(ctx context.Context, topic, key string) (bool, error) {
	return p.asker().Cancel(ctx, topic, key)
}

// Lookup is millpond.Publisher.Lookup.
func (p *Publisher) Lookup(ctx context.Context, topic, key string) (schedule.Entry, error) {
	return p.asker().Lookup(ctx, topic, key)
}

// Pending is millpond.Publisher.Pending.
func (p *Publisher) Pending(ctx context.Context, topic, keyPrefix string) iter.Seq2[schedule.Entry, error] {
	return p.asker().Pending(ctx, topic, keyPrefix)
}

// Close is millpond.Publisher.Close.
func (p *Publisher) Close() error {
	consume.AwaitHandlers(p.broker.name)
	p.closed.Store(true)
	return nil
}
