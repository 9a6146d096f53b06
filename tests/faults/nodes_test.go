package faults

import (
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/broker"
)

func (r *rig) boot(node *broker.Node) { require.NoError(r.t, node.Start(r.t.Context())) }

func killBroker(r *rig) { r.outage(0) }

func killBrokerForLong(r *rig) { r.outage(r.longest + time.Second) }

// outage first lets every queue come of age. RabbitMQ takes about half a second
// to record a new quorum queue. A lone node that is killed before then brings
// the queue back with no leader, whatever the client.
func (r *rig) outage(length time.Duration) {
	r.await("a pause in the declaring of queues", func() bool {
		before := r.env.Queues("")
		time.Sleep(2 * time.Second)
		return slices.Equal(before, r.env.Queues(""))
	})
	node := r.env.Broker.Nodes[0]
	node.Kill()
	time.Sleep(length)
	r.boot(node)
}

// leader returns the index of the node that leads the busiest rung.
func (r *rig) leader() int {
	nodes, rung := r.env.Broker.Nodes, mainLadder.root()+"rung.1s"
	index := -1
	r.await("a leader of "+rung, func() bool {
		for _, row := range r.ctl(nodes[0], "list_queues", "name", "leader") {
			if len(row) == 2 && row[0] == rung {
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
