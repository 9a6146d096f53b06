package topology

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Declarer declares the user's objects through the Config's TopologyBuilder,
// exactly as watermill-amqp would. What the broker might answer by closing the
// connection is tried on a spare one first.
type Declarer struct {
	Conn           *transport.Conn
	Logger         watermill.LoggerAdapter
	WithoutDeclare bool
}

// Queue declares a subscription's queue, exchange and binding.
func (d Declarer) Queue(ctx context.Context, link *transport.Link, q Queue) error {
	if d.WithoutDeclare {
		return declare.Verify(ctx, link, plan.Object{Kind: plan.Queue, Name: q.Name})
	}
	if q.Exchange != "" && isUnusual(q.Config) {
		if err := d.Exchange(ctx, link, q.Config, q.Exchange); err != nil {
			return err
		}
	}
	if builder, ours := q.Config.TopologyBuilder.(DeadLetterBuilder); ours {
		// Out here a dead-letter queue that exists with other settings can be adopted.
		var objects []plan.Object
		objects, q.Config = withDeadLetters(q.Name, q.Config)
		if err := declare.Objects(ctx, link, objects...); err != nil || plan.IsDead(q.Name) {
			return err
		}
		q.Config.TopologyBuilder = builder.TopologyBuilder
	}
	build := func(link *transport.Link) error {
		return link.Do(ctx, func(ch *amqp091.Channel) error {
			return q.Config.TopologyBuilder.BuildTopology(ch, q.Name, q.Exchange, q.Config, d.Logger)
		})
	}
	var err error
	if queue := q.Config.Queue; !queue.Durable && !queue.Exclusive && link.Major() >= 4 {
		if err = d.Conn.Spare(ctx, build); err != nil && strings.Contains(err.Error(), "transient_nonexcl_queues") {
			return fmt.Errorf("declare queue %s: this broker refuses queues that are neither durable nor exclusive; "+
				"set Queue.Durable or Queue.Exclusive, or use a millpond preset: %w", plan.Quote(q.Name), err)
		}
	} else {
		err = build(link)
	}
	if plan.IsDead(q.Name) && transport.Code(err) == amqp091.PreconditionFailed {
		// Dead letters are read with any Config, whatever kind of queue that describes.
		return declare.Verify(ctx, link, plan.Object{Kind: plan.Queue, Name: q.Name})
	}
	return declare.Advise("declare queue "+plan.Quote(q.Name), err)
}

// Exchange declares an exchange that is published to.
func (d Declarer) Exchange(ctx context.Context, link *transport.Link, config amqp.Config, name string) error {
	if d.WithoutDeclare {
		return declare.Verify(ctx, link, Exchange(config, name))
	}
	onLink := func(link *transport.Link) error {
		return declare.Advise("declare exchange "+plan.Quote(name), link.Do(ctx, func(ch *amqp091.Channel) error {
			return config.TopologyBuilder.ExchangeDeclare(ch, name, config)
		}))
	}
	if isUnusual(config) {
		return d.Conn.Spare(ctx, onLink)
	}
	return onLink(link)
}

// isUnusual is true of an exchange type that the broker may not know.
func isUnusual(config amqp.Config) bool {
	return !slices.Contains([]string{"", "direct", "fanout", "topic", "headers"}, config.Exchange.Type)
}
