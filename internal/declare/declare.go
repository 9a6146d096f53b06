// Package declare makes planned queues, exchanges and bindings exist on a broker.
package declare

import (
	"context"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// On declares one object on a channel.
func On(ch *amqp091.Channel, o plan.Object) (err error) {
	switch {
	case o.Kind == plan.Queue:
		_, err = ch.QueueDeclare(o.Name, !o.Transient, o.AutoDelete, false, false, o.Arguments)
	case o.Kind == plan.Exchange:
		err = ch.ExchangeDeclare(o.Name, o.Type, !o.Transient, o.AutoDelete, o.Internal, false, o.Arguments)
	case o.ToExchange:
		err = ch.ExchangeBind(o.Name, o.Key, o.Source, false, o.Arguments)
	default:
		err = ch.QueueBind(o.Name, o.Key, o.Source, false, o.Arguments)
	}
	return err
}

// Objects declares objects in order.
func Objects(ctx context.Context, link *transport.Link, objects ...plan.Object) error {
	for _, o := range objects {
		err := link.Do(ctx, func(ch *amqp091.Channel) error { return On(ch, o) })
		if err != nil && (!o.AcceptExisting || transport.Code(err) != amqp091.PreconditionFailed) {
			return Advise("declare "+o.String(), err)
		}
	}
	return nil
}

// Verify checks that a queue or exchange exists. AMQP cannot see a binding.
func Verify(ctx context.Context, link *transport.Link, o plan.Object) error {
	if o.Kind == plan.Binding {
		return nil
	}
	err := link.Do(ctx, func(ch *amqp091.Channel) (err error) {
		if o.Kind == plan.Exchange {
			return ch.ExchangeDeclarePassive(o.Name, o.Type, true, false, false, false, nil)
		}
		_, err = ch.QueueDeclarePassive(o.Name, true, false, false, false, nil)
		return err
	})
	if transport.Code(err) == amqp091.NotFound {
		return fmt.Errorf("%s is %w: have an operator import the output of `millpond topology export`: %w", o, transport.ErrMissing, err)
	}
	return Advise("look up "+o.String(), err)
}

// Advise says what failed and, where the broker's refusal tells, what to do.
func Advise(action string, err error) error {
	if err == nil {
		return nil
	}
	var advice string
	switch transport.Code(err) {
	case amqp091.AccessRefused:
		advice = "; grant the permission, or have an operator import the output of `millpond topology export` and use WithoutDeclare"
	case amqp091.PreconditionFailed:
		advice = "; if it exists with other settings, match them in the Config or use another name"
	}
	return fmt.Errorf("%s: %w%s", action, err, advice)
}
