package admin

import (
	"fmt"
	"slices"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"

	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/wording"
)

// safeReplicas is the fewest that survive the loss of a node.
const safeReplicas = 3

// release is a version of RabbitMQ: major, minor and patch.
type release [3]int

func (r release) isBefore(other release) bool { return slices.Compare(r[:], other[:]) < 0 }

// checkVersion knows the faults that RabbitMQ's release notes list for what millpond depends on.
func (d *Diagnosis) checkVersion(clustered bool) {
	var r release
	if n, _ := fmt.Sscanf(d.Version, "%d.%d.%d", &r[0], &r[1], &r[2]); n < 2 {
		d.add(Warning, CheckVersion, wording.UnknownVersion(d.Version), 0)
		return
	}
	if r.isBefore(release{3, 10}) {
		d.add(Problem, CheckVersion, wording.OldVersion(d.Version), 0)
		return
	}
	if declare.LookUpNeedsConfigure(d.Version) {
		d.add(Warning, CheckVersion, wording.LookUpNeedsConfigure(d.Version), 0)
	}
	mended := release{4, 2, 7}
	if !r.isBefore(release{4, 3}) {
		mended = release{4, 3, 3}
	}
	if clustered && r.isBefore(mended) {
		d.add(Warning, CheckVersion, wording.DeadLetteringStalls(d.Version), 0)
	}
}

// isClustered is true if a queue of ours is seen to have several members.
func (s *survey) isClustered() bool {
	return slices.ContainsFunc(s.queuesWhere(s.owns), func(q *queueInfo) bool { return len(q.Members) > 1 })
}

func (d *Diagnosis) checkCluster(s *survey, api *rabbithole.Client) {
	health, err := api.HealthCheckAlarms()
	if err != nil {
		d.couldNotSee(wording.Alarms, err)
	}
	for _, alarm := range health.Alarms {
		d.add(Problem, CheckAlarm, wording.Alarm(alarm.Node, alarm.Resource), 0, alarm.Node)
	}
	nodes, err := api.ListNodes()
	if err != nil {
		d.couldNotSee(wording.ClusterSize, err)
	}
	d.checkReplicas(s, len(nodes))
}

// checkReplicas takes 0 nodes for an unknown number.
func (d *Diagnosis) checkReplicas(s *survey, nodes int) {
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
	if len(down) > 0 {
		d.add(Problem, CheckReplicas, wording.NoMajority(down), 0, down...)
	}
	if len(degraded) > 0 {
		d.add(Warning, CheckReplicas, wording.ReplicaOffline(degraded), 0, degraded...)
	}
	switch {
	case len(few) == 0:
	case nodes > 0 && nodes < safeReplicas:
		d.add(Warning, CheckReplicas, wording.FewNodes(nodes), 0)
	default:
		d.add(Warning, CheckReplicas, wording.FewReplicas(safeReplicas, few), 0, few...)
	}
}
