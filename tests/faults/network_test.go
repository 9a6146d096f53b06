package faults

import (
	"slices"
	"time"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// allProxies stand between all the programs and all the nodes.
func (r *rig) allProxies() brokertest.Proxies { return slices.Concat(r.proxies[:]...) }

func cutConnections(r *rig) { r.allProxies().Cut() }

func refuseConnections(r *rig) {
	defer r.allProxies().Away()()
	time.Sleep(r.between(500*time.Millisecond, 3*time.Second))
}

// stallConnections may outlast the publishers' bound and, in a long run, the heartbeats.
func stallConnections(r *rig) {
	defer r.allProxies().Stall()()
	most := 8 * time.Second
	if r.brief {
		most = 3 * time.Second
	}
	time.Sleep(r.between(time.Second, most))
}

func halfOpenConnections(r *rig) {
	for _, proxy := range r.allProxies() {
		proxy.HalfOpen()
	}
}

// partitionSilently heals before the nodes give each other up, but the queues
// may have new leaders by then. Programs still reach every node.
func partitionSilently(r *rig) {
	defer r.network.Links(pick(r, r.env.Broker.Nodes)).Stall()()
	time.Sleep(r.between(3*time.Second, 15*time.Second))
}

// partition cuts the leader off, in silence at first, as a failed switch does.
// It heals only once the other two nodes have served without it.
func partition(r *rig) {
	index := r.leader()
	alone := r.env.Broker.Nodes[index]
	majority := r.env.Broker.Nodes[(index+1)%r.nodes]
	// The other programs may all be connected to the node that is cut off.
	witness := r.spawn(r.program)
	witness.configure(setup{
		URLs: []string{majority.URL()}, Timeout: publishBound, Publishes: true, Topics: []topic{mainTopic},
	})
	r.must(witness, order{Verb: ping})

	links := r.network.Links(alone)
	resume := links.Stall()
	time.Sleep(r.between(time.Second, 8*time.Second))
	heal := links.Away()
	resume()
	r.awaitFinished("service on the majority's side", r.sendBy(witness, mainTopic, repeat(10, probe)))
	heal()

	r.await("the node to rejoin", func() bool {
		_, err := alone.Ctl(r.t.Context(), "await_online_nodes", "3", "--timeout", "5")
		return err == nil && alone.Serves(r.t.Context())
	})
	r.stop(witness)
}
