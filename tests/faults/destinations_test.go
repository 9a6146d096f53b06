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
	topic := r.idleTopic("full")
	lift := r.policy(topic, "^"+topic+"$", 0, rabbithole.PolicyDefinition{"max-length": room})
	r.await("the queue to be full", func() bool {
		_, answer := r.call(r.publishers[0].Load(), order{Topic: topic, Jobs: repeat(room, job{})})
		return answer.Err != "" && r.env.Ready(topic) >= room
	})
	r.stick(topic, lift)
}

func omitDestination(r *rig) { r.stick(r.name(userPrefix+"absent"), func() {}) }

// stick sends messages to a topic that cannot take them, then others through the same rung.
func (r *rig) stick(topic string, mend func()) {
	j := job{Delay: 400 * time.Millisecond}
	stuck := r.send(topic, repeat(stuckCount, j))
	bystanders := r.send(mainTopic, repeat(20, j))
	r.awaitFinished("messages beside a stuck destination", bystanders)
	for _, bystander := range bystanders {
		late, _ := lateness(r.ledger.look(bystander.ID).firstTries(), 1)
		r.bystanders = max(r.bystanders, late)
	}
	require.Less(r.t, r.bystanders, scheduling, "lateness beside a stuck destination")
	require.Less(r.t, r.env.Ready(topic), stuckCount, "the destination was not stuck")

	mend()
	r.subscribe(topic)
	r.awaitFinished("the messages of a destination that is back", stuck)
}
