package faults

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/plan"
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
	// silent is set if its queue does not answer.
	silent bool
}

func fillDestination(r *rig) { r.stick(mainTopic, r.full(mainTopic.client)) }

func omitDestination(r *rig) { r.stick(mainTopic, r.absent(keyedTopics[1].client)) }

// sickenExchange has destinations that share an inbox with a healthy one fail in every way at once.
func sickenExchange(r *rig) {
	shared := client{Ladder: mainLadder, Exchange: r.name(userPrefix + "exchange")}
	neighbour := r.newTopic("healthy", shared)
	r.subscribe(neighbour)
	patients := []patient{r.absent(shared), r.full(shared), r.denied(shared)}
	// RabbitMQ 4.3 holds an election by itself.
	if r.nodes == 1 && !r.env.AtLeast(4, 3) {
		patients = append(patients, r.leaderless(shared))
	}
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

// leaderless does to a queue what a lone broker does at start-up with one whose name it has lost.
func (r *rig) leaderless(c client) patient {
	t := r.idleTopic("leaderless", c)
	r.ctl(r.env.Broker.Nodes[0], "eval", fmt.Sprintf(`{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>)),
		ok = ra:force_delete_server(quorum_queues, amqqueue:get_pid(Q)), rabbit_quorum_queue:recover(<<"/">>, [Q]), ok.`, t.queue()))
	return patient{topic: t, cure: func() { r.elect(userQueue) }, silent: true}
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

	// Last first, since a queue with no leader holds up every change of policy.
	for _, p := range slices.Backward(patients) {
		if !p.silent {
			require.Less(r.t, r.env.Ready(p.queue()), stuckCount-1, "%s was not sick", p.Name)
		}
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

// fillOneGroup gives a fanout a second queue that is full. Only keyed messages get
// past it: a lane offers each message to all of an exchange's queues until all have it.
func fillOneGroup(r *rig) {
	t := r.newTopic("groups", keyedTopics[1].client)
	r.subscribe(t)
	full := strings.TrimSuffix(t.queue(), "group") + "full"
	ch := r.env.Channel()
	_, err := ch.QueueDeclare(full, true, false, false, false, amqp091.Table{plan.ArgQueueType: "quorum"})
	require.NoError(r.t, err)
	require.NoError(r.t, ch.QueueBind(full, "", t.Name, false, nil))
	lift := r.policy(full, exactly(full), 0, rabbithole.PolicyDefinition{"max-length": room, "overflow": "reject-publish"})
	r.await("the queue to be full", func() bool {
		_, answer := r.call(r.publishers[0].Load(), order{Topic: t, Jobs: repeat(room, job{})})
		return answer.Err != "" && r.env.Ready(full) >= room
	})

	const count = 20
	before := r.env.Ready(full)
	_, jobs := r.sendKeyed(t, repeat(count, stuckJob))
	r.expectOnTime(jobs)
	lift()
	r.await("the full group's messages", func() bool { return r.env.Ready(full) >= before+count })
	_, err = ch.QueueDelete(full, false, false, false)
	require.NoError(r.t, err)
}

// publishFirst comes before the topic's first subscriber has ever run.
func publishFirst(r *rig) {
	t := r.newTopic("unsubscribed", mainTopic.client)
	sent := r.send(t, []job{{}, {Delay: -time.Minute}, {Delay: 50 * time.Millisecond}})
	r.subscribe(t)
	r.awaitFinished("messages from before the first subscriber", sent)
}
