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

// Detour is another backend's exchange, which holds messages back and then passes
// them to the start of their route. It takes the place of the rungs.
type Detour struct {
	Exchange string
	Objects  []plan.Object
	// Holds tells whether a wait is spent there.
	Holds func(wait time.Duration) bool
}

// SendOn returns nil once the broker has confirmed every message. They must have passed wire.Check.
func (l *Ladder) SendOn(ctx context.Context, link *transport.Link, batch backend.Batch) error {
	return l.SendVia(ctx, link, batch, Detour{})
}

// SendVia is SendOn for a backend that leans on the lanes.
func (l *Ladder) SendVia(ctx context.Context, link *transport.Link, batch backend.Batch, detour Detour) error {
	return (&call{Ladder: l, link: link, batch: batch, detour: detour, onRungs: detour.Holds != nil}).send(ctx)
}

// call is one batch on its way to the broker.
type call struct {
	*Ladder
	link   *transport.Link
	batch  backend.Batch
	detour Detour
	// onRungs keeps the messages from waiting natively.
	onRungs bool
	// routes are those that have been taken, and others is what they need besides their hops.
	routes []plan.Route
	others []plan.Object
}

func (c *call) send(ctx context.Context) error {
	messages := make([]transport.Message, len(c.batch.Messages))
	var delayed []*transport.Message
	for i := range c.batch.Messages {
		m := &c.batch.Messages[i]
		messages[i] = transport.Message{Publishing: m.Publishing, Index: i}
		if m.Handling == backend.Delayed {
			delayed = append(delayed, &messages[i])
		} else {
			c.addressDirectly(&messages[i], m)
		}
	}
	if err := c.addressByRoute(ctx, delayed); err != nil {
		return err
	}
	err := c.link.Send(ctx, transport.Batch{
		Messages: messages, Transactional: c.batch.Transactional,
		Redeclare: func(again []transport.Message) error { return c.reroute(ctx, again) },
	})
	for i := range messages {
		c.batch.Messages[i].Stored = messages[i].Stored
	}
	if err == nil && len(c.routes) > 0 {
		c.NoteUse(c.routes)
	}
	return err
}

// addressDirectly addresses a message that does not wait.
func (c *call) addressDirectly(out *transport.Message, m *backend.Message) {
	out.Exchange, out.Key = c.Prefix.Address(m.To)
	switch {
	case m.Handling == backend.Mandatory:
		out.IfUnroutable = transport.Fail
	case m.Handling == backend.DirectOrHeld, c.batch.Redeclare != nil && m.To.Exchange == "":
		out.IfUnroutable = transport.Redeclare
	}
}

// addressByRoute plans a route for each message, and makes sure of its queues.
func (c *call) addressByRoute(ctx context.Context, messages []*transport.Message) error {
	if len(messages) == 0 {
		return nil
	}
	waiting := make([]*backend.Message, len(messages))
	for i, out := range messages {
		waiting[i] = &c.batch.Messages[out.Index]
	}
	routes, err := c.ensureRoutes(ctx, waiting)
	if err != nil {
		return err
	}
	for i, out := range messages {
		m := waiting[i]
		m.Hops = len(routes[i].Hops())
		out.Headers = m.Headers
		out.Exchange = routes[i].Exchange
		out.Key = routes[i].Key
		out.IfUnroutable = transport.Redeclare
		if c.takesDetour(m) {
			out.Exchange = c.detour.Exchange
			out.IfUnroutable = transport.Drop // No queue takes it until later.
		}
	}
	c.routes = append(c.routes, routes...)
	return nil
}

func (c *call) takesDetour(m *backend.Message) bool {
	return c.detour.Holds != nil && c.detour.Holds(m.Wait)
}

// ensureRoutes returns a route for each message, all of whose queues exist.
func (c *call) ensureRoutes(ctx context.Context, messages []*backend.Message) ([]plan.Route, error) {
	routes, err := c.planRoutes(ctx, messages)
	if err != nil {
		return nil, err
	}
	if err := c.Admit(ctx, c.link, c.batch); err != nil {
		return nil, err
	}
	moved := c.speedUp(messages, routes)
	err = c.Declared.EnsureRoutes(ctx, c.link, c.Planner, routes, c.others...)
	switch {
	case errors.Is(err, declare.ErrNoNativeLane):
		c.onRungs = true
	case len(moved) == 0 || !declare.IsRefusal(err):
		return routes, err
	}
	// What was only for speed must not fail the call.
	for _, f := range moved {
		c.traffic.refuse(f, time.Now().Add(refusalLasts))
	}
	return c.ensureRoutes(ctx, messages)
}

func (c *call) planRoutes(ctx context.Context, messages []*backend.Message) ([]plan.Route, error) {
	// All count from one time, so that equal delays keep their order.
	var clock time.Time
	if !c.onRungs && slices.ContainsFunc(messages, func(m *backend.Message) bool { return c.FitsNative(m.Wait) }) {
		clock = c.NativeClock(ctx, c.link)
	}
	routes := make([]plan.Route, len(messages))
	for i, m := range messages {
		if !clock.IsZero() && c.FitsNative(m.Wait) && !m.OnRungs {
			SetDeliveryTime(m, clock)
			routes[i] = c.OneHop(plan.LaneSpec{Destination: m.To, Native: true})
			continue
		}
		delete(m.Headers, wire.HeaderDeliveryTime) // It may be left from an earlier try.
		wait := m.Wait
		if c.takesDetour(m) {
			wait = 0
			c.others = c.detour.Objects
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
	var byRoute []*transport.Message
	for i := range again {
		handling := c.batch.Messages[again[i].Index].Handling
		if handling == backend.Delayed {
			c.Declared.ForgetAll(c.link)
		}
		if handling == backend.Delayed || handling == backend.DirectOrHeld {
			byRoute = append(byRoute, &again[i])
		}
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
