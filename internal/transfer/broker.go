package transfer

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/dispatcher/election"
	"github.com/millpond-go/millpond/internal/inboxes"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/sender"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Broker is the vhost at one end of a transfer. It owns a ladder and a client of
// the inboxes, which is the dispatcher of those that have no other. It does not own its connections.
type Broker struct {
	conns   transport.Pair
	prefix  plan.Prefix
	ladder  *ladder.Ladder
	inboxes *inboxes.Client
	sender  *sender.Sender
	// bound has the queues whose way back has been declared.
	bound sync.Map
	// dispatchers has, by inbox, the function that asks its dispatcher once.
	dispatchers sync.Map
}

// BrokerConfig describes one end of a transfer.
type BrokerConfig struct {
	Conns          transport.Pair
	Prefix         plan.Prefix
	WithoutDeclare bool
	// IsSource keeps what waits again on the rungs, where the next transfer can reach it.
	IsSource bool
}

// NewBroker makes no request. The caller closes the broker before its connections.
func NewBroker(config BrokerConfig) *Broker {
	conns := config.Conns
	layout := plan.DefaultConfig()
	layout.Prefix = config.Prefix
	layout.WithoutNative = config.IsSource
	// The time that messages have left is nobody's usual delay, and earns no queues of its own.
	layout.Spreading = plan.SpreadNever
	lanes := ladder.New(conns.Publish, ladder.Config{Config: layout, WithoutDeclare: config.WithoutDeclare, Logger: watermill.NopLogger{}})
	client := inboxes.New(inboxes.Config{Config: election.Config{Ladder: lanes, CloseGrace: conns.Publish.Timeout()}})
	return &Broker{
		conns: conns, prefix: config.Prefix, ladder: lanes, inboxes: client,
		sender: &sender.Sender{Delayer: lanes, Ladder: lanes, Inboxes: client},
	}
}

// Close lets a dispatcher finish the work in hand.
func (b *Broker) Close() {
	b.inboxes.Close()
	b.ladder.Close()
}

// Pour moves the held messages that a queue has caught into the queue that
// plan.Prefix.Caught names, so that the first can be deleted.
func (b *Broker) Pour(ctx context.Context, from string) error {
	out, err := b.conns.Publish.Link(ctx)
	if err != nil {
		return err
	}
	return b.readQueues(ctx, []string{from}, func(ctx context.Context, _ string, page []amqp091.Delivery) (bool, error) {
		copies := make([]transport.Message, len(page))
		for i, raw := range page {
			d, record := open(raw)
			copies[i] = transport.Message{Publishing: wire.Copy(d, addressHeld(raw, record)), Key: b.prefix.Caught(), IfUnroutable: transport.Fail}
			if mark, marked := raw.Headers[headerMark]; marked {
				copies[i].Headers[headerMark] = mark
			}
		}
		err := out.Send(ctx, transport.Batch{Messages: copies})
		return err == nil, err
	}, func() {})
}
