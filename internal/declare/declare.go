// Package declare makes planned queues, exchanges and bindings exist on a broker.
//
// No message enters a queue before that queue would outlast a kill of the broker:
// queues and exchanges come first, then [Save], and bindings last. [Cache] does
// that once for each connection, and steers routes round queues that have no leader.
package declare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// On declares one object on a channel.
func On(ch *amqp091.Channel, o plan.Object) (err error) {
	o.Arguments = o.AllArguments()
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

// Objects declares queues and exchanges in order, saves the quorum queues among
// them, and only then binds. So no message enters a queue that a kill would lose.
// Saving takes some milliseconds, so pass all objects in one call.
func Objects(ctx context.Context, link *transport.Link, prefix plan.Prefix, objects ...plan.Object) error {
	ends, bindings := plan.SplitBindings(objects)
	if err := Unsaved(ctx, link, ends...); err != nil {
		return err
	}
	if slices.ContainsFunc(ends, func(o plan.Object) bool { return mayBeUnsaved(ctx, link, o) }) {
		if err := Save(ctx, link, prefix); err != nil {
			return err
		}
	}
	return Unsaved(ctx, link, bindings...)
}

// mayBeUnsaved is true of a quorum queue that has neither messages nor consumers.
// Programs give it those only once they have saved it.
func mayBeUnsaved(ctx context.Context, link *transport.Link, o plan.Object) bool {
	if !o.IsQuorumQueue() {
		return false
	}
	state, err := link.Inspect(ctx, o.Name)
	return err != nil || state.Messages+state.Consumers == 0
}

// Unsaved declares objects in order. If one is a quorum queue, the caller must Save.
func Unsaved(ctx context.Context, link *transport.Link, objects ...plan.Object) error {
	for _, o := range objects {
		err := link.Request(ctx, func(ch *amqp091.Channel) error { return On(ch, o) })
		if transport.Code(err) == amqp091.PreconditionFailed {
			if o.AcceptExisting {
				continue
			}
			if o.NewArguments != nil {
				older := o
				older.NewArguments = nil
				err = link.Request(ctx, func(ch *amqp091.Channel) error { return On(ch, older) })
			}
		}
		if err != nil {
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
	err := link.Request(ctx, func(ch *amqp091.Channel) (err error) {
		if o.Kind == plan.Exchange {
			return ch.ExchangeDeclarePassive(o.Name, o.Type, true, false, false, false, nil)
		}
		_, err = ch.QueueDeclarePassive(o.Name, true, false, false, false, nil)
		return err
	})
	return explainLookUp(o, link.Version(), err)
}

func explainLookUp(o plan.Object, version string, err error) error {
	switch code := transport.Code(err); {
	case err == nil:
		return nil
	case code == amqp091.NotFound:
		return fmt.Errorf("%s is %w: have an operator import the output of `millpond topology export`: %w", o, transport.ErrMissing, err)
	case code == amqp091.AccessRefused && LookUpNeedsConfigure(version):
		return fmt.Errorf("look up %s: %w; RabbitMQ %s wants the configure permission even for a look-up: "+
			"grant it, or upgrade to 4.2.7, 4.3.1 or later", o, err, version)
	case code == amqp091.AccessRefused:
		return fmt.Errorf("look up %s: %w; grant the user read or write permission on it", o, err)
	}
	return fmt.Errorf("look up %s: %w", o, err)
}

// LookUpNeedsConfigure is true of the releases of RabbitMQ that refuse a passive declare without that permission.
func LookUpNeedsConfigure(version string) bool {
	release, _, _ := strings.Cut(strings.ReplaceAll(version, "+", "-"), "-")
	return release == "4.2.6" || release == "4.3.0"
}

// IsBound tells whether an exchange that exists routes a key to any queue.
// Unlike a look-up, it leaves no line in the broker's log if not, so it may be
// asked again and again. It sends an empty message, which that queue must not mind.
func IsBound(ctx context.Context, link *transport.Link, exchange, key string) (bool, error) {
	fates, err := link.Offer(ctx, []transport.Message{{Exchange: exchange, Key: key, IfUnroutable: transport.Fail}})
	return err == nil && fates[0] != transport.Returned, err
}

// IsRefusal is true of an answer from a broker that is still connected.
func IsRefusal(err error) bool {
	return transport.Code(err) != 0 && !errors.Is(err, transport.ErrNotConnected)
}

// Advise says what failed and, where the broker's refusal tells, what to do.
func Advise(action string, err error) error {
	if err == nil {
		return nil
	}
	var advice string
	switch transport.Code(err) {
	case amqp091.AccessRefused:
		advice = "; grant the permission, or have an operator import the output of `millpond topology export` and use WithoutDeclare " +
			"(in the command, --without-declare)"
	case amqp091.PreconditionFailed:
		advice = "; if it exists with other settings, match them in the Config or use another name"
	}
	return fmt.Errorf("%s: %w%s", action, err, advice)
}
