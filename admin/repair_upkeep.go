package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/backend/ladder"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/upkeep"
	"github.com/millpond-go/millpond/internal/wording"
)

// This file has the steps of Repair that come after declaring.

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
	return c.withLadder(ctx, func(backend *ladder.Ladder, link *transport.Link) error { return backend.Register(ctx, link, names...) })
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

// mendLull is a pause in deliveries which means that running programs have taken the rest.
const mendLull = time.Second

// mend schedules the messages that were parked when the survey was made.
func (c *Client) mend(ctx context.Context, s *survey, done *Repaired) error {
	total := s.ready(c.prefix.Parked())
	if total == 0 {
		return nil
	}
	var refusal error
	count := func(mended upkeep.Mended) {
		done.Scheduled += mended.Scheduled
		done.StillParked += mended.StillParked
		done.Unaddressed += mended.Unaddressed
		refusal = cmp.Or(refusal, mended.Refusal)
		progress.Report(ctx, "scheduling parked messages", done.Scheduled+done.StillParked+done.Unaddressed, total)
	}
	err := c.withLadder(ctx, func(backend *ladder.Ladder, out *transport.Link) error {
		return backend.Mend(ctx, upkeep.MendParams{From: s.link, To: out, Most: total, Lull: mendLull, OnBatch: count})
	})
	if refusal != nil {
		refusal = fmt.Errorf("%s still parked: %w", wording.Counted(done.StillParked, "message"), refusal)
	}
	return errors.Join(err, refusal)
}
