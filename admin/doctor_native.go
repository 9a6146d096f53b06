package admin

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/setup"
)

// wayOfDelays makes the test that a program makes, and returns Diagnosis.Delays and its reason.
func (c *Client) wayOfDelays(ctx context.Context) (way, reason string) {
	link, err := c.pair.Publish.Link(ctx)
	if err == nil {
		err = declare.NativeDelay(ctx, link, c.prefix).Err
	}
	switch {
	case err == nil:
		return "native", ""
	case errors.Is(err, declare.ErrNotNative), errors.Is(err, declare.ErrClocks), errors.Is(err, declare.ErrLimited):
		return "rungs", err.Error()
	}
	return "unknown", err.Error()
}

// checkDelaysInQueues finds the policies that harm messages which wait in a work queue
// itself. It looks at the queues that have some, and at those of programs that are said to.
func (d *Diagnosis) checkDelaysInQueues(s *survey, set policySet, programs []Program) {
	var described []string
	for _, program := range programs {
		if description, _ := setup.Describe(program.options(s.prefix)); !description.InQueue {
			continue
		}
		objects, _ := program.objects(s.prefix) // The survey has reported an error.
		for _, o := range objects {
			described = append(described, o.Name)
		}
	}
	for _, q := range s.queuesWhere(s.isUsers) {
		if q.Delayed == 0 && !slices.Contains(described, q.Name) {
			continue
		}
		for _, p := range set.applying(q) {
			limits := slices.DeleteFunc([]string{"message-ttl", "expires", "max-length", "max-length-bytes"}, func(key string) bool { return !p.sets(key) })
			if len(limits) > 0 {
				d.add(Problem, CheckPolicy, q.Delayed, []string{p.Name, q.Name},
					"policy "+plan.Quote(p.Name)+": "+strings.Join(limits, " and ")+" can drop or refuse the messages that are delayed in "+plan.Quote(q.Name),
					"Keep the policy's pattern off that queue, or drop WithDelayInQueue, so that they wait in a lane.")
			}
		}
	}
}
