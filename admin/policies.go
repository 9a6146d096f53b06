package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"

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

// sets tells whether the policy has this key. The shield's length limit, which is never reached, does not count.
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
	plain, plainErr := listOf[rabbithole.Policy](ctx, m, "policies")
	operator, operatorErr := listOf[rabbithole.Policy](ctx, m, "operator-policies")
	set := policySet{err: errors.Join(plainErr, operatorErr)}
	for _, p := range plain {
		set.add(policy{Policy: p})
	}
	for _, p := range operator {
		set.add(policy{Policy: p, operator: true})
	}
	return set
}

func (set *policySet) add(p policy) {
	// The broker's patterns may look ahead, which Go's cannot.
	pattern, err := regexp.Compile(p.Pattern)
	p.pattern = pattern
	set.all = append(set.all, p)
	set.err = errors.Join(set.err, err)
}

// applying returns the policy and the operator policy that a queue obeys.
func (set *policySet) applying(q *queueInfo) []policy {
	if set.err != nil {
		// The broker reports the two merged.
		merged := policy{Policy: rabbithole.Policy{Name: cmp.Or(q.OperatorPolicy, q.Policy)}, operator: q.OperatorPolicy != ""}
		_ = json.Unmarshal(q.Effective, &merged.Definition) // Whatever is not an object is no policy.
		return []policy{merged}
	}
	var applying []policy
	for _, operator := range []bool{false, true} {
		rivals := slices.DeleteFunc(slices.Clone(set.all), func(p policy) bool {
			return p.operator != operator || !slices.Contains([]string{"all", "queues", q.Type + "_queues"}, p.ApplyTo) || !p.pattern.MatchString(q.Name)
		})
		if len(rivals) > 0 {
			applying = append(applying, slices.MaxFunc(rivals, func(a, b policy) int { return cmp.Compare(a.Priority, b.Priority) }))
		}
	}
	return applying
}

// imposes tells whether a policy that a queue obeys sets this key.
func (set *policySet) imposes(q *queueInfo, key string) bool {
	return slices.ContainsFunc(set.applying(q), func(p policy) bool { return p.sets(key) })
}
