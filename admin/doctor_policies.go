package admin

import (
	"math"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

func (d *Diagnosis) checkPolicies(s *survey, set policySet) {
	queues := slices.DeleteFunc(s.queuesWhere(s.isOursOrDead), func(q *queueInfo) bool {
		return q.Exclusive || s.prefix.IsUpkeep(q.Name) || strings.HasPrefix(q.Name, s.prefix.Answers())
	})
	if set.err != nil {
		d.couldNotSee(wording.FuturePolicies, set.err)
	} else if future := s.futureRung(); s.queues[future.Name] == nil {
		queues = append(queues, future)
	}

	// Queues on which one policy has the same effects make one finding.
	var found []*wording.Policy
	for _, q := range queues {
		for _, p := range set.applying(q) {
			effect := &wording.Policy{Name: p.Name, Operator: p.operator, Dangers: dangersOf(p, q), DeadLetters: plan.IsDead(q.Name)}
			if len(effect.Dangers) == 0 {
				continue
			}
			if i := slices.IndexFunc(found, func(other *wording.Policy) bool { return sameEffect(effect, other) }); i >= 0 {
				effect = found[i]
			} else {
				found = append(found, effect)
			}
			if s.queues[q.Name] == nil {
				effect.FutureRungs = true
			} else {
				effect.Queues = append(effect.Queues, q.Name)
			}
		}
	}
	for _, effect := range found {
		severity := Problem
		// Dead letters may be meant to be dropped, but never to be hidden.
		if effect.DeadLetters && !slices.Contains(effect.Dangers, wording.Hides) {
			severity = Warning
		}
		d.add(severity, CheckPolicy, effect.Finding(), 0, append([]string{effect.Name}, effect.Queues...)...)
	}
}

func sameEffect(a, b *wording.Policy) bool {
	return a.Name == b.Name && a.Operator == b.Operator && a.DeadLetters == b.DeadLetters && slices.Equal(a.Dangers, b.Dangers)
}

// futureRung is the longest rung. Rungs are declared on first use, so a policy can lie in wait for one.
func (s *survey) futureRung() *queueInfo {
	rungs := plan.Rungs(false)
	future := &queueInfo{}
	future.Name = s.prefix.Rung(rungs[len(rungs)-1])
	future.Type = "quorum"
	future.Arguments = map[string]wire.Field{plan.ArgMessageTTL: int64(math.MaxInt64)}
	return future
}

func dangersOf(p policy, q *queueInfo) []wording.Danger {
	if plan.IsHop(q.Name) && !plan.IsDead(q.Name) {
		return dangersToHop(p, q)
	}
	return dangersToStore(p, q)
}

// dangersToHop says what a policy does to a rung or a lane.
func dangersToHop(p policy, q *queueInfo) (dangers []wording.Danger) {
	if p.sets("expires") {
		dangers = append(dangers, wording.Expires)
	}
	own, _ := wire.Integer(q.Arguments[plan.ArgMessageTTL])
	if ttl, set := wire.Integer(p.Definition["message-ttl"]); set && ttl < own {
		dangers = append(dangers, wording.Hurries)
	}
	limited := p.sets("max-length") || p.sets("max-length-bytes")
	drops := p.Definition["overflow"] == "drop-head"
	switch {
	case limited && drops:
		dangers = append(dangers, wording.DropsAtLength)
	case limited:
		dangers = append(dangers, wording.Jams)
	case drops:
		dangers = append(dangers, wording.AtMostOnce)
	}
	if _, keyed := q.Arguments[plan.ArgDeadLetterKey]; p.sets("dead-letter-routing-key") && !keyed {
		dangers = append(dangers, wording.Parks)
	}
	return dangers
}

// dangersToStore says what a policy does to dead letters, parked messages, an inbox or an index.
func dangersToStore(p policy, q *queueInfo) (dangers []wording.Danger) {
	for _, key := range []string{"expires", "message-ttl", "max-length", "max-length-bytes", "delivery-limit"} {
		if p.sets(key) {
			dangers = append(dangers, wording.Drops(key))
		}
	}
	delays := p.sets("delayed-retry-type") && p.Definition["delayed-retry-type"] != "disabled"
	if least, set := wire.Integer(q.Arguments[plan.ArgDelayedRetryMin]); delays && q.Type == "quorum" && (!set || least > 0) {
		dangers = append(dangers, wording.Hides)
	}
	return dangers
}
