package dispatch

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
)

// Limit implements backend.Backend.
func (c *Client) Limit() time.Duration { return c.config.Ladder.Limit() }

// Round implements backend.Backend.
func (c *Client) Round(wait time.Duration) (time.Duration, error) { return c.config.Ladder.Round(wait) }

// StoreDeadLetters implements backend.Backend.
func (c *Client) StoreDeadLetters(ctx context.Context, queue plan.Destination, letters ...amqp091.Publishing) error {
	return c.config.Ladder.StoreDeadLetters(ctx, queue, letters...)
}

// sorted is a batch by the way that each message takes.
type sorted struct {
	// onLadder has the places in the batch of the messages that need no dispatcher.
	onLadder []int
	items    map[*inbox][]*keyed.Item
}

// Send implements backend.Backend. Keyed messages go to their inbox, and so do
// delayed ones that a lane would serve badly.
func (c *Client) Send(ctx context.Context, batch backend.Batch) error {
	if !slices.ContainsFunc(batch.Messages, func(m backend.Message) bool { return m.Delayed || m.Overdue || m.Keyed != nil }) {
		return c.config.Ladder.Send(ctx, batch)
	}
	link, err := c.config.Conn.Link(ctx)
	if err != nil {
		return err
	}
	if err := c.config.Ladder.Admit(ctx, link, batch); err != nil {
		return err
	}
	s, err := c.sort(ctx, link, batch)
	if err != nil {
		return err
	}
	if len(s.items) == 0 {
		err = c.config.Ladder.SendOn(ctx, link, batch)
	} else {
		err = c.sendSorted(ctx, link, batch, s)
	}
	if err == nil {
		c.anchorSlots(ctx, link)
	}
	return err
}

func (c *Client) sort(ctx context.Context, link *transport.Link, batch backend.Batch) (s sorted, err error) {
	var (
		decided  plan.Destination
		useInbox bool
	)
	for i := range batch.Messages {
		m := &batch.Messages[i]
		// The ladder would hold an overdue message in a lane, whatever the budget.
		if m.Overdue && (c.config.Bounded || needsSlot(m.To) && !c.budgets.knowsLane(link, m.To)) {
			m.Delayed = true
		}
		if m.Delayed && m.To != decided {
			decided = m.To
			useInbox, err = c.needsInbox(ctx, link, m.To)
			if err != nil {
				return sorted{}, err
			}
		}
		item := m.Keyed
		if m.Delayed && useInbox {
			item, err = c.keyless(m, link, batch.Checked)
			if err != nil {
				return sorted{}, err
			}
		}
		if item == nil {
			s.onLadder = append(s.onLadder, i)
			continue
		}
		if s.items == nil {
			s.items = map[*inbox][]*keyed.Item{}
		}
		in := c.inboxOf(m.To)
		s.items[in] = append(s.items[in], item)
	}
	return s, nil
}

func (c *Client) keyless(m *backend.Message, link *transport.Link, checked bool) (*keyed.Item, error) {
	if m.Wait > c.Limit() {
		_, err := c.Round(m.Wait)
		return nil, err
	}
	if !checked {
		if err := wire.Check(m.Publishing, link.Frame()); err != nil {
			return nil, err
		}
	}
	return &keyed.Item{Op: keyed.Pass, Due: keyed.Millis(time.Now().Add(m.Wait)), To: m.To, Message: keyed.Pack(m.Publishing)}, nil
}

// needsInbox is true of a bounded queue, for which the broker would try a lane's
// messages again only every 180 s, and of a routing key beyond the budget of lanes.
func (c *Client) needsInbox(ctx context.Context, link *transport.Link, to plan.Destination) (bool, error) {
	if to.Mode == plan.ToTemporary {
		return false, nil
	}
	// Only a queue's own subscribers stand for the inbox of its retries.
	unattended := to.IsQueue() && c.config.WithoutDispatching
	bounded := c.config.Bounded && to.Mode != plan.Discard && !unattended
	if !bounded {
		hasLane, err := c.hasLane(ctx, link, to)
		if hasLane || err != nil {
			return false, err
		}
	}
	in := c.inboxOf(to)
	if in.missingOn.Load() == link {
		return false, nil
	}
	err := in.provide(ctx, link)
	if errors.Is(err, transport.ErrMissing) {
		// The operator has imported no inbox, so only the lanes that were imported can serve.
		in.missingOn.Store(link)
		return false, nil
	}
	return true, err
}

func (c *Client) sendSorted(ctx context.Context, link *transport.Link, batch backend.Batch, s sorted) error {
	if batch.Declare != nil {
		if err := batch.Declare(ctx, false); err != nil {
			return err
		}
	}
	rest := batch
	rest.Messages = nil
	for _, i := range s.onLadder {
		rest.Messages = append(rest.Messages, batch.Messages[i])
	}
	for in, items := range s.items {
		if err := in.provide(ctx, link); err != nil {
			return err
		}
		if !batch.Transactional {
			if err := in.store(ctx, items); err != nil {
				return err
			}
			continue
		}
		for _, b := range bundles(keyed.Split(items, keyed.BundleSize)) {
			rest.Messages = append(rest.Messages, in.addressed(b.Publishing()))
		}
	}
	if len(rest.Messages) == 0 {
		return nil
	}
	if err := c.config.Ladder.SendOn(ctx, link, rest); err != nil {
		for in := range s.items {
			in.forget()
		}
		return err
	}
	for place, i := range s.onLadder {
		batch.Messages[i].Hops = rest.Messages[place].Hops
	}
	return nil
}
