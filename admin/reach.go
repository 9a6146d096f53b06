package admin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/topology"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wording"
)

// NearestQueue returns the queue that a wrong name was most likely meant to be,
// or "" if none is like it. It takes the management API.
func (c *Client) NearestQueue(ctx context.Context, name string) (string, error) {
	queues, err := c.api.queues(ctx)
	if err != nil {
		return "", fmt.Errorf("%w: %w", ErrNoManagement, err)
	}
	var names []string
	for _, q := range queues {
		if plan.IsDead(q.Name) || !strings.HasPrefix(q.Name, c.prefix.Root()) {
			names = append(names, strings.TrimSuffix(q.Name, plan.DeadSuffix))
		}
	}
	slices.Sort(names)
	return wording.Nearest(name, names), nil
}

// Reach says whether a queue would take a topic's messages now.
type Reach struct {
	// Exchange and RoutingKey are what the messages are published with.
	Exchange, RoutingKey string
	// Unroutable is true if it is certain that none would.
	Unroutable bool
	// Nearest is a name like the one that leads nowhere, or "".
	Nearest string
	// Unknown says why it cannot be told, or is nil.
	Unknown error
}

// Reach looks where a program's messages to a topic would go. Bindings take the management API.
func (c *Client) Reach(ctx context.Context, program Program, topic string) (Reach, error) {
	to, err := topology.DestinationOf(program.Config, topic, false)
	if err != nil {
		return Reach{}, err
	}
	link, err := c.link(ctx)
	if err != nil {
		return Reach{}, err
	}
	reach := Reach{Exchange: to.Exchange, RoutingKey: to.Key}
	first := plan.Object{Kind: plan.Exchange, Name: to.Exchange}
	if to.Exchange == "" {
		first = plan.Object{Kind: plan.Queue, Name: to.Key}
	}
	err = declare.Verify(ctx, link, first)
	reach.Unroutable = errors.Is(err, transport.ErrMissing)
	switch {
	case err != nil && !reach.Unroutable:
		reach.Unknown = err
		return reach, unlessRefused(err)
	case to.Exchange == "" && reach.Unroutable:
		reach.Nearest, _ = c.NearestQueue(ctx, to.Key) // A hint is all that is lost.
		return reach, nil
	case to.Exchange == "":
		return reach, nil
	}

	s, err := c.list(ctx)
	switch {
	case err != nil:
		return Reach{}, err
	case reach.Unroutable:
		reach.Nearest = wording.Nearest(to.Exchange, slices.DeleteFunc(slices.Sorted(maps.Keys(s.exchanges)), s.isOursOrDead))
	case s.apiErr != nil:
		reach.Unknown = s.apiErr
	case s.unbound(to.Exchange, to.Key):
		reach.Unroutable = true
		reach.Nearest = wording.Nearest(to.Key, s.keysBoundTo(to.Exchange))
	}
	return reach, nil
}

func (s *survey) keysBoundTo(exchange string) (keys []string) {
	for _, b := range s.bindings {
		if b.Source == exchange {
			keys = append(keys, b.Key)
		}
	}
	return keys
}
