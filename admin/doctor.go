package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

// Doctor checks the ladder and the broker, and changes nothing but a scratch queue. It also looks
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
	d := Diagnosis{
		Version: s.link.Version(), Findings: []Finding{},
		Unseen: s.unseen("lanes, bindings, held messages, backlogs, keys, policies, alarms and replicas"),
	}
	if unused := c.unusedPrefix(s); unused != nil {
		d.Findings = append(d.Findings, *unused)
	}
	if err := d.checkObjects(ctx, s, wanted, len(programs) > 0); err != nil {
		return Diagnosis{}, err
	}
	d.checkSetAside(s)
	d.Delays, d.DelaysReason = c.wayOfDelays(ctx)
	d.checkVersion(s.isClustered())
	if s.apiErr != nil {
		return d, nil //nolint:nilerr // Unseen has the reason.
	}
	d.checkHeld(s)
	d.checkDeliveryLimits(s)
	policies := c.api.policies(ctx)
	d.checkPolicies(s, policies)
	d.checkDelaysInQueues(s, policies, programs)
	d.checkCluster(ctx, s, c.api)
	d.checkTakeover(s, policies)
	d.checkInboxes(c.countKeys(ctx, s.inboxes(), false))
	return d, d.checkBacklogs(ctx, s)
}

// declaringTime is how long a program may take between making a queue and binding it.
const declaringTime = 1500 * time.Millisecond

// inspectSettled is inspect that reports an object as missing only if it still is a
// moment later, since a program may be in the middle of declaring.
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

// ladderExchange matches an exchange that every ladder in use has, and captures its prefix.
var ladderExchange = regexp.MustCompile(`^(.+)\.v1\.(?:level\.start|return|keyed)$`)

// unusedPrefix returns a finding if the vhost has nothing under the prefix, and otherwise nil.
func (c *Client) unusedPrefix(s *survey) *Finding {
	exchanges := slices.Sorted(maps.Keys(s.exchanges))
	if slices.ContainsFunc(exchanges, s.owns) || len(s.queuesWhere(s.owns)) > 0 {
		return nil
	}
	finding := &Finding{
		Severity: Warning, Check: CheckPrefix,
		Summary: fmt.Sprintf("vhost %q has nothing under the prefix %q", c.api.vhost, c.prefix),
		Advice:  "That is so until a program first delays or retries a message. Otherwise check the URL's vhost and --prefix.",
	}
	for _, name := range exchanges {
		if match := ladderExchange.FindStringSubmatch(name); match != nil && !slices.Contains(finding.Names, match[1]) {
			finding.Names = append(finding.Names, match[1])
		}
	}
	if len(finding.Names) > 0 {
		finding.Severity = Problem
		finding.Summary += ", but it has a ladder under " + wording.Quoted(finding.Names)
		finding.Advice = "Give --prefix what the programs pass to WithPrefix."
	}
	return finding
}

// checkObjects finds what is missing, or has other settings than programs declare.
// A rung or lane that is not bound is only a warning, unless a program was
// described: a program that stops while declaring leaves that, and the next use binds it.
func (d *Diagnosis) checkObjects(ctx context.Context, s *survey, wanted []plan.Object, described bool) error {
	const replaceIt = "Programs cannot declare it. Once it is empty, delete it and run `millpond repair`."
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
		advice := replaceIt
		if !s.owns(o.Name) {
			advice = "Describe the program as it is configured, or make its Config match the broker."
		}
		if differences != "" {
			d.add(Problem, CheckMismatch, 0, []string{o.Name}, o.String()+" has other settings: "+differences, advice)
		}
	}
	for _, l := range s.lanes() {
		if l.planned == nil && !l.orphan {
			d.add(Problem, CheckMismatch, 0, []string{l.Name}, fmt.Sprintf("lane %q has settings that do not belong to its name", l.Name), replaceIt)
		}
	}
	if len(missing) > 0 {
		slices.Sort(names)
		d.add(severity, CheckMissing, 0, slices.Compact(names), "missing: "+wording.Some(missing), "Run `millpond repair`, with the same flags.")
	}
	return nil
}

// checkDeliveryLimits finds queues for dead letters that someone else declared.
// Each listing counts as a delivery there, until RabbitMQ 4.3.
func (d *Diagnosis) checkDeliveryLimits(s *survey) {
	const fewListings = 10_000
	var limited []string
	for _, q := range s.queuesWhere(plan.IsDead) {
		limit, set := wire.Integer(q.Arguments[plan.ArgDeliveryLimit])
		low := set && limit >= 0 && limit < fewListings || !set && s.link.AtLeast(4, 0)
		if q.Type == "quorum" && low && !s.link.AtLeast(4, 3) {
			limited = append(limited, q.Name)
		}
	}
	d.addIfAny(Warning, CheckMismatch, limited, "letters are dropped once they have been listed a few times, at the delivery limit of ",
		"Move them out with `millpond dead purge --backup`, delete the queue, and bring them back with `millpond dead import`.")
}
