package faults

import (
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"
)

// stuckCount is well above the 32 undeliverable messages that stop a queue's dead-lettering.
const stuckCount = 100

func fillDestination(r *rig) {
	const room = 5
	t := r.idleTopic("full", mainTopic.client)
	lift := r.policy(t.Name, exactly(t.queue()), 0, rabbithole.PolicyDefinition{"max-length": room})
	r.await("the queue to be full", func() bool {
		_, answer := r.call(r.publishers[0].Load(), order{Topic: t, Jobs: repeat(room, job{})})
		return answer.Err != "" && r.env.Ready(t.queue()) >= room
	})
	r.stick(t, lift)
}

func omitDestination(r *rig) {
	r.stick(r.newTopic("absent", client{Ladder: mainLadder, Fanout: true}), func() {})
}

// publishFirst comes before the topic's first subscriber has ever run.
func publishFirst(r *rig) {
	t := r.newTopic("unsubscribed", mainTopic.client)
	sent := r.send(t, []job{{}, {Delay: -time.Minute}, {Delay: 50 * time.Millisecond}})
	r.subscribe(t)
	r.awaitFinished("messages from before the first subscriber", sent)
}

// stick sends messages to a topic that cannot take them, then others through the same rung.
func (r *rig) stick(t topic, mend func()) {
	j := job{Delay: 400 * time.Millisecond}
	stuck := r.send(t, repeat(stuckCount, j))
	bystanders := r.send(mainTopic, repeat(20, j))
	r.awaitFinished("messages beside a stuck destination", bystanders)
	for _, bystander := range bystanders {
		late, _ := lateness(r.ledger.look(bystander.ID).firstTries(), 1)
		r.bystanders = max(r.bystanders, late)
	}
	require.Less(r.t, r.bystanders, scheduling, "lateness beside a stuck destination")
	require.Less(r.t, r.env.Ready(t.queue()), stuckCount, "the destination was not stuck")

	mend()
	r.subscribe(t)
	r.awaitFinished("the messages of a destination that is back", stuck)
}
