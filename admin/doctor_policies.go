package admin

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
)

// policy is a policy, or an operator policy, which applies on top of it.
type policy struct {
	rabbithole.Policy
	operator bool
	pattern  *regexp.Regexp
}

func (p policy) String() string {
	if p.operator {
		return "operator policy " + plan.Quote(p.Name)
	}
	return "policy " + plan.Quote(p.Name)
}

// sets is false of the shield's own length limit.
func (p policy) sets(key string) bool {
	n, _ := wire.Integer(p.Definition[key])
	return p.Definition[key] != nil && n != plan.NoLimit
}

// policySet is a vhost's policies. With err set, which of them apply cannot be
// worked out here, and the broker's statistics must tell.
type policySet struct {
	all []policy
	err error
}

func (m *management) policies(ctx context.Context) policySet {
	plain, plainErr := m.client(ctx).ListPoliciesIn(m.vhost)
	operator, operatorErr := m.client(ctx).ListOperatorPoliciesIn(m.vhost)
	set := policySet{err: errors.Join(plainErr, operatorErr)}
	add := func(p rabbithole.Policy, operator bool) {
		// The broker's patterns may look ahead, which Go's cannot.
		pattern, err := regexp.Compile(p.Pattern)
		set.all, set.err = append(set.all, policy{p, operator, pattern}), errors.Join(set.err, err)
	}
	for _, p := range plain {
		add(p, false)
	}
	for _, p := range operator {
		add(rabbithole.Policy(p), true)
	}
	return set
}

// applying returns the policy and the operator policy that a queue obeys.
func (set policySet) applying(q *queueInfo) []policy {
	if set.err != nil {
		// The broker reports the two merged.
		merged := policy{Policy: rabbithole.Policy{Name: q.Policy}}
		if q.OperatorPolicy != "" {
			merged.Name, merged.operator = q.OperatorPolicy, true
		}
		_ = json.Unmarshal(q.Effective, &merged.Definition) // Whatever is not an object is no policy.
		return []policy{merged}
	}
	best := map[bool]policy{}
	for _, p := range set.all {
		applies := slices.Contains([]string{"all", "queues", q.Type + "_queues"}, p.ApplyTo) && p.pattern.MatchString(q.Name)
		if rival, taken := best[p.operator]; applies && (!taken || p.Priority > rival.Priority) {
			best[p.operator] = p
		}
	}
	return slices.Collect(maps.Values(best))
}

// hopDangers says what a policy does to a rung or a lane.
func hopDangers(p policy, q *queueInfo) (dangers []string) {
	has := p.sets
	if has("expires") {
		dangers = append(dangers, "expires deletes a queue with the messages that wait in it")
	}
	own, _ := wire.Integer(q.Arguments[plan.ArgMessageTTL])
	if ttl, set := wire.Integer(p.Definition["message-ttl"]); set && ttl < own {
		dangers = append(dangers, "message-ttl delivers early")
	}
	switch limited, drops := has("max-length") || has("max-length-bytes"), p.Definition["overflow"] == "drop-head"; {
	case limited && drops:
		dangers = append(dangers, "a length limit with drop-head delivers early and loses messages")
	case limited:
		dangers = append(dangers, "a length limit refuses messages and jams the rung above")
	case drops:
		dangers = append(dangers, "drop-head turns at-least-once dead-lettering off, which loses held messages")
	}
	if _, keyed := q.Arguments[plan.ArgDeadLetterKey]; has("dead-letter-routing-key") && !keyed {
		dangers = append(dangers, "dead-letter-routing-key parks every message")
	}
	return dangers
}

// storeDangers says what a policy does to parked messages or dead letters.
func storeDangers(p policy) (dangers []string) {
	for _, key := range []string{"expires", "message-ttl", "max-length", "max-length-bytes", "delivery-limit"} {
		if p.sets(key) {
			dangers = append(dangers, key+" drops or refuses messages that are kept there")
		}
	}
	return dangers
}

func (d *Diagnosis) checkPolicies(s *survey, set policySet) {
	queues := s.queuesWhere(func(name string) bool { return s.owns(name) || plan.IsDead(name) })
	if set.err != nil {
		d.Unseen = append(d.Unseen, "policies on queues that are new or not declared yet: "+set.err.Error())
	} else {
		// Rungs are declared on first use, so a policy can lie in wait for one.
		future, rungs := &queueInfo{}, plan.Rungs(false)
		future.Name, future.Type = s.prefix.Rung(rungs[len(rungs)-1]), "quorum"
		future.Arguments = map[string]wire.Field{plan.ArgMessageTTL: int64(math.MaxInt64)}
		if s.queues[future.Name] == nil {
			queues = append(queues, future)
		}
	}

	var order []Finding
	affected := map[Finding][]string{}
	for _, q := range queues {
		name := plan.Quote(q.Name)
		if s.queues[q.Name] == nil {
			name = "rungs yet to be declared"
		}
		for _, p := range set.applying(q) {
			finding, dangers := judge(p, q)
			if len(dangers) == 0 {
				continue
			}
			finding.Summary = p.String() + ": " + strings.Join(dangers, "; ")
			if affected[finding] == nil {
				order = append(order, finding)
			}
			affected[finding] = append(affected[finding], name)
		}
	}
	for _, f := range order {
		d.add(f.Severity, "policy", f.Summary+". It applies to "+some(affected[f]), f.Advice)
	}
}

func judge(p policy, q *queueInfo) (Finding, []string) {
	finding := Finding{Severity: Problem, Advice: "Run `millpond repair --shield`, or narrow the policy's pattern."}
	if p.operator {
		finding.Advice = "No other policy overrides an operator policy: narrow its pattern."
	}
	switch {
	case plan.IsDead(q.Name):
		return Finding{Severity: Warning, Advice: "Unless dead letters are meant to be dropped, keep the policy's pattern off names that end in .dead."}, storeDangers(p)
	case plan.IsHop(q.Name):
		return finding, hopDangers(p, q)
	}
	return finding, storeDangers(p)
}
