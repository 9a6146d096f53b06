package declare

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// cleanUpWait is how long a caller waits for the deletion of an abandoned queue.
// One with no leader takes the broker 5 s, and the request goes on by itself.
const cleanUpWait = 100 * time.Millisecond

// unfinished holds the names of the scratch queues that a connection may have left behind.
var unfinished transport.PerConn[sync.Map]

// makeScratch has create make a queue, under one of so many names that no other program is using, and deletes it.
func makeScratch(ctx context.Context, link *transport.Link, prefix plan.Prefix, names int, create func(*amqp091.Channel, plan.Object) error) error {
	for {
		scratch := prefix.Scratch(rand.N(names))
		err := deleteScratch(ctx, link, scratch.Name, func(ch *amqp091.Channel) error {
			unfinished.Of(link).Store(scratch.Name, link)
			return create(ch, scratch)
		})
		if transport.Code(err) != amqp091.ResourceLocked {
			return err
		}
	}
}

// deleteAbandoned deletes the scratch queues that earlier links were making when
// they were lost. If the broker was killed, such a queue has no leader. It would
// never expire, and every change of a policy would wait 30 s for it.
func deleteAbandoned(ctx context.Context, link *transport.Link) {
	ctx, cancel := context.WithTimeout(ctx, cleanUpWait)
	defer cancel()
	for key, maker := range unfinished.Of(link).Range {
		if name, _ := key.(string); maker != link {
			// If this fails, the next link tries again.
			unfinished.Of(link).Store(name, link)
			_ = deleteScratch(ctx, link, name, func(*amqp091.Channel) error { return nil })
		}
	}
}

// deleteScratch calls first before it deletes. An exclusive queue locks the name
// meanwhile: a broker closes the connection that declares a queue while another deletes it.
func deleteScratch(ctx context.Context, link *transport.Link, name string, first func(*amqp091.Channel) error) error {
	lock := name + ".lock"
	unlock := func(ch *amqp091.Channel) error {
		_, err := ch.QueueDelete(lock, false, false, false)
		return err
	}
	err := link.Request(ctx, func(ch *amqp091.Channel) error {
		if _, err := ch.QueueDeclare(lock, false, false, true, false, amqp091.Table{plan.ArgQueueType: "classic"}); err != nil {
			return err
		}
		if err := first(ch); err != nil {
			return err
		}
		if _, err := ch.QueueDelete(name, false, false, false); err != nil {
			return err
		}
		unfinished.Of(link).Delete(name)
		return unlock(ch)
	})
	if transport.Code(err) == amqp091.PreconditionFailed {
		// The lock may have taken the last place under a limit on queues.
		_ = link.Request(ctx, unlock)
	}
	return err
}
