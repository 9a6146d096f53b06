package brokertest

import (
	"slices"
	"testing"

	"github.com/millpond-go/millpond/internal/dev/broker"
)

// Network carries the traffic between the nodes of a cluster, through one proxy for each direction.
type Network struct {
	links map[*broker.Node][]*Proxy
}

// Cluster is Private with a network that the test can split.
func Cluster(t testing.TB, options broker.Options) (*Env, *Network) {
	t.Helper()
	network := &Network{links: map[*broker.Node][]*Proxy{}}
	options.Detour = func(from, to *broker.Node, address string) string {
		proxy := NewProxy(t, "tcp://"+address)
		network.links[from] = append(network.links[from], proxy)
		network.links[to] = append(network.links[to], proxy)
		return proxy.addr
	}
	// Under Mnesia, as in RabbitMQ 3, both sides of a split would otherwise go on alone for good.
	options.Config = append(slices.Clone(options.Config), "cluster_partition_handling = pause_minority")
	return Private(t, options), network
}

// Links are all the ways between a node and its peers.
func (n *Network) Links(node *broker.Node) Proxies { return n.links[node] }

// Proxies fail together.
type Proxies []*Proxy

// Cut closes every connection.
func (ps Proxies) Cut() {
	for _, p := range ps {
		p.Cut()
	}
}

// Stall lets nothing pass until resume is called.
func (ps Proxies) Stall() (resume func()) { return ps.all((*Proxy).Stall) }

// Away cuts every connection, and new ones too until back is called.
func (ps Proxies) Away() (back func()) { return ps.all((*Proxy).Away) }

func (ps Proxies) all(fail func(*Proxy) func()) (mend func()) {
	var mends []func()
	for _, p := range ps {
		mends = append(mends, fail(p))
	}
	return func() {
		for _, mend := range mends {
			mend()
		}
	}
}
