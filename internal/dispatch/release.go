package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rabbitmq/amqp091-go"

	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
)

// maxOffers bounds the channels on which a client's dispatchers release at once.
const maxOffers = 32

// release lets no refusal of the user's exchange stop the inbox.
func (t *term) release(releases []keyed.Release) ([]keyed.Verdict, error) {
	verdicts, err := t.client.offer(t.ctx, t.link, releases)
	if err == nil || verdicts == nil || errors.Is(err, transport.ErrNotConnected) {
		return verdicts, err
	}
	if transport.Code(err) == amqp091.NotFound {
		// As a lane does, it drops what is for a temporary exchange that has gone.
		for i := range releases {
			if releases[i].To.Mode == plan.Discard {
				verdicts[i] = keyed.Taken
			}
		}
	}
	if transport.Code(err) == amqp091.AccessRefused {
		if err := t.releaseApart(releases, verdicts); err != nil {
			return nil, err
		}
	}
	if slices.Contains(verdicts, keyed.NoQueue) {
		t.client.report(t.Name(), fmt.Errorf("messages that are due are held: %w", err))
	}
	return verdicts, nil
}

// releaseApart tries each destination again by itself. A topic permission that
// refuses one routing key closes the channel for those behind it too.
func (t *term) releaseApart(releases []keyed.Release, verdicts []keyed.Verdict) error {
	places := map[plan.Destination][]int{}
	for i, verdict := range verdicts {
		if verdict == keyed.NoQueue {
			places[releases[i].To] = append(places[releases[i].To], i)
		}
	}
	for _, group := range places {
		round := make([]keyed.Release, len(group))
		for i, place := range group {
			round[i] = releases[place]
		}
		again, err := t.client.offer(t.ctx, t.link, round)
		if again == nil {
			return err
		}
		for i, place := range group {
			verdicts[place] = again[i]
		}
	}
	return nil
}

// offer returns a verdict for each release. If the broker closes the channel,
// it returns the reason too, and what was not confirmed counts as having no queue.
func (c *Client) offer(ctx context.Context, link *transport.Link, releases []keyed.Release) ([]keyed.Verdict, error) {
	select {
	case c.offers <- struct{}{}:
		defer func() { <-c.offers }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	messages := make([]transport.Message, len(releases))
	for i := range releases {
		r, m := &releases[i], &messages[i]
		m.Publishing = r.Publishing
		m.Exchange, m.Key = c.config.Prefix.Address(r.To)
		if r.To.Mode != plan.Discard && r.To.Mode != plan.Filter {
			m.IfUnroutable = transport.Fail
		}
	}
	fates, err := link.Offer(ctx, messages)
	if fates == nil {
		return nil, err
	}
	verdicts := make([]keyed.Verdict, len(fates))
	for i, fate := range fates {
		switch fate {
		case transport.Taken:
			verdicts[i] = keyed.Taken
		case transport.Rejected:
			verdicts[i] = keyed.Full
		case transport.Returned, transport.Unanswered:
			verdicts[i] = keyed.NoQueue
		}
	}
	return verdicts, err
}
