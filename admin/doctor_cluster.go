package admin

import (
	"fmt"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
)

// safeReplicas is the fewest that survive the loss of a node.
const safeReplicas = 3

func (d *Diagnosis) checkVersion() {
	var major, minor int
	if _, err := fmt.Sscanf(d.Version, "%d.%d", &major, &minor); err != nil {
		d.add(Warning, "version", "the broker gives its version as "+plan.Quote(d.Version), "Make sure that it is RabbitMQ 3.10 or later.")
	} else if major < 3 || major == 3 && minor < 10 {
		d.add(Problem, "version", "RabbitMQ "+d.Version+" has no TTL or at-least-once dead-lettering on quorum queues",
			"Upgrade to RabbitMQ 3.10 or later.")
	}
}

func (d *Diagnosis) checkCluster(s *survey, api *rabbithole.Client) {
	health, err := api.HealthCheckAlarms()
	if err != nil {
		d.Unseen = append(d.Unseen, "alarms: "+err.Error())
	}
	for _, alarm := range health.Alarms {
		d.add(Problem, "alarm", fmt.Sprintf("node %s has a %s alarm, which blocks publishers and retries", alarm.Node, alarm.Resource),
			"Free that resource, or raise its limit. Waiting messages are safe.")
	}
	nodes, err := api.ListNodes()
	if err != nil {
		d.Unseen = append(d.Unseen, "the size of the cluster, which takes the monitoring tag: "+err.Error())
	}
	d.checkReplicas(s, len(nodes))
}

// checkReplicas takes 0 nodes for an unknown number.
func (d *Diagnosis) checkReplicas(s *survey, nodes int) {
	var down, degraded, few []string
	for _, q := range s.queuesWhere(func(name string) bool { return s.owns(name) || plan.IsDead(name) }) {
		switch name := plan.Quote(q.Name); {
		case len(q.Members) == 0: // The dead letters of a temporary queue.
		case !hasMajority(q):
			down = append(down, name)
		case len(q.Online) < len(q.Members):
			degraded = append(degraded, name)
		case len(q.Members) < safeReplicas:
			few = append(few, name)
		}
	}
	const restart = "Start the nodes that are down."
	if len(down) > 0 {
		d.add(Problem, "replicas", "unavailable, with no majority of replicas online: "+some(down), restart)
	}
	if len(degraded) > 0 {
		d.add(Warning, "replicas", "a replica is offline: "+some(degraded), restart)
	}
	switch {
	case len(few) == 0:
	case nodes > 0 && nodes < safeReplicas:
		d.add(Warning, "replicas", "the broker has "+wording.Counted(nodes, "node")+", so losing one stops delayed messages, and losing its disk may lose them",
			"Use a cluster of three nodes in production.")
	default:
		d.add(Warning, "replicas", fmt.Sprintf("fewer than %d replicas: %s", safeReplicas, some(few)),
			"Run `rabbitmq-queues grow NODE all` for each node that lacks them.")
	}
}
