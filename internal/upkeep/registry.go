package upkeep

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// AMQP cannot list queues. So each program writes the names of those that it uses
// to the registry queue, whose one active consumer renews them all, also once
// their users have gone.

// Keep has queues renewed, so that they do not expire while they have no consumer.
func (k *Keeper) Keep(ctx context.Context, link *transport.Link, queues ...string) error {
	if k.config.WithoutDeclare {
		return nil
	}
	k.start()
	return k.Register(ctx, link, queues...)
}

// Register lists queues in the registry. If only the registry is at fault it
// returns nil: this program then renews them itself, and tries again later.
func (k *Keeper) Register(ctx context.Context, link *transport.Link, queues ...string) (err error) {
	listed := false
	if !k.config.WithoutDeclare {
		err = k.writeRegistry(ctx, link, queues)
		k.config.Report(ctx, "list queues in the registry", k.config.Prefix.Registry(), err)
		listed = err == nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, queue := range queues {
		k.own[queue] = &ownQueue{listed: listed, due: time.Now().Add(k.sweepPause(0))}
	}
	if declare.IsRefusal(err) || errors.Is(err, transport.ErrNoLeader) || errors.Is(err, transport.ErrRejected) || errors.Is(err, transport.ErrUnroutable) {
		return nil
	}
	return err
}

func (k *Keeper) ensureRegistry(ctx context.Context, link *transport.Link) error {
	if err := k.Declared.Ensure(ctx, link, nil, k.config.Prefix.RegistryObjects()...); err != nil {
		return err
	}
	if k.Declared.Leaderless(link)[k.config.Prefix.Registry()] {
		return transport.ErrNoLeader
	}
	return nil
}

// writeRegistry adds one message to the registry, with a queue's name on each line.
func (k *Keeper) writeRegistry(ctx context.Context, link *transport.Link, queues []string) error {
	if err := k.ensureRegistry(ctx, link); err != nil {
		return err
	}
	list := amqp091.Publishing{ContentType: "text/plain", Body: []byte(strings.Join(queues, "\n"))}
	return link.Send(ctx, transport.Batch{
		Messages: []transport.Message{{Publishing: list, Exchange: k.config.Prefix.Registry(), IfUnroutable: transport.Redeclare}},
		Redeclare: func([]transport.Message) error {
			k.Declared.Forget(link, k.config.Prefix.RegistryObjects()...)
			return k.ensureRegistry(ctx, link)
		},
	})
}

// serveRegistry consumes the registry until that fails, and renews what is listed
// while it is the active consumer.
//
// It keeps the registry's messages unacked, so that a successor gets them. Each
// round replaces them with one, long before the consumer timeout.
func (k *Keeper) serveRegistry(ctx context.Context, link *transport.Link) error {
	listed := map[string]bool{}
	defer k.afterLosingRegistry(link, listed)
	if err := k.ensureRegistry(ctx, link); err != nil {
		return err
	}
	consumer, err := link.Consume(ctx, transport.ConsumeOptions{Queue: k.config.Prefix.Registry(), Prefetch: batchSize})
	if err != nil {
		return err
	}
	defer consumer.Channel.Close()

	var (
		unacked   []amqp091.Delivery
		nextRound <-chan time.Time // nil until this consumer is the active one
	)
	for {
		batch, err := consumer.Batch(ctx, batchSize, batchWindow, nextRound)
		if err != nil {
			return err
		}
		unacked = append(unacked, batch...)
		for _, d := range batch {
			readList(k.config.Prefix, d.Body, listed)
		}
		isRound := nextRound == nil || len(batch) == 0
		if isRound {
			for _, gone := range k.RenewAll(ctx, link, slices.Sorted(maps.Keys(listed))) {
				delete(listed, gone)
			}
			nextRound = time.After(k.sweepPause(len(listed)))
		}
		if len(unacked) == 0 || !isRound && len(unacked) < batchSize/2 {
			continue
		}
		if err := k.writeRegistry(ctx, link, slices.Sorted(maps.Keys(listed))); err != nil {
			k.config.Report(ctx, "rewrite the registry", k.config.Prefix.Registry(), err)
			continue
		}
		if unacked[len(unacked)-1].Ack(true) == nil { // Otherwise Batch gives the reason.
			unacked = nil
		}
	}
}

// afterLosingRegistry has all that this program knows listed again, since the registry may have been deleted.
func (k *Keeper) afterLosingRegistry(link *transport.Link, listed map[string]bool) {
	k.Declared.Forget(link, k.config.Prefix.RegistryObjects()...)
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, queue := range slices.AppendSeq(slices.Collect(maps.Keys(k.own)), maps.Keys(listed)) {
		if k.own[queue] == nil {
			k.own[queue] = &ownQueue{due: time.Now().Add(k.sweepPause(0))}
		}
		k.own[queue].listed = false
	}
}

// readList adds the names in a message of the registry to listed. It takes only those of our own queues.
func readList(prefix plan.Prefix, body []byte, listed map[string]bool) {
	for line := range strings.Lines(string(body)) {
		queue := strings.TrimRight(line, "\r\n")
		ours := strings.HasPrefix(queue, prefix.Root()) || plan.IsDead(queue)
		if ours && wire.CheckName("queue", queue) == nil {
			listed[queue] = true
		}
	}
}
