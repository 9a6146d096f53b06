package upkeep

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

const (
	// batchSize is the prefetch on the parked queue and the registry, and so the largest batch.
	batchSize = 256
	// batchWindow is how long a batch waits for more after its first delivery.
	batchWindow = 20 * time.Millisecond
)

// mendForever mends until the consumer or ctx ends.
func (k *Keeper) mendForever(ctx context.Context, link *transport.Link) error {
	parked := k.config.Prefix.Parked()
	if err := k.Declared.Ensure(ctx, link, nil, k.config.Prefix.ParkedObjects()...); err != nil {
		return err
	}
	if k.Declared.Leaderless(link)[parked] {
		return nil // Each sweep reports it.
	}
	// The queue's deletion is one of the things that end a consumer.
	defer k.Declared.Forget(link, k.config.Prefix.ParkedObjects()...)
	pauses := newPauses()
	return k.Mend(ctx, MendParams{From: link, To: link, Most: math.MaxInt, OnBatch: func(m Mended) {
		k.config.Logger.Info("Mended parked messages", watermill.LogFields{
			"scheduled": m.Scheduled, "still_parked": m.StillParked, "unaddressed": m.Unaddressed,
		})
		k.config.Report(ctx, "declare the route of a parked message", parked, m.Refusal)
		if m.parkedBefore {
			transport.Sleep(ctx, pauses.NextBackOff())
		} else {
			pauses.Reset()
		}
	}})
}

// MendParams says where and for how long to mend.
type MendParams struct {
	// From takes the parked messages, and To publishes their copies.
	From, To *transport.Link
	// Most is how many messages to take.
	Most int
	// Lull ends the work when no message has come for this long. With zero it never does.
	Lull time.Duration
	// OnBatch is called after each batch.
	OnBatch func(Mended)
}

// Mend schedules parked messages for their original due time. When ctx ends it
// finishes the batch in hand, so that nothing is duplicated, unless the keeper closes.
func (k *Keeper) Mend(ctx context.Context, params MendParams) error {
	consumer, err := params.From.Consume(ctx, transport.ConsumeOptions{Queue: k.config.Prefix.Parked(), Prefetch: min(params.Most, batchSize)})
	if err != nil {
		return err
	}
	defer consumer.Channel.Close()
	for left := params.Most; left > 0 && ctx.Err() == nil; {
		var giveUp <-chan time.Time
		if params.Lull > 0 {
			giveUp = time.After(params.Lull)
		}
		batch, err := consumer.Batch(ctx, min(left, batchSize), batchWindow, giveUp)
		if len(batch) == 0 {
			return err
		}
		mended, err := k.mendBatch(k.tasks.Context(), params.To, batch)
		if err != nil {
			return err
		}
		if err := batch[len(batch)-1].Ack(true); err != nil {
			return cmp.Or(consumer.Channel.Err(), err)
		}
		left -= len(batch)
		params.OnBatch(mended)
	}
	return context.Cause(ctx)
}

// Mended is what became of some parked messages.
type Mended struct {
	// Scheduled messages are on their way again.
	Scheduled int
	// StillParked messages went to the back of the parked queue, because the
	// broker refused what they need. Refusal is one such answer.
	StillParked int
	Refusal     error
	// Unaddressed messages lack our headers, and are now dead letters of the parked queue.
	Unaddressed int
	// parkedBefore is set if a message had been mended already, and so may be going round in circles.
	parkedBefore bool
}

