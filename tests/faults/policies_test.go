package faults

import (
	"math"
	"regexp"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"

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
		if _, limited := definition["max-length"]; limited && !r.env.AtLeast(4, 0) {
			put(rabbithole.PolicyDefinition{"max-length": math.MaxInt32})
		}
		r.env.Must(r.env.API.DeletePolicy(r.env.Vhost, name))
	}
}

func exactly(name string) string { return "^" + regexp.QuoteMeta(name) + "$" }

// catchAll sets a policy on every queue.
func (r *rig) catchAll(definition rabbithole.PolicyDefinition) (lift func()) {
	return r.policy("catch-all", ".*", 0, definition)
}

// spareUsers keeps a catch-all policy off the user's own queues and their dead
// letters, for those policies whose very purpose is to drop messages there.
func (r *rig) spareUsers() (lift func()) {
	return r.policy("spare", "^"+regexp.QuoteMeta(userPrefix), 1, rabbithole.PolicyDefinition{"overflow": "reject-publish"})
}

// shield covers every ladder that has been used.
func (r *rig) shield() (lift func()) {
	lifts := map[plan.Prefix]func(){}
	for _, t := range r.topics {
		shield := t.Ladder.Shield(r.env.Vhost)
		lifts[t.Ladder] = r.policy(shield.Name, shield.Pattern, shield.Priority, rabbithole.PolicyDefinition(shield.Definition))
	}
	return func() {
		for _, lift := range lifts {
			lift()
		}
	}
}

// shortTTL spares the inboxes and indexes of the steady traffic, whose keys
// would otherwise be excused as those of a destroyed index. expireInbox covers that.
func (r *rig) shortTTL() (lift func()) {
	steady := regexp.QuoteMeta(keyedTopics[0].Name) + "|" + regexp.QuoteMeta(keyedTopics[1].Name)
	spareKeys := r.policy("steady keys", `\.(inbox|index)\.(`+steady+`)\.`, 1, rabbithole.PolicyDefinition{"overflow": "reject-publish"})
	spareUsers := r.spareUsers()
	catchAll := r.catchAll(rabbithole.PolicyDefinition{"message-ttl": 300})
	return func() {
		catchAll()
		spareUsers()
		spareKeys()
	}
}

func policyTTL(r *rig) {
	defer r.shortTTL()()
	r.awaitFinished("messages under a short TTL", r.send(mainTopic, repeat(20, job{Delay: 2 * time.Second, Failures: 1})))
}

func policyMaxLength(r *rig) { r.overflow(rabbithole.PolicyDefinition{"max-length": 5}) }

// dropHead makes the broker dead-letter at most once, and delete what it was
// dead-lettering at that moment. Only the shield prevents that.
var dropHead = rabbithole.PolicyDefinition{"max-length": 5, "overflow": "drop-head"}

func policyDropHeadShielded(r *rig) {
	defer r.shield()()
	r.overflow(dropHead)
}

func policyDropHeadUnderTraffic(r *rig) { r.overflow(dropHead) }

// policyDropHead leaves one ladder with no shield. There the policy comes
// first, so no delay may be accepted, while retries go on.
func policyDropHead(r *rig) {
	defer r.shield()()
	defer r.spareUsers()()
	lift := r.catchAll(dropHead)
	t := r.newTopic("unshielded", client{Ladder: r.newLadder()})
	r.subscribe(t)

	delays := repeat(20, job{Delay: time.Second})
	for i := range r.publishers {
		r.await("a delay to be refused for want of the shield", func() bool {
			_, answer := r.call(r.publishers[i].Load(), order{Topic: t, Jobs: delays})
			require.NotEmpty(r.t, answer.Err, "a delay under drop-head")
			return strings.Contains(answer.Err, "shield")
		})
	}
	r.awaitFinished("retries under drop-head", r.send(t, repeat(3, job{Failures: 1})))
	lift()
	r.awaitFinished("delays once drop-head is gone", r.send(t, delays))
}

// overflow leaves it to the steady traffic to overfill the rungs.
func (r *rig) overflow(definition rabbithole.PolicyDefinition) {
	defer r.spareUsers()()
	defer r.catchAll(definition)()
	time.Sleep(r.between(2*time.Second, usualDelay))
}

// policyExpires has messages wait for longer than an unused queue may live, in
// a rung whose maker has exited. Dead letters wait too, and nothing is spared.
func policyExpires(r *rig) {
	const expires, wait = 40 * time.Second, 55 * time.Second
	defer r.catchAll(rabbithole.PolicyDefinition{"expires": expires.Milliseconds()})()
	t := r.newTopic("forgotten", client{Ladder: r.newLadder(), Fanout: true})
	r.subscribe(t)
	publisher := r.start(0, setup{Publishes: true, Timeout: defaultBound})
	waiting := r.sendBy(publisher, t, repeat(25, job{Delay: wait, Failures: 1}, job{Permanent: true}))
	r.stop(publisher)
	time.Sleep(wait)
	r.awaitFinished("messages that outwait an expires policy", waiting)
}
