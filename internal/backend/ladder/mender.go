package ladder

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// consumeParked mends until the consumer or ctx ends.
func (l *Ladder) consumeParked(ctx context.Context, link *transport.Link) error {
	if err := l.objects.ensure(ctx, link, nil, l.Prefix.ParkedObjects()); err != nil {
		return err
	}
	if l.objects.leaderless(link)[l.Prefix.Parked()] {
		return nil // Each sweep reports it.
	}
	// The queue's deletion is one of the things that end a consumer.
	defer l.objects.forget(l.Prefix.ParkedObjects())
	feed, err := consume(ctx, link, l.Prefix.Parked())
	if err != nil {
		return err
	}
	defer feed.close()

	pauses := newPauses()
	for {
		batch, open := feed.gather(ctx, nil)
		if !open {
			return nil
		}
		if slices.ContainsFunc(batch, wasParkedBefore) {
			transport.Sleep(ctx, pauses.NextBackOff())
		} else {
			pauses.Reset()
		}
		outcome, err := l.Mend(ctx, link, batch)
		if err != nil {
			return err
		}
		l.config.Logger.Info("Mended parked messages", watermill.LogFields{
			"scheduled": outcome.Scheduled, "still_parked": outcome.StillParked, "unaddressed": outcome.Unaddressed,
		})
		l.config.report(ctx, "declare the route of a parked message", l.Prefix.Parked(), outcome.Refusal)
		if err := batch[len(batch)-1].Ack(true); err != nil {
			return err
		}
	}
}

func wasParkedBefore(d amqp091.Delivery) bool { return wire.Read(d.Headers).Parked > 0 }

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
}

// Mend schedules parked messages for their original due time. Once it returns
// nil each has a confirmed copy, and the caller acks them.
func (l *Ladder) Mend(ctx context.Context, link *transport.Link, parked []amqp091.Delivery) (Mended, error) {
	m := l.newMending(link)
	failedRoutes := map[string]bool{}
	for _, d := range parked {
		if !failedRoutes[d.RoutingKey] {
			failedRoutes[d.RoutingKey] = true
			l.objects.forgetRoute(d.RoutingKey)
		}
		if d.RoutingKey == plan.ProbeKey && len(d.Body) == 0 {
			l.objects.forget(l.Prefix.ProbeObjects())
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

// mending is one batch of parked messages. It trusts nothing that was declared before it.
type mending struct {
	*router
	link    *transport.Link
	refused map[plan.Destination]bool
	copies  []transport.Message
	outcome Mended
}

func (l *Ladder) newMending(link *transport.Link) *mending {
	// Other programs' messages need not fit our fixed delays.
	planner := plan.NewPlanner(plan.Config{Prefix: l.Prefix, MaxRounding: min(l.MaxRounding, plan.DefaultMaxRounding)})
	return &mending{
		router: &router{planner: planner, objects: newDeclarations(l.config, l.registry.add)},
		link:   link, refused: map[plan.Destination]bool{},
	}
}

func (m *mending) add(ctx context.Context, raw amqp091.Delivery) error {
	parkedQueue := m.planner.Prefix.Parked()
	record := wire.Read(raw.Headers)
	d, _ := wire.Open(raw, parkedQueue)
	if record.Mode == "" || record.Due.IsZero() {
		m.outcome.Unaddressed++
		m.copies = append(m.copies, deadLetter(parkedQueue, wire.SealDeadLetter(d, wire.Death{
			Cause: wire.CauseUndecodable, At: time.Now(),
			Reason: "the message names no due time or no destination in its headers",
		})))
		return m.objects.ensure(ctx, m.link, nil, plan.DeadObjects(parkedQueue, false))
	}

	record.Parked++
	out := transport.Message{Publishing: wire.Copy(d, record), Exchange: parkedQueue, IfUnroutable: transport.Fail}
	route, err := m.route(ctx, raw, record)
	switch {
	case err == nil:
		m.outcome.Scheduled++
		out.Exchange = route.Exchange
		out.Key = route.Key
	case isRefusal(err):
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
	// The rungs that failed are restored too, for the messages behind this one.
	err := m.objects.ensure(ctx, m.link, plan.RungHops(raw.RoutingKey), nil)
	if err != nil && !errors.Is(err, transport.ErrNoLeader) {
		return plan.Route{}, err
	}
	route, err := m.planner.Route(min(time.Until(record.Due), plan.MaxDelay), to, plan.IsUrgent(raw.Priority))
	if err != nil {
		return plan.Route{}, err
	}
	routes := []plan.Route{route}
	err = m.provide(ctx, m.link, routes, nil)
	m.refused[to] = isRefusal(err)
	return routes[0], err
}

// isRefusal is true of an answer from a broker that is still connected.
func isRefusal(err error) bool {
	return transport.Code(err) != 0 && !errors.Is(err, transport.ErrNotConnected)
}
