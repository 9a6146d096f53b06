package admin

import (
	"math"
	"slices"
	"strings"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/setup"
	"github.com/millpond-go/millpond/internal/wire"
	"github.com/millpond-go/millpond/internal/wording"
)

// hidesMessages is the one danger that is never intended for dead letters.
const hidesMessages = "delayed-retry-type hides messages for a while each time that they are read"

// policyEffect is what one policy does to a queue. The queues that share an effect make one finding.
type policyEffect struct {
	policy   string
	operator bool
	dangers  string
	// onDeadLetters says that the queues are those of dead letters, which no shield covers.
	onDeadLetters bool
}

func (d *Diagnosis) checkPolicies(s *survey, set policySet) {
	queues := slices.DeleteFunc(s.queuesWhere(s.isOursOrDead), func(q *queueInfo) bool {
		return q.Exclusive || s.prefix.IsUpkeep(q.Name) || strings.HasPrefix(q.Name, s.prefix.Answers())
	})
	if set.err != nil {
		d.Unseen = append(d.Unseen, unseen("policies on queues that are new or not declared yet", set.err))
	} else if future := s.futureRung(); s.queues[future.Name] == nil {
		queues = append(queues, future)
	}
	var effects []policyEffect
	affected := map[policyEffect][]string{}
	for _, q := range queues {
		for _, p := range set.applying(q) {
			effect := policyEffect{policy: p.Name, operator: p.operator, dangers: strings.Join(dangersOf(p, q), "; "), onDeadLetters: plan.IsDead(q.Name)}
			if effect.dangers != "" && affected[effect] == nil {
				effects = append(effects, effect)
			}
			affected[effect] = append(affected[effect], q.Name)
		}
	}
	for _, effect := range effects {
		d.addPolicy(s, effect, affected[effect])
	}
}

func (d *Diagnosis) addPolicy(s *survey, effect policyEffect, queues []string) {
	severity := Problem
	name := "policy " + plan.Quote(effect.policy)
	advice := "Run `millpond repair --shield`, or narrow the policy's pattern."
	if effect.operator {
		name = "operator " + name
		advice = "No other policy overrides an operator policy: narrow its pattern."
	}
	if effect.onDeadLetters {
		advice = "Unless that is meant for dead letters, keep the policy's pattern off names that end in .dead."
		if !strings.Contains(effect.dangers, hidesMessages) {
			severity = Warning
		}
	}
	existing := slices.DeleteFunc(slices.Clone(queues), func(name string) bool { return s.queues[name] == nil })
	targets := wording.Quoted(existing)
	if len(existing) < len(queues) {
		targets = strings.TrimPrefix(targets+", and to rungs yet to be declared", ", and to ")
	}
	d.add(severity, CheckPolicy, 0, append([]string{effect.policy}, existing...), name+": "+effect.dangers+". It applies to "+targets, advice)
}

// futureRung describes the longest rung as if it existed. Rungs are declared on first use,
// so a policy that is harmless now may apply to one later.
func (s *survey) futureRung() *queueInfo {
	rungs := plan.Rungs(false)
	future := &queueInfo{}
	future.Name = s.prefix.Rung(rungs[len(rungs)-1])
	future.Type = "quorum"
	future.Arguments = map[string]wire.Field{plan.ArgMessageTTL: int64(math.MaxInt64)}
	return future
}

func dangersOf(p policy, q *queueInfo) []string {
	if plan.IsHop(q.Name) && !plan.IsDead(q.Name) {
		return dangersToHop(p, q)
	}
	return dangersToStore(p, q)
}

// dangersToHop says what a policy does to a rung or a lane.
func dangersToHop(p policy, q *queueInfo) (dangers []string) {
	if p.sets("expires") {
		dangers = append(dangers, "expires deletes a queue with the messages that wait in it")
	}
	own, _ := wire.Integer(q.Arguments[plan.ArgMessageTTL])
	if ttl, set := wire.Integer(p.Definition["message-ttl"]); set && ttl < own {
		dangers = append(dangers, "message-ttl delivers early")
	}
	limited := p.sets("max-length") || p.sets("max-length-bytes")
	drops := p.Definition["overflow"] == "drop-head"
	switch {
	case limited && drops:
		dangers = append(dangers, "a length limit with drop-head delivers early and loses messages")
	case limited:
		dangers = append(dangers, "a length limit refuses messages and jams the rung above")
	case drops:
		dangers = append(dangers, "drop-head turns at-least-once dead-lettering off, which loses held messages")
	}
	if _, keyed := q.Arguments[plan.ArgDeadLetterKey]; p.sets("dead-letter-routing-key") && !keyed {
		dangers = append(dangers, "dead-letter-routing-key parks every message")
	}
	return dangers
}

// dangersToStore says what a policy does to dead letters, parked messages, an inbox or an index.
func dangersToStore(p policy, q *queueInfo) (dangers []string) {
	for _, key := range []string{"expires", "message-ttl", "max-length", "max-length-bytes", "delivery-limit"} {
		if p.sets(key) {
			dangers = append(dangers, key+" drops or refuses messages that are kept there")
		}
	}
	delays := p.sets("delayed-retry-type") && p.Definition["delayed-retry-type"] != "disabled"
	if least, set := wire.Integer(q.Arguments[plan.ArgDelayedRetryMin]); delays && q.Type == "quorum" && (!set || least > 0) {
		dangers = append(dangers, hidesMessages)
	}
	return dangers
}

// checkDelaysInQueues finds the policies that harm messages which wait in a work queue
// itself. It looks at the queues that have some, and at those of programs that are said to.
func (d *Diagnosis) checkDelaysInQueues(s *survey, set policySet, programs []Program) {
	var described []string
	for _, program := range programs {
		if settings, _ := setup.Resolve(program.options(s.prefix)); !settings.InQueue {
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
