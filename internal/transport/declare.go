package transport

import (
	"context"
	"errors"
	"fmt"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// ErrMissing marks a queue or exchange that does not exist.
var ErrMissing = errors.New("missing on the broker")

// DeclareOn declares one object on a channel.
func DeclareOn(ch *amqp091.Channel, o plan.Object) (err error) {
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

// Declare declares objects in order.
func (l *Link) Declare(ctx context.Context, objects ...plan.Object) error {
	for _, o := range objects {
		err := l.Do(ctx, func(ch *amqp091.Channel) error { return DeclareOn(ch, o) })
		if err != nil && (!o.Adopt || Code(err) != amqp091.PreconditionFailed) {
			return Advise("declare "+o.String(), err)
		}
	}
	return nil
}

// Verify checks that a queue or exchange exists. AMQP cannot see a binding.
func (l *Link) Verify(ctx context.Context, o plan.Object) error {
	if o.Kind == plan.Binding {
		return nil
	}
	err := l.Do(ctx, func(ch *amqp091.Channel) (err error) {
		if o.Kind == plan.Exchange {
			return ch.ExchangeDeclarePassive(o.Name, o.Type, true, false, false, false, nil)
		}
		_, err = ch.QueueDeclarePassive(o.Name, true, false, false, false, nil)
		return err
	})
	if Code(err) == amqp091.NotFound {
		return fmt.Errorf("%s is %w: have an operator import the output of `millpond topology export`: %w", o, ErrMissing, err)
	}
	return Advise("look up "+o.String(), err)
}

// Ready is how many messages a queue has for its consumers.
func (l *Link) Ready(ctx context.Context, queue string) (int, error) {
	var found amqp091.Queue
	err := l.Do(ctx, func(ch *amqp091.Channel) (err error) {
		found, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err
	})
	switch {
	case Code(err) == amqp091.NotFound:
		return 0, fmt.Errorf("queue %s is %w: %w", plan.Quote(queue), ErrMissing, err)
	case err != nil:
		return 0, err
	}
	return found.Messages, nil
}

// Advise says what failed and, where the broker's refusal tells, what to do.
func Advise(action string, err error) error {
	if err == nil {
		return nil
	}
	var advice string
	switch Code(err) {
	case amqp091.AccessRefused:
		advice = "; grant the permission, or have an operator import the output of `millpond topology export` and use WithoutDeclare"
	case amqp091.PreconditionFailed:
		advice = "; if it exists with other settings, match them in the Config or use another name"
	}
	return fmt.Errorf("%s: %w%s", action, err, advice)
}
