package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

// Doctor checks the ladder and the broker, and changes nothing. It also looks
// for all that the given programs can need, which matters for those that may
// not declare.
func (c *Client) Doctor(ctx context.Context, programs ...Program) (Diagnosis, error) {
	d, err := c.diagnose(ctx, programs)
	if err := cmp.Or(context.Cause(ctx), err); err != nil {
		return Diagnosis{}, fmt.Errorf("doctor: %w", err)
	}
	slices.SortStableFunc(d.Findings, func(a, b Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	d.Healthy = len(d.Findings) == 0 || d.Findings[0].Severity != Problem
	return d, nil
}

func (c *Client) diagnose(ctx context.Context, programs []Program) (Diagnosis, error) {
	s, wanted, err := c.inspectSettled(ctx, programs)
	if err != nil {
		return Diagnosis{}, err
	}
	d := Diagnosis{Version: s.link.Version(), Findings: []Finding{}, Unseen: append(s.unseen(wording.DoctorWithoutAPI), s.unseenCounts()...)}
	if unused := c.unusedPrefix(s); unused != nil {
		d.Findings = append(d.Findings, *unused)
	}
	if err := d.checkObjects(ctx, s, wanted, len(programs) > 0); err != nil {
		return Diagnosis{}, err
	}
	d.checkSetAside(s)
	d.checkVersion(s.isClustered())
	if s.apiErr != nil {
		return d, nil //nolint:nilerr // Unseen has the reason.
	}
	d.checkHeld(s)
	d.checkDeliveryLimits(s)
	d.checkPolicies(s, c.api.policies(ctx))
	d.checkCluster(s, c.api.client(ctx))
	d.checkInboxes(c.countKeys(ctx, s.inboxes(), false))
	return d, d.checkBacklogs(ctx, s)
}

// declaringTime is how long a program may take between making a queue and binding it.
const declaringTime = 1500 * time.Millisecond

// inspectSettled takes an object for missing only if it still is a moment
// later, since a program may be in the middle of declaring.
func (c *Client) inspectSettled(ctx context.Context, programs []Program) (*survey, []plan.Object, error) {
	before, wanted, err := c.inspect(ctx, programs)
	if err != nil || before.apiErr != nil || !slices.ContainsFunc(wanted, before.lacks) {
		return before, wanted, err
	}
	missing := map[Object]bool{}
	for _, o := range wanted {
		missing[objectOf(o)] = before.lacks(o)
	}
	transport.Sleep(ctx, declaringTime)
	now, wanted, err := c.inspect(ctx, programs)
	return now, slices.DeleteFunc(wanted, func(o plan.Object) bool { return now.lacks(o) && !missing[objectOf(o)] }), err
}

// unusedPrefix is nil if the vhost has anything under the prefix.
func (c *Client) unusedPrefix(s *survey) *Finding {
	unused, others := s.isUnused()
	if !unused {
		return nil
	}
	severity := Warning
	if len(others) > 0 {
		severity = Problem
	}
	finding := newFinding(severity, CheckPrefix, wording.UnusedPrefix(string(c.prefix), c.api.vhost, others), 0, others...)
	return &finding
}

// checkObjects only warns of a rung or lane that is not bound, unless a program was
// described. One that stopped while declaring leaves that, and the next use binds it.
func (d *Diagnosis) checkObjects(ctx context.Context, s *survey, wanted []plan.Object, described bool) error {
	var missing, names []string
	severity := Warning
	for _, o := range wanted {
		if s.lacks(o) {
			missing = append(missing, o.String())
			names = append(names, o.Name)
			if described || o.Kind != plan.Binding || !plan.IsHop(o.Name) {
				severity = Problem
			}
		}
		differences, err := s.differences(ctx, o)
		if err != nil {
			return err
		}
		if len(differences) > 0 {
			d.add(Problem, CheckMismatch, wording.Mismatch(o.String(), differences, s.owns(o.Name)), 0, o.Name)
		}
	}
	for _, l := range s.lanes() {
		if l.planned == nil && !l.orphan {
			d.add(Problem, CheckMismatch, wording.ForeignLane(l.Name), 0, l.Name)
		}
	}
	if len(missing) > 0 {
		slices.Sort(names)
		d.add(severity, CheckMissing, wording.Missing(missing), 0, slices.Compact(names)...)
	}
	return nil
}

// checkSetAside finds the messages that millpond could not send on their way.
func (d *Diagnosis) checkSetAside(s *survey) {
	parked := s.prefix.Parked()
	if n := s.ready(parked); n > 0 {
		d.add(Problem, CheckParked, wording.Parked(n), n, parked)
	}
	if n := s.ready(plan.DeadName(parked)); n > 0 {
		d.add(Warning, CheckParked, wording.Unaddressed(n, parked), n, plan.DeadName(parked))
	}
	inboxes := s.prefix.Inboxes()
	if n := s.ready(plan.DeadName(inboxes)); n > 0 {
		d.add(Warning, CheckDispatcher, wording.Unreadable(n, inboxes), n, plan.DeadName(inboxes))
	}
}

// checkDeliveryLimits finds queues for dead letters that someone else declared.
// Each listing counts as a delivery there, until RabbitMQ 4.3.
func (d *Diagnosis) checkDeliveryLimits(s *survey) {
	const fewListings = 10_000
	var wearing []string
	for _, q := range s.queuesWhere(plan.IsDead) {
		limit, set := wire.Integer(q.Arguments[plan.ArgDeliveryLimit])
		low := set && limit >= 0 && limit < fewListings || !set && s.link.AtLeast(4, 0)
		if q.Type == "quorum" && low && !s.link.AtLeast(4, 3) {
			wearing = append(wearing, q.Name)
		}
	}
	if len(wearing) > 0 {
		d.add(Warning, CheckMismatch, wording.LowDeliveryLimit(wearing), 0, wearing...)
	}
}
