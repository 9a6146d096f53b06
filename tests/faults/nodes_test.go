package faults

import (
	"fmt"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/plan"
)

func (r *rig) boot(node *broker.Node) { require.NoError(r.t, node.Start(r.t.Context())) }

func killBroker(r *rig) { r.outage(0) }

func killBrokerForLong(r *rig) { r.outage(r.longest + time.Second) }

func (r *rig) outage(length time.Duration) {
	node := r.env.Broker.Nodes[0]
	node.Kill()
	time.Sleep(length)
	r.boot(node)
	r.awaitService()
	r.elect(anyQueue)
}

// Patterns for elect. Programs delete their own scratch queues.
const (
	anyQueue  = `^(?!.*[.]scratch[.])`
	userQueue = `^user[.]`
)

// elect is the runbook's cure for a queue that a lone broker was making when it
// was killed. Such a queue has confirmed nothing, and millpond goes round its
// own, but each one holds up every change of a policy for 30 s.
func (r *rig) elect(pattern string) {
	if r.nodes > 1 {
		return
	}
	cured := r.ctl(r.env.Broker.Nodes[0], "eval", fmt.Sprintf(`[{Name, catch ra:trigger_election(Server)} ||
		Q <- rabbit_amqqueue:list_by_type(quorum), {resource, _, _, Name} <- [amqqueue:get_name(Q)], re:run(Name, %q) =/= nomatch,
		{Id, _} = Server <- [amqqueue:get_pid(Q)], ra_leaderboard:lookup_leader(Id) =:= undefined].`, pattern))
	if cured[0][0] != "[]" {
		r.t.Log("queues with no leader:", cured)
	}
}

// killAmongNewQueues kills a node while a rung, a lane, a user's queue and its
// dead letters are being made, or just after. RabbitMQ takes about half a
// second to record a new quorum queue, and a lone node that is killed before
// then brings it back empty and with no leader.
func killAmongNewQueues(r *rig) {
	t := r.newTopic("new", client{Ladder: r.newLadder()})
	jobs := []job{{}, {Permanent: true}, {Failures: 2}, {Delay: 3 * time.Second}, {Delay: 1300 * time.Millisecond}}
	subscribedFirst := r.random.IntN(2) == 0
	if subscribedFirst {
		r.subscribe(t)
	}
	answers := make(chan reply, 1)
	sent := r.offer(r.publishers[0].Load(), order{Topic: t, Jobs: jobs}, func(a reply) { answers <- a })
	if r.brief || r.random.IntN(2) == 0 {
		r.await("the first Publish to return", func() bool { return len(answers) > 0 })
	} else {
		time.Sleep(r.between(0, 1500*time.Millisecond))
	}
	node := pick(r, r.env.Broker.Nodes)
	node.Kill()
	r.boot(node)

	r.awaitService()
	r.elect(userQueue)
	if !subscribedFirst {
		r.subscribe(t)
	}
	if receive(r, "the first Publish", answers).Err == "" && !r.lossy() {
		r.awaitFinished("messages in queues that were new at the kill", sent)
	}
	r.awaitFinished("later messages through those queues", r.send(t, jobs))
	r.elect(anyQueue)
}

// leader returns the index of the node that leads the busiest rung or native lane.
func (r *rig) leader() int {
	nodes := r.env.Broker.Nodes
	queue := mainLadder.Root() + "rung.1s"
	if r.native {
		queue = mainLadder.Lane(plan.LaneSpec{Destination: plan.Destination{Mode: plan.Hold, Key: mainTopic.Name}, Native: true}).Name()
	}
	index := -1
	r.await("a leader of "+queue, func() bool {
		for _, row := range r.ctl(nodes[0], "list_queues", "name", "leader") {
			if len(row) == 2 && row[0] == queue {
				index = slices.IndexFunc(nodes, func(n *broker.Node) bool { return n.Name == row[1] })
			}
		}
		return index >= 0
	})
	return index
}

func killLeader(r *rig) { r.killNode(r.leader()) }

func killFollower(r *rig) { r.killNode((r.leader() + 1 + r.random.IntN(r.nodes-1)) % r.nodes) }

// killNode brings the node back only once the others have served without it.
func (r *rig) killNode(index int) {
	node := r.env.Broker.Nodes[index]
	node.Kill()
	r.awaitService()
	r.boot(node)
}

func restartInTurn(r *rig) {
	for _, node := range r.env.Broker.Nodes {
		require.NoError(r.t, node.Shutdown(r.t.Context()))
		r.awaitService()
		r.boot(node)
	}
}
