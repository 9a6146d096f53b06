package ladder

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Batch is the messages of one call, which must have passed wire.Check.
type Batch struct {
	Messages []backend.Message
	// Transactional stores all of the messages or none.
	Transactional bool
	// Refusable says that the caller still has the messages, so that an error is
	// better than a wait that is not safe.
	Refusable bool
	// Redeclare restores the exchange that the messages go to, or their queue if
	// that is behind the default exchange. It is called when the broker says that
	// something is missing, before those messages are sent again. It may be nil.
	Redeclare func(ctx context.Context) error
}

// call is one batch on its way to the broker. It lasts as long as SendVia.
type call struct {
	*Ladder
	link   *transport.Link
	batch  Batch
	ways   []Way // of the batch's messages
	detour []plan.Object
	// noNativeLane is set once one could not be made. The call then takes the rungs.
	noNativeLane bool
	// routes are those that have been taken.
	routes []plan.Route
}

// routed is a message that takes a route, and the form in which it is published.
type routed struct {
	*backend.Message
	way Way
	out *transport.Message
}

// SendOn returns nil once the broker has confirmed every message.
func (l *Ladder) SendOn(ctx context.Context, link *transport.Link, batch Batch) error {
	return l.SendVia(ctx, link, batch, l)
}

// SendVia is SendOn by the ways that a Delayer chooses.
func (l *Ladder) SendVia(ctx context.Context, link *transport.Link, batch Batch, delayer Delayer) error {
	c := &call{Ladder: l, link: link, batch: batch, ways: delayer.Ways(ctx, link, batch.Messages), detour: delayer.Detour()}
	out := make([]transport.Message, len(batch.Messages))
	var byRoute []routed
	for i, way := range c.ways {
		m := &batch.Messages[i]
		out[i].Publishing = m.Publishing
		if way == Straight || way == StraightOrRoute {
			c.addressStraight(&out[i], m, way)
		} else {
			byRoute = append(byRoute, routed{Message: m, way: way, out: &out[i]})
		}
	}
	if err := c.addressByRoute(ctx, byRoute); err != nil {
		return err
	}
	err := link.Send(ctx, transport.Batch{
		Messages: out, Transactional: batch.Transactional,
		Redeclare: func(again []transport.Message) error { return c.reroute(ctx, again) },
	})
	for i := range out {
		batch.Messages[i].Stored = out[i].Stored
	}
	if err == nil && len(c.routes) > 0 {
		l.NoteUse(c.routes)
	}
	return err
}

// addressStraight addresses a message to its destination, and says what is to happen if no queue takes it.
func (c *call) addressStraight(out *transport.Message, m *backend.Message, way Way) {
	out.Exchange, out.Key = c.Prefix.Address(m.To)
	switch {
	case m.Handling == backend.Mandatory:
		out.IfUnroutable = transport.Fail
	case way == StraightOrRoute, c.batch.Redeclare != nil && m.To.Exchange == "":
		out.IfUnroutable = transport.Redeclare
	}
}

// addressByRoute plans a route for each message, and makes sure of its queues.
func (c *call) addressByRoute(ctx context.Context, messages []routed) error {
	if len(messages) == 0 {
		return nil
	}
	routes, err := c.ensureRoutes(ctx, messages)
	if err != nil {
		return err
	}
	for i, m := range messages {
		m.Hops = len(routes[i].Hops())
		m.out.Headers = m.Headers
		m.out.Exchange = routes[i].Exchange
		m.out.Key = routes[i].Key
		m.out.IfUnroutable = transport.Redeclare
		if m.way == DetourRoute {
			m.out.Exchange = c.detour[0].Name
			m.out.IfUnroutable = transport.Drop // No queue takes it until later.
		}
	}
	c.routes = append(c.routes, routes...)
	return nil
}

// ensureRoutes returns a route for each message, all of whose queues exist.
func (c *call) ensureRoutes(ctx context.Context, messages []routed) ([]plan.Route, error) {
	routes, err := c.planRoutes(ctx, messages)
	if err != nil {
		return nil, err
	}
	if err := c.CheckPolicy(ctx, c.link, c.batch); err != nil {
		return nil, err
	}
	busy := c.routeBusyFlows(messages, routes)
	err = c.Declared.EnsureRoutes(ctx, c.link, c.Planner, routes, c.detour...)
	switch {
	case errors.Is(err, declare.ErrNoNativeLane):
		c.noNativeLane = true
	case len(busy) == 0 || !declare.IsRefusal(err):
		return routes, err
	}
	// What was only for speed must not fail the call.
	for _, f := range busy {
		c.traffic.refuse(f, time.Now().Add(refusalLasts))
	}
	return c.ensureRoutes(ctx, messages)
}

// planRoutes picks a native lane or rungs for each message, and declares nothing.
func (c *call) planRoutes(ctx context.Context, messages []routed) ([]plan.Route, error) {
	mayBeNative := func(m routed) bool { return (m.way == AnyRoute || m.way == StraightOrRoute) && c.FitsNative(m.Wait) }
	// All count from one time, so that equal delays keep their order.
	var clock time.Time
	if !c.noNativeLane && slices.ContainsFunc(messages, mayBeNative) {
		clock = c.NativeClock(ctx, c.link)
	}
	routes := make([]plan.Route, len(messages))
	for i, m := range messages {
		if !clock.IsZero() && mayBeNative(m) {
			SetDeliveryTime(m.Message, clock)
			routes[i] = c.OneHop(plan.LaneSpec{Destination: m.To, Native: true})
			continue
		}
		delete(m.Headers, wire.HeaderDeliveryTime) // It may be left from an earlier try.
		wait := m.Wait
		if m.way == DetourRoute {
			wait = 0
		}
		var err error
		routes[i], err = c.Route(wait, m.To, plan.IsUrgent(m.Priority))
		if err != nil {
			return nil, err
		}
	}
	return routes, nil
}

// reroute declares what is missing for messages that the broker could not place, before they are sent again.
func (c *call) reroute(ctx context.Context, again []transport.Message) error {
	var byRoute []routed
	for i := range again {
		way := c.ways[again[i].Index]
		if way == Straight {
			continue
		}
		if way != StraightOrRoute { // It took a route, so a part of the ladder has been deleted.
			c.Declared.ForgetAll(c.link)
		}
		byRoute = append(byRoute, routed{Message: &c.batch.Messages[again[i].Index], way: way, out: &again[i]})
	}
	if c.batch.Redeclare != nil {
		c.link.PauseAfterDeletion(ctx)
		// The messages that take a route can do without their queue, since its lane holds them.
		if err := c.batch.Redeclare(ctx); err != nil && len(byRoute) < len(again) {
			return err
		}
	}
	return c.addressByRoute(ctx, byRoute)
}
