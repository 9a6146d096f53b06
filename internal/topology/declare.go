package topology

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/singleflight"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// Declarer declares the user's objects through the Config's TopologyBuilder, exactly
// as watermill-amqp would. It owns nothing. What the broker might answer by closing the
// connection is tried on a spare one first.
type Declarer struct {
	Conn           *transport.Conn
	Logger         watermill.LoggerAdapter
	Prefix         plan.Prefix
	WithoutDeclare bool
	// KeepDeadLetters is told of each durable queue that is declared.
	KeepDeadLetters func(queue string)

	// saved has the names of the durable queues that would outlast a kill of the broker: see [declare.Save].
	saved sync.Map
}

// brokerFacts is what one connection has shown, so that declaring again costs no spare one.
type brokerFacts struct {
	exchangeTypes sync.Map // the plugins' types that the broker knows
	// allowsTransient is set once it has taken a queue that is neither durable nor exclusive.
	allowsTransient atomic.Bool
	// destinations lets the publishers that miss one queue share its declaration.
	destinations singleflight.Group
}

var factsOn transport.PerLink[brokerFacts]

// Queue declares a subscription's queue, exchange and binding. Calling it again
// restores what was deleted.
func (d *Declarer) Queue(ctx context.Context, link *transport.Link, q Queue) error {
	// A durable queue counts as new the first time, and again if it has been deleted.
	isNew := !q.Temporary()
	if _, known := d.saved.Load(q.Name); known {
		isNew = !d.WithoutDeclare && isMissing(ctx, link, q)
		if isNew {
			link.PauseAfterDeletion(ctx)
		}
	}
	if err := d.ensure(ctx, link, q); err != nil || !isNew {
		return err
	}
	if !d.WithoutDeclare && q.mayBeQuorum() {
		// Subscribing confirms no message, so it does not wait for a broker that refuses.
		if err := declare.TrySave(ctx, link, d.Prefix); err != nil && !errors.Is(err, declare.ErrCannotSave) {
			return err
		}
	}
	d.saved.Store(q.Name, true)
	d.KeepDeadLetters(q.Name)
	return nil
}

// isMissing tells whether declaring will make a queue.
func isMissing(ctx context.Context, link *transport.Link, q Queue) bool {
	return slices.ContainsFunc(q.Objects(), func(o plan.Object) bool {
		return o.Kind == plan.Queue && errors.Is(declare.Verify(ctx, link, o), transport.ErrMissing)
	})
}

// Destination declares the queue behind the default exchange to which a topic is
// published, as a subscriber with the same Config would.
func (d *Declarer) Destination(ctx context.Context, link *transport.Link, config amqp.Config, topic string) error {
	q, err := QueueOf(config, topic)
	if err != nil {
		return err
	}
	if key := config.Publish.GenerateRoutingKey(topic); key != q.Name {
		return fmt.Errorf("queue %s is %w, and the Config describes only %s: subscribe to it first",
			plan.Quote(key), transport.ErrMissing, plan.Quote(q.Name))
	}
	_, err, _ = factsOn.Of(link).destinations.Do(q.Name, func() (any, error) {
		err := d.ensure(ctx, link, q)
		if transport.Code(err) == amqp091.PreconditionFailed && declare.Verify(ctx, link, q.object()) == nil {
			err = nil // A subscriber has just made it in its own way.
		}
		if err != nil || d.WithoutDeclare || !q.mayBeQuorum() {
			return nil, err
		}
		return nil, declare.Save(ctx, link, d.Prefix)
	})
	return err
}

// ensure declares a queue with its exchange and its dead letters, or looks it up under WithoutDeclare.
func (d *Declarer) ensure(ctx context.Context, link *transport.Link, q Queue) error {
	if d.WithoutDeclare {
		return declare.Verify(ctx, link, q.object())
	}
	if q.Exchange != "" && needsPlugin(q.Config) {
		if err := d.Exchange(ctx, link, q.Config, q.Exchange); err != nil {
			return err
		}
	}
	if builder, ours := q.Config.TopologyBuilder.(DeadLetterBuilder); ours {
		// The builder has one channel, which a refusal closes. Declared here, a
		// dead-letter queue that exists with other settings can be accepted.
		var objects []plan.Object
		objects, q.Config = withDeadLetters(q.Name, q.Config)
		if err := declare.Unsaved(ctx, link, objects...); err != nil || plan.IsDead(q.Name) {
			return err
		}
		q.Config.TopologyBuilder = builder.TopologyBuilder
	}
	err := d.build(ctx, link, q)
	if plan.IsDead(q.Name) && transport.Code(err) == amqp091.PreconditionFailed {
		// Dead letters are read with any Config, whatever kind of queue that describes.
		return declare.Verify(ctx, link, q.object())
	}
	return declare.Advise("declare queue "+plan.Quote(q.Name), err)
}

// build runs the TopologyBuilder. RabbitMQ 4.3 closes the connection that declares a
// queue which is neither durable nor exclusive, so the first such one is tried on a spare.
func (d *Declarer) build(ctx context.Context, link *transport.Link, q Queue) error {
	build := func(link *transport.Link) error {
		return runBuilder(ctx, link, func(ch *amqp091.Channel) error {
			return q.Config.TopologyBuilder.BuildTopology(ch, q.Name, q.Exchange, q.Config, d.Logger)
		})
	}
	allowed := &factsOn.Of(link).allowsTransient
	if q.Config.Queue.Durable || q.Config.Queue.Exclusive || !link.AtLeast(4, 0) || allowed.Load() {
		return build(link)
	}
	err := d.Conn.Spare(ctx, build)
	if err != nil && strings.Contains(err.Error(), "transient_nonexcl_queues") {
		return fmt.Errorf("this broker refuses queues that are neither durable nor exclusive; "+
			"set Queue.Durable or Queue.Exclusive, or use a millpond preset: %w", err)
	}
	allowed.Store(err == nil)
	return err
}

// Exchange declares an exchange that is published to.
func (d *Declarer) Exchange(ctx context.Context, link *transport.Link, config amqp.Config, name string) error {
	if d.WithoutDeclare {
		return declare.Verify(ctx, link, Exchange(config, name))
	}
	onLink := func(link *transport.Link) error {
		return declare.Advise("declare exchange "+plan.Quote(name), runBuilder(ctx, link, func(ch *amqp091.Channel) error {
			return config.TopologyBuilder.ExchangeDeclare(ch, name, config)
		}))
	}
	types := &factsOn.Of(link).exchangeTypes
	if _, known := types.Load(config.Exchange.Type); known || !needsPlugin(config) {
		return onLink(link)
	}
	if err := d.Conn.Spare(ctx, onLink); err != nil {
		return err
	}
	types.Store(config.Exchange.Type, true)
	return nil
}

// runBuilder ends with a request that has an answer, and so hears of a refusal
// that the builder did not wait for.
func runBuilder(ctx context.Context, link *transport.Link, build func(*amqp091.Channel) error) error {
	return link.Request(ctx, func(ch *amqp091.Channel) error {
		if err := build(ch); err != nil {
			return err
		}
		return ch.Qos(0, 0, false)
	})
}

// needsPlugin is true of an exchange type that is not built in, so that the broker may not know it.
func needsPlugin(config amqp.Config) bool {
	return !slices.Contains([]string{"", "direct", "fanout", "topic", "headers"}, config.Exchange.Type)
}
