package faults

import (
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"
)

func killConsumer(r *rig) {
	i := r.random.IntN(programs)
	victim := r.must(r.consumers[i], order{Verb: dieOnRetry}).Victim
	r.awaitKill(r.consumers[i])
	r.startConsumer(i)
	if r.ledger.look(victim.ID).takesTurns {
		// Its dispatcher has the retry already, and so keeps the original from running again.
		r.awaitFinished("a message that takes turns", []job{{ID: victim.ID}})
		return
	}
	// This shows that the kill fell between the copy and the ack.
	r.await("the unacked original to come again", func() bool { return r.ledger.look(victim.ID).count(victim.Attempt) > 1 })
}

func killPublisher(r *rig) {
	// The batch is several times longer than the longest fuse.
	const batch, shortestFuse, longestFuse = 200, 2_000, 20_000
	i := r.random.IntN(programs)
	publisher := r.publishers[i].Load()
	o := order{Topic: mainTopic, Jobs: repeat(batch, job{Delay: time.Second}), Fuse: shortestFuse + r.random.Int64N(longestFuse-shortestFuse)}
	_, answer := r.call(publisher, o)
	require.NotEmpty(r.t, answer.Err, "a Publish that was cut short")
	r.awaitKill(publisher)
	r.startPublisher(i)
}

// startTogether allows no program a second try at connecting or publishing.
func startTogether(r *rig) {
	const starters = 20
	vhost := r.name("empty")
	r.env.Must(r.env.API.PutVhost(vhost, rabbithole.VhostSettings{}))
	r.env.Must(r.env.API.UpdatePermissionsIn(vhost, "guest", rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"}))

	children := make([]*child, starters)
	for i := range children {
		children[i] = r.spawn(r.program)
	}
	for _, c := range children {
		receive(r, "a program's start", c.loaded)
	}
	var sent []job
	answers := make(chan reply, starters)
	for i, c := range children {
		c.configure(setup{
			URLs: []string{r.env.Broker.Nodes[i%r.nodes].URL() + vhost}, Timeout: defaultBound,
			Publishes: true, Topics: []topic{mainTopic}, Plugin: r.pluginDir != "",
		})
		jobs := []job{{}, {Delay: 300 * time.Millisecond, Failures: 1}, {Delay: 1250 * time.Millisecond}}
		sent = append(sent, r.offer(c, order{Topic: mainTopic, Jobs: jobs}, func(a reply) { answers <- a })...)
	}
	for range children {
		require.Empty(r.t, receive(r, "a first Publish", answers).Err)
	}
	r.awaitFinished("the starters' messages", sent)
	r.stop(children...)
	r.env.Must(r.env.API.DeleteVhost(vhost))
}
