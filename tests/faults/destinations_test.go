package faults

import (
	"regexp"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/require"
)

const (
	// stuckCount is well above the 32 undeliverable messages that stop a queue's dead-lettering.
	stuckCount = 100
	// room is how many messages a full queue holds.
	room = 5
)

// stuckJob takes the same rung to the sick destinations and to their neighbours.
var stuckJob = job{Delay: 400 * time.Millisecond}

// patient is a destination that takes no messages until it is cured.
type patient struct {
	topic
	cure func()
	// keyedOnly is set where plain delays get through.
	keyedOnly bool
}

func fillDestination(r *rig) { r.stick(mainTopic, r.full(mainTopic.client)) }

func omitDestination(r *rig) { r.stick(mainTopic, r.absent(keyedTopics[1].client)) }

// sickenExchange has destinations that share an inbox with a healthy one fail in every way at once.
func sickenExchange(r *rig) {
	shared := client{Ladder: mainLadder, Exchange: r.name(userPrefix + "exchange")}
	neighbour := r.newTopic("healthy", shared)
	r.subscribe(neighbour)
	patients := []patient{r.absent(shared), r.full(shared), r.denied(shared)}
	r.stick(neighbour, patients...)
}

func (r *rig) absent(c client) patient {
	return patient{topic: r.newTopic("absent", c), cure: func() {}}
}

func (r *rig) full(c client) patient {
	t := r.idleTopic("full", c)
	lift := r.policy(t.Name, exactly(t.queue()), 0, rabbithole.PolicyDefinition{"max-length": room})
	r.await("the queue to be full", func() bool {
		_, answer := r.call(r.publishers[0].Load(), order{Topic: t, Jobs: repeat(room, job{})})
		return answer.Err != "" && r.env.Ready(t.queue()) >= room
	})
	return patient{topic: t, cure: lift}
}

// denied takes one routing key out of the programs' topic permissions. The broker's own dead-lettering needs none.
func (r *rig) denied(c client) patient {
	t := r.idleTopic("denied", c)
	permit := func(write string) {
		r.env.Must(r.env.API.UpdateTopicPermissionsIn(r.env.Vhost, "guest", rabbithole.TopicPermissions{Exchange: c.Exchange, Write: write, Read: ".*"}))
	}
	permit("^(?!" + regexp.QuoteMeta(t.Name) + "$)")
	return patient{topic: t, cure: func() { permit(".*") }, keyedOnly: true}
}

// stick sends messages to destinations that cannot take them, and judges by what a neighbour gets meanwhile.
func (r *rig) stick(neighbour topic, patients ...patient) {
	var stuck []job
	var held []*story
	for _, p := range patients {
		if !p.keyedOnly {
			stuck = append(stuck, r.send(p.topic, repeat(stuckCount, stuckJob))...)
		}
		if r.keyedRate > 0 {
			stories, jobs := r.sendKeyed(p.topic, repeat(stuckCount, stuckJob))
			held = append(held, stories[0])
			stuck = append(stuck, jobs[1:]...)
		}
	}
	r.expectOnTime(r.send(neighbour, repeat(20, stuckJob)))
	if r.keyedRate > 0 {
		_, jobs := r.sendKeyed(neighbour, repeat(20, stuckJob))
		r.expectOnTime(jobs)
	}
	// A dispatcher still answers, and the ledger holds it to what it says of a message that is held.
	for _, s := range held {
		r.insist(r.publishers[1].Load(), s, cancel, job{})
	}

	for _, p := range patients {
		require.Less(r.t, r.env.Ready(p.queue()), stuckCount-1, "%s was not sick", p.Name)
		p.cure()
		r.subscribe(p.topic)
	}
	r.awaitFinished("the messages of a destination that is back", stuck)
}

// expectOnTime is for messages beside a sick destination.
func (r *rig) expectOnTime(jobs []job) {
	r.t.Helper()
	r.awaitFinished("messages beside a sick destination", jobs)
	for _, j := range jobs {
		late, _ := lateness(r.ledger.look(j.ID).firstTries(), 1)
		r.bystanders = max(r.bystanders, late)
	}
	require.Less(r.t, r.bystanders, scheduling, "lateness beside a sick destination")
}

// publishFirst comes before the topic's first subscriber has ever run.
func publishFirst(r *rig) {
	t := r.newTopic("unsubscribed", mainTopic.client)
	sent := r.send(t, []job{{}, {Delay: -time.Minute}, {Delay: 50 * time.Millisecond}})
	r.subscribe(t)
	r.awaitFinished("messages from before the first subscriber", sent)
}
