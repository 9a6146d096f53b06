package upkeep

import (
	"context"
	"errors"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/interval"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// lookEvery is how soon a program notices that another has begun to delay.
const lookEvery = 10 * time.Second

// Resume starts the upkeep as soon as the vhost has a ladder, whoever made it.
func (k *Keeper) Resume() {
	if !k.config.WithoutDeclare {
		k.resumed.Do(func() { k.tasks.Go(k.awaitLadder) })
	}
}

func (k *Keeper) awaitLadder() {
	ctx := k.tasks.Context()
	firstLevel := k.config.Prefix.LevelExchange(plan.Start)
	// A look-up finds a ladder of any release, but writes a line in the broker's log if there is none.
	look := func(ctx context.Context, link *transport.Link) error { return declare.Verify(ctx, link, firstLevel) }
	for !k.started.Load() {
		link, err := k.awaitLink(ctx)
		if err != nil {
			return
		}
		err = look(ctx, link)
		if err == nil {
			// Declaring what exists already shows whether this user may keep it up.
			err = declare.Unsaved(ctx, link, firstLevel)
		}
		switch {
		case err == nil:
			k.start()
			return
		case transport.Code(err) == amqp091.AccessRefused:
			return
		case errors.Is(err, transport.ErrMissing):
			look = k.findRegistry
		default:
			k.config.Report(ctx, "look for the ladder", "", err)
		}
		transport.Sleep(ctx, interval.Of(k.config.Prefix, lookEvery))
	}
}

// findRegistry fails with transport.ErrMissing if the vhost has no registry, and
// leaves no line in the broker's log. It sends the registry an empty list.
func (k *Keeper) findRegistry(ctx context.Context, link *transport.Link) error {
	if k.conn.Ready() != nil {
		return transport.ErrMissing // During an alarm the lists would only pile up.
	}
	exchange := k.config.Prefix.RegistryExchange()
	if err := declare.Unsaved(ctx, link, exchange); err != nil {
		return err
	}
	bound, err := declare.IsBound(ctx, link, exchange.Name, "")
	if err == nil && !bound {
		return transport.ErrMissing
	}
	return err
}