// mendBatch returns nil once each message has a confirmed copy.
func (k *Keeper) mendBatch(ctx context.Context, link *transport.Link, parked []amqp091.Delivery) (Mended, error) {
	// Something was missing, so nothing that was declared before can be trusted.
	k.foreign.ForgetAll(link)
	m := &mending{
		// Other programs' messages need not fit our fixed delays.
		planner: plan.NewPlanner(plan.Config{Prefix: k.config.Prefix, MaxRounding: min(k.config.MaxRounding, plan.DefaultMaxRounding)}),
		objects: k.foreign, link: link, refused: map[plan.Destination]bool{},
	}
	failedRoutes := map[string]bool{}
	for _, d := range parked {
		if !failedRoutes[d.RoutingKey] {
			failedRoutes[d.RoutingKey] = true
			k.Declared.ForgetRoute(link, d.RoutingKey)
		}
		if d.RoutingKey == plan.ProbeKey && len(d.Body) == 0 {
			k.Declared.Forget(link, k.config.Prefix.ProbeObjects()...)
			continue
		}
		if err := m.add(ctx, d); err != nil {
			return Mended{}, err
		}
	}
	if err := link.Send(ctx, transport.Batch{Messages: m.copies}); err != nil {
		return Mended{}, fmt.Errorf("schedule parked messages: %w", err)
	}
	return m.outcome, nil
}

// mending is one batch of parked messages.
type mending struct {
	planner *plan.Planner
	objects *declare.Cache
	link    *transport.Link
	refused map[plan.Destination]bool
	copies  []transport.Message
	outcome Mended
}

func (m *mending) add(ctx context.Context, raw amqp091.Delivery) error {
	parkedQueue := m.planner.Prefix.Parked()
	record := wire.Read(raw.Headers)
	d, _ := wire.Open(raw, parkedQueue)
	if record.Mode == "" || record.Due.IsZero() {
		m.outcome.Unaddressed++
		letter := wire.SealDeadLetter(d, wire.Death{
			Cause: wire.CauseUndecodable, At: time.Now(),
			Reason: "the message names no due time or no destination in its headers",
		})
		m.copies = append(m.copies, transport.Message{Publishing: letter, Exchange: plan.DeadName(parkedQueue), IfUnroutable: transport.Fail})
		return m.objects.Ensure(ctx, m.link, nil, plan.DeadObjects(parkedQueue, false)...)
	}

	m.outcome.parkedBefore = m.outcome.parkedBefore || record.Parked > 0
	record.Parked++
	out := transport.Message{Publishing: wire.Copy(d, record), Exchange: parkedQueue, IfUnroutable: transport.Fail}
	route, err := m.route(ctx, raw, record)
	switch {
	case err == nil:
		m.outcome.Scheduled++
		out.Exchange = route.Exchange
		out.Key = route.Key
	case declare.IsRefusal(err):
		m.outcome.StillParked++
		m.outcome.Refusal = err
	default:
		return err
	}
	m.copies = append(m.copies, out)
	return nil
}

func (m *mending) route(ctx context.Context, raw amqp091.Delivery, record wire.Record) (plan.Route, error) {
	to := record.Destination()
	if m.refused[to] {
		return plan.Route{}, m.outcome.Refusal
	}
	if err := m.restore(ctx, plan.RungHops(raw.RoutingKey)...); err != nil {
		return plan.Route{}, err
	}
	route, err := m.planner.Route(min(time.Until(record.Due), plan.MaxDelay), to, plan.IsUrgent(raw.Priority))
	if err != nil {
		return plan.Route{}, err
	}
	routes := []plan.Route{route}
	err = m.objects.EnsureRoutes(ctx, m.link, m.planner, routes)
	if hop, named := plan.LaneHop(raw.RoutingKey, routes[0].Lane()); named && err == nil {
		err = m.restore(ctx, hop) // The new route may enter the lane from another level.
	}
	m.refused[to] = declare.IsRefusal(err)
	return routes[0], err
}

// restore makes hops of a route that has failed, for the messages behind the parked one.
// Their publisher may be another program, which does not learn of the failure.
func (m *mending) restore(ctx context.Context, hops ...plan.Hop) error {
	err := m.objects.Ensure(ctx, m.link, hops)
	if errors.Is(err, transport.ErrNoLeader) {
		return nil // The new route goes round such a queue.
	}
	return err
}
