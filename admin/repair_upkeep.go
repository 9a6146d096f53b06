package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/plan"
)

// register has running programs renew every rung, lane and queue of dead letters.
// They cannot find those that nobody has listed, such as an earlier release's lanes.
func (c *Client) register(ctx context.Context, s *survey) error {
	var names []string
	for _, q := range s.queuesWhere(s.isOursOrDead) {
		if (q.Type == "quorum" || s.apiErr != nil) && (plan.IsHop(q.Name) || plan.IsDead(q.Name)) {
			names = append(names, q.Name)
		}
	}
	if !slices.ContainsFunc(names, s.owns) {
		return nil // A vhost with no ladder gets no registry.
	}
	link, err := c.pair.Publish.Link(ctx)
	if err != nil {
		return err
	}
	lanes := c.newLadder()
	defer lanes.Close()
	return lanes.Register(ctx, link, names...)
}

// clearHiddenMarks lets dead letters be read again that a delayed-retry policy had hidden.
func (c *Client) clearHiddenMarks(ctx context.Context, s *survey) error {
	var errs []error
	for _, q := range s.queuesWhere(plan.IsDead) {
		mark := c.prefix.Hidden(q.Name)
		if _, marked := s.exchanges[mark]; marked && q.hasStatistics() && q.Delayed == 0 && q.Consumers == 0 {
			errs = append(errs, s.link.Request(ctx, func(ch *amqp091.Channel) error { return ch.ExchangeDelete(mark, false, false) }))
		}
	}
	return errors.Join(errs...)
}
