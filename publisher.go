package millpond

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/consume"
	"github.com/millpond-go/millpond/internal/outbound"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/observe"
)

// Publisher is a message.Publisher that honours Watermill's delay metadata and
// delay contexts. It is safe for concurrent use.
type Publisher struct {
	client
	// exchanges has the names of those that it has declared.
	exchanges transport.PerLink[sync.Map]
	// watched has the plan.Destination.Owner of each inbox that it watches for.
	watched      sync.Map
	watchedCount atomic.Int32
}

var _ message.Publisher = (*Publisher)(nil)

// NewPublisher connects to the broker. A nil logger is silent.
func NewPublisher(config amqp.Config, logger watermill.LoggerAdapter, options ...Option) (*Publisher, error) {
	p := &Publisher{}
	if err := p.init(config, logger, options, checkPublisher(config), publishing); err != nil {
		return nil, err
	}
	p.ladder.Resume()
	return p, nil
}

func checkPublisher(config amqp.Config) error {
	if config.Publish.Immediate {
		return errors.New("Publish.Immediate is set, to which RabbitMQ answers by closing the connection: unset it")
	}
	return config.ValidatePublisherWithConnection()
}

// Publish returns nil once the broker has confirmed every message. It leaves
// the messages as they were, and their contexts do not cancel it.
//
// If any message is invalid, none is published. After an error from the broker
// or the network, each may or may not have been.
func (p *Publisher) Publish(topic string, messages ...*message.Message) (err error) {
	defer sayWhatFailed(&err, "publish to", topic)
	if !p.busy.Enter() {
		return ErrClosed
	}
	defer p.busy.Done()
	to, err := topology.DestinationOf(p.config, topic, p.settings.Discard)
	if err != nil {
		return err
	}
	link, err := p.main.Link(p.calls)
	if err != nil {
		return err
	}

	prepared, err := outbound.NewBatch(messages, outbound.Params{
		Topic: topic, To: to, Marshaler: p.config.Marshaler, Mandatory: p.config.Publish.Mandatory, Frame: link.Frame(), Backend: p.backend,
	})
	if err != nil {
		return err
	}
	batch := ladder.Batch{Messages: prepared.Messages, Transactional: p.config.Publish.Transactional, Refusable: true}
	switch {
	case to.Exchange != "":
		p.watchInbox(to)
		if err := p.declareOnce(link, to.Exchange); err != nil {
			return err
		}
		batch.Redeclare = func(ctx context.Context) error { return p.declarer.Exchange(ctx, link, p.config, to.Exchange) }
	case topology.IsLastingQueue(p.config, to):
		p.watchInbox(to)
		batch.Redeclare = func(ctx context.Context) error {
			if err := p.declarer.Destination(ctx, link, p.config, topic); err != nil {
				return fmt.Errorf("%w: %w", ErrUnroutable, err)
			}
			return nil
		}
	}
	if err := p.backend.Publish(p.calls, link, batch, prepared.Requests); err != nil {
		return err
	}
	for i := range batch.Messages {
		if m := &batch.Messages[i]; m.Wait > 0 {
			p.hooks.Scheduled(observe.Scheduled{Topic: topic, UUID: messages[i].UUID, Delay: m.Wait, Hops: m.Hops})
		}
	}
	return nil
}

// Ready returns nil while Publish can be expected to work, and otherwise the
// reason: [ErrClosed], [ErrNotConnected] or [ErrBlocked]. It does no I/O, so it
// suits a readiness probe. The broker tells a connection of an alarm when that next publishes.
func (p *Publisher) Ready() error { return p.ready() }

// watchInbox has the publisher stand for a destination's inbox if there ever is one.
// What an earlier run left there may have no other program to deliver it.
func (p *Publisher) watchInbox(to plan.Destination) {
	const mostWatched = 1000 // Each costs a small message every few seconds.
	if _, watched := p.watched.Load(to.Owner()); watched || p.watchedCount.Load() >= mostWatched {
		return
	}
	p.watched.Store(to.Owner(), true)
	p.watchedCount.Add(1)
	// A program that publishes and ends at once should not be elected on its way out.
	time.AfterFunc(time.Second, func() { p.inboxes.Watch(to) })
}

// declareOnce declares an exchange, unless this publisher has done so on this connection.
func (p *Publisher) declareOnce(link *transport.Link, exchange string) error {
	if _, declared := p.exchanges.Of(link).Load(exchange); declared {
		return nil
	}
	err := p.declarer.Exchange(p.calls, link, p.config, exchange)
	if err == nil {
		p.exchanges.Of(link).Store(exchange, true)
	}
	return err
}

// Close gives calls under way 3 seconds to finish. It may be called again.
// Plain delays need no running program, but keyed messages need a dispatcher.
//
// While subscriptions to the same URL are shutting down, it first waits for
// their handlers, whose output a Router still has to publish.
func (p *Publisher) Close() error {
	if !p.Closed() {
		consume.AwaitHandlers(p.config.Connection.AmqpURI)
	}
	p.close()
	p.exchanges.Reset(p.main.Current())
	return nil
}

// ExpireAfter gives a message a time to live, counted from when it is due. A
// subscriber that gets it later moves it to the dead letters, unhandled.
func ExpireAfter(msg *message.Message, ttl time.Duration) {
	msg.Metadata.Set(outbound.TTLKey, ttl.String())
}
