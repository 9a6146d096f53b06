package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/pattern"
	"github.com/millpond-go/millpond/internal/plan"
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
	return pattern.Nearest(name, names), nil
}
