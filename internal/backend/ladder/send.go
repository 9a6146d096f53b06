package ladder

import (
	"context"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

var _ backend.Backend = (*Ladder)(nil)

// Limit implements backend.Backend.
func (s *Ladder) Limit() time.Duration {
	limit, _ := s.Backend.Limit()
	return limit
}

// Send implements backend.Backend.
func (s *Ladder) Send(ctx context.Context, batch backend.Batch) error {
	link, err := s.conn.Link(ctx)
	if err != nil {
		return err
	}
	return s.SendOn(ctx, link, batch)
}

// SendOn is Send on one connection, for a caller that must fail with it.
func (s *Ladder) SendOn(ctx context.Context, link *transport.Link, batch backend.Batch) error {
	b := &routed{transactional: batch.Transactional, checked: batch.Checked, declare: batch.Declare}
	b.messages = make([]transport.Message, 0, len(batch.Messages))
	for i := range batch.Messages {
		m := &batch.Messages[i]
		if !m.Delayed {
			b.add(s.direct(m))
			continue
		}
		route, err := s.Route(m.Wait, m.To, plan.IsUrgent(m.Priority))
		if err != nil {
			return err
		}
		m.Hops = len(route.Hops())
		b.addRoute(m.Publishing, &route)
	}
	if err := s.send(ctx, link, b); err != nil {
		return err
	}
	if len(b.hops) > 0 {
		s.startUpkeep()
		select {
		case s.used <- struct{}{}:
		default:
		}
	}
	return nil
}

// direct addresses a message that does not wait.
func (s *Ladder) direct(m *backend.Message) transport.Message {
	out := transport.Message{Publishing: m.Publishing, Exchange: m.To.Exchange, Key: m.To.Key}
	if m.To.IsQueue() {
		exchange, _ := s.Prefix.WayBack(m.To)
		out.Exchange = exchange.Name
	}
	if m.To.Mode == plan.ToQueueWithKey {
		out.Key = m.To.KeptKey
	}
	if m.Mandatory {
		out.IfUnroutable = transport.Fail
	}
	return out
}

// routed is the messages of one call with their addresses, and what they need on the broker.
type routed struct {
	transactional, checked bool
	declare                func(ctx context.Context, again bool) error

	messages []transport.Message
	hops     []plan.Hop
	objects  []plan.Object
}

// add adds a message that does not wait, and the objects of ours that it needs.
func (b *routed) add(m transport.Message, needs ...plan.Object) {
	b.messages = append(b.messages, m)
	b.objects = append(b.objects, needs...)
}

// addRoute adds a sealed message that takes a route.
func (b *routed) addRoute(p amqp091.Publishing, route *plan.Route) {
	m := transport.Message{Publishing: p, Exchange: route.Exchange, Key: route.Key, IfUnroutable: transport.Redeclare}
	if route.XDelay > 0 {
		m.Headers[wire.HeaderDelay] = route.XDelay
		m.IfUnroutable = transport.Drop // The plugin returns every mandatory message that it delays.
	}
	if n := len(b.messages); n == 0 || b.messages[n-1].Key != m.Key || b.messages[n-1].Exchange != m.Exchange {
		b.hops = append(b.hops, route.Hops()...)
	}
	b.messages = append(b.messages, m)
}

func (s *Ladder) send(ctx context.Context, link *transport.Link, b *routed) error {
	prepare := func(again bool) error {
		if b.declare != nil {
			if err := b.declare(ctx, again); err != nil {
				return err
			}
		}
		if again && len(b.hops)+len(b.objects) > 0 {
			s.objects.forget()
		}
		return s.objects.ensure(ctx, link, b.hops, b.objects)
	}
	for i := 0; i < len(b.messages) && !b.checked; i++ {
		if err := wire.Check(b.messages[i].Publishing, link.Frame()); err != nil {
			return err
		}
	}
	if err := prepare(false); err != nil {
		return err
	}
	return link.Send(ctx, transport.Batch{
		Messages: b.messages, Transactional: b.transactional,
		Redeclare: func() error { return prepare(true) },
	})
}
