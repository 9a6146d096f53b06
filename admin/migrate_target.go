package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transfer"
	"github.com/millpond-go/millpond/internal/transport"
)

// checkDistinct fails if target is c's own vhost. Two addresses can lead to one cluster,
// so it makes a queue on the one and looks for it on the other.
func (c *Client) checkDistinct(ctx context.Context, target *Client) error {
	there, err := target.link(ctx)
	if err != nil {
		return fmt.Errorf("the target: %w", err)
	}
	name := c.prefix.TransferLock() + "." + strings.ToLower(rand.Text())
	unlock, err := c.lock(ctx, name)
	if err != nil {
		return err
	}
	defer unlock()
	_, err = there.Depth(ctx, name)
	switch {
	case errors.Is(err, transport.ErrMissing):
		return nil
	case err == nil || transport.Code(err) == amqp091.ResourceLocked:
		return ErrSameBroker
	}
	return fmt.Errorf("the target: %w", err)
}

// lock makes an exclusive queue, which goes with its connection if the program is killed.
func (c *Client) lock(ctx context.Context, name string) (unlock func(), err error) {
	if c.withoutDeclare {
		return nil, errors.New("taking messages out needs a user who may declare")
	}
	link, err := c.link(ctx)
	if err != nil {
		return nil, err
	}
	err = link.Request(ctx, func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(name, false, false, true, false, amqp091.Table{plan.ArgQueueType: "classic"})
		return err
	})
	return func() {
		_ = link.Request(context.WithoutCancel(ctx), func(ch *amqp091.Channel) error {
			_, err := ch.QueueDelete(name, false, false, false)
			return err
		})
	}, err
}

// usersEnds lists the user's exchanges and queues that messages may wait for: those
// that lanes and inboxes lead to, the durable queues behind those exchanges, and the
// queues that have dead letters.
func (s *survey) usersEnds() []plan.Object {
	var ends []plan.Object
	for _, l := range s.lanes() {
		if !l.toInbox && !l.orphan && l.to.Mode != plan.ToTemporary {
			ends = append(ends, transfer.EndOf(l.to))
		}
	}
	for _, in := range s.inboxes() {
		if to := s.ownerOf(in.Inbox); to.Mode != "" {
			ends = append(ends, transfer.EndOf(to))
		}
	}
	for _, queue := range s.deadLetterOwners() {
		if queue.Mode != plan.ToTemporary && s.isUsers(queue.Key) && !s.owns(queue.Key) {
			ends = append(ends, transfer.EndOf(queue))
		}
	}
	ends = plan.Unique(ends)
	// The list grows while it is read, so that bindings between exchanges are followed.
	for i := 0; i < len(ends); i++ {
		if ends[i].Kind == plan.Exchange {
			ends = plan.Unique(append(ends, s.boundTo(ends[i].Name)...))
		}
	}
	return slices.SortedFunc(slices.Values(ends), func(a, b plan.Object) int { return strings.Compare(a.String(), b.String()) })
}

// boundTo lists the exchanges and durable queues that an exchange has bindings to.
func (s *survey) boundTo(exchange string) []plan.Object {
	var ends []plan.Object
	for _, b := range s.bindings {
		switch q := s.queues[b.Name]; {
		case b.Source != exchange || s.owns(b.Name):
		case b.ToExchange:
			ends = append(ends, plan.Object{Kind: plan.Exchange, Name: b.Name})
		case q != nil && q.Durable && !q.Exclusive && !bool(q.AutoDelete):
			ends = append(ends, plan.Object{Kind: plan.Queue, Name: b.Name})
		}
	}
	return ends
}

// missing returns those of the exchanges and queues that the client's vhost lacks.
func (c *Client) missing(ctx context.Context, ends []plan.Object) ([]plan.Object, error) {
	link, err := c.link(ctx)
	if err != nil {
		return nil, err
	}
	var missing []plan.Object
	for _, o := range ends {
		err := declare.Verify(ctx, link, o)
		if errors.Is(err, transport.ErrMissing) {
			if !strings.HasPrefix(o.Name, c.prefix.Root()) {
				missing = append(missing, o)
			}
		} else if unlessRefused(err) != nil {
			return nil, err
		}
	}
	return missing, nil
}
