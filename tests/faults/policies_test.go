package faults

import (
	"math"
	"regexp"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/millpond-go/millpond/internal/plan"
)

func (r *rig) policy(name, pattern string, priority int, definition rabbithole.PolicyDefinition) (lift func()) {
	put := func(definition rabbithole.PolicyDefinition) {
		r.env.Must(r.env.API.PutPolicy(r.env.Vhost, name, rabbithole.Policy{
			Pattern: pattern, Priority: priority, ApplyTo: "queues", Definition: definition,
		}))
	}
	put(definition)
	return func() {
		// If a full queue's limit is simply removed, RabbitMQ 3 goes on rejecting its
		// own dead-lettering into it, which no client can mend. Raising the limit ends that.
		if _, limited := definition["max-length"]; limited && strings.HasPrefix(r.version, "3.") {
			put(rabbithole.PolicyDefinition{"max-length": math.MaxInt32})
		}
		r.env.Must(r.env.API.DeletePolicy(r.env.Vhost, name))
	}
}

// catchAll sets a policy on every rung, lane and parked queue. It spares
// the user's own queues and their dead letters, where dropping messages is
// just what the operator asked for.
func (r *rig) catchAll(definition rabbithole.PolicyDefinition) (lift func()) {
	unspare := r.policy("spare", "^"+regexp.QuoteMeta(userPrefix), 1, rabbithole.PolicyDefinition{"overflow": "reject-publish"})
	remove := r.policy("catch-all", ".*", 0, definition)
	return func() {
		remove()
		unspare()
	}
}

func policyTTL(r *rig) {
	defer r.catchAll(rabbithole.PolicyDefinition{"message-ttl": 300})()
	r.awaitFinished("messages under a short TTL", r.send(mainTopic, repeat(20, job{Delay: 2 * time.Second, Failures: 1})))
}

func policyMaxLength(r *rig) { r.overflow(rabbithole.PolicyDefinition{"max-length": 5}) }

// policyDropHead makes the broker dead-letter at most once, and delete what it
// was dead-lettering at that moment. Only the shield prevents that.
func policyDropHead(r *rig) {
	if !r.unshielded {
		shield := plan.Prefix(mainLadder).Shield(r.env.Vhost)
		defer r.policy(shield.Name, shield.Pattern, shield.Priority, rabbithole.PolicyDefinition(shield.Definition))()
	}
	r.overflow(rabbithole.PolicyDefinition{"max-length": 5, "overflow": "drop-head"})
}

// overflow leaves it to the steady traffic to overfill the rungs.
func (r *rig) overflow(definition rabbithole.PolicyDefinition) {
	defer r.catchAll(definition)()
	time.Sleep(r.between(2*time.Second, usualDelay))
}

// policyExpires has messages wait, in a rung that nothing else uses, for longer
// than an unused queue may live. Programs renew their queues about every 15 s.
func policyExpires(r *rig) {
	const expires, wait = 40 * time.Second, 55 * time.Second
	defer r.catchAll(rabbithole.PolicyDefinition{"expires": expires.Milliseconds()})()
	waiting := r.send(quietTopic, repeat(50, job{Delay: wait, Failures: 1}))
	time.Sleep(wait)
	r.awaitFinished("messages that outwait an expires policy", waiting)
}
