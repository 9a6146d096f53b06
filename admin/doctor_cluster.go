package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wording"
)

// safeReplicas is the fewest that survive the loss of a node.
const safeReplicas = 3

// checkVersion finds the faults that RabbitMQ's release notes list for what millpond depends on.
func (d *Diagnosis) checkVersion(clustered bool) {
	const upgrade = "Upgrade to RabbitMQ 4.2.7, 4.3.3 or later."
	var major, minor, patch int
	parts, _ := fmt.Sscanf(d.Version, "%d.%d.%d", &major, &minor, &patch)
	isBefore := func(other ...int) bool { return slices.Compare([]int{major, minor, patch}, other) < 0 }
	switch {
	case parts < 2:
		d.add(Warning, CheckVersion, 0, nil, fmt.Sprintf("the broker gives its version as %q", d.Version), "Make sure that it is RabbitMQ 3.10 or later.")
	case isBefore(3, 10):
		d.add(Problem, CheckVersion, 0, nil,
			"RabbitMQ "+d.Version+" has no TTL or at-least-once dead-lettering on quorum queues", "Upgrade to RabbitMQ 3.10 or later.")
	case declare.LookUpNeedsConfigure(d.Version):
		d.add(Warning, CheckVersion, 0, nil,
			"RabbitMQ "+d.Version+" wants the configure permission even to look a queue up, so users who may not declare are refused", upgrade)
	}
	stalls := !isBefore(3, 10) && isBefore(4, 2, 7) || !isBefore(4, 3) && isBefore(4, 3, 3)
	if clustered && stalls {
		d.add(Warning, CheckVersion, 0, nil,
			"on a cluster of RabbitMQ "+d.Version+", a rung or lane can stop passing messages on after a change of its leader or its members",
			upgrade+" Until then, watch for held messages after a node fails or is added.")
	}
}

// isClustered is true if a queue of ours is seen to have several members.
func (s *survey) isClustered() bool {
	return slices.ContainsFunc(s.queuesWhere(s.owns), func(q *queueInfo) bool { return len(q.Members) > 1 })
}

func (d *Diagnosis) checkCluster(ctx context.Context, s *survey, api *management) {
	alarms, err := api.alarms(ctx)
	if err != nil {
		d.Unseen = append(d.Unseen, unseen("alarms", err))
	}
	for _, alarm := range alarms {
		d.add(Problem, CheckAlarm, 0, []string{alarm.Node},
			fmt.Sprintf("node %s has a %s alarm, which blocks publishers and retries", alarm.Node, alarm.Resource),
			"Free that resource, or raise its limit. Waiting messages are safe.")
	}
	var nodes []struct{}
	if err := api.request(ctx, http.MethodGet, "nodes", nil, &nodes); err != nil {
		d.Unseen = append(d.Unseen, unseen("the size of the cluster, which takes the monitoring tag", err))
	}
	d.checkReplicas(s, len(nodes))
}

// disconnectedTimeout is the policy key for how long a queue waits for a consumer whose node is lost.
const disconnectedTimeout = "consumer-disconnected-timeout"

// checkTakeover finds the inboxes that would be long without a dispatcher. It cannot see rabbitmq.conf.
func (d *Diagnosis) checkTakeover(s *survey, set policySet) {
	var slow []string
	for _, q := range s.queuesWhere(s.owns) {
		_, isInbox := s.prefix.ParseInbox(q.Name)
		_, isQuick := q.Arguments[plan.ArgDisconnectedTimeout]
		if isInbox && !isQuick && len(q.Members) > 1 && s.link.AtLeast(4, 3) && !set.imposes(q, disconnectedTimeout) {
			slow = append(slow, q.Name)
		}
	}
	d.addIfAny(Warning, CheckReplicas, slow, "keys would stand still for 60 s if their dispatcher's node were lost: ",
		"Run `millpond repair --shield`, unless rabbitmq.conf sets a short consumer_disconnected_timeout.")
}

// checkReplicas finds queues with too few replicas. nodes is the size of the cluster, or 0 if that is unknown.
func (d *Diagnosis) checkReplicas(s *survey, nodes int) {
	const restart = "Start the nodes that are down."
	var down, degraded, few []string
	for _, q := range s.queuesWhere(s.isOursOrDead) {
		switch {
		case len(q.Members) == 0 || s.prefix.IsUpkeep(q.Name): // A classic queue, or one that loses no message.
		case !q.hasMajority():
			down = append(down, q.Name)
		case len(q.Online) < len(q.Members):
			degraded = append(degraded, q.Name)
		case len(q.Members) < safeReplicas:
			few = append(few, q.Name)
		}
	}
	d.addIfAny(Problem, CheckReplicas, down, "unavailable, with no majority of replicas online: ", restart)
	d.addIfAny(Warning, CheckReplicas, degraded, "a replica is offline: ", restart)
	if len(few) > 0 && nodes > 0 && nodes < safeReplicas {
		d.add(Warning, CheckReplicas, 0, nil,
			"the broker has "+wording.Counted(nodes, "node")+", so losing one stops delayed messages, and losing its disk may lose them",
			"Use a cluster of three nodes in production.")
		return
	}
	d.addIfAny(Warning, CheckReplicas, few, fmt.Sprintf("fewer than %d replicas: ", safeReplicas),
		"Run `rabbitmq-queues grow NODE all` for each node that lacks them.")
}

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
