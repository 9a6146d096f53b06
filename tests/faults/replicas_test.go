package faults

import (
	"slices"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

// consumerTimeout is short enough for a test. Brokers default to 30 minutes.
const consumerTimeout = 3 * time.Second

// deployInTurn replaces every program as an orchestrator does, while handlers
// are at work and there is a backlog. The low limit would make dead letters of
// the backlog, if a clean close counted against it.
func deployInTurn(r *rig) {
	t := r.idleTopic("deployed", client{Ladder: mainLadder, DeliveryLimit: 1, Concurrency: 8})
	backlog := r.send(t, repeat(60, job{Work: 500 * time.Millisecond}))
	r.subscribe(t)
	for i := range programs {
		consumer := r.consumers[i]
		r.startConsumer(i)
		r.stop(consumer)

		publisher := r.publishers[i].Load()
		r.startPublisher(i)
		r.stop(publisher)
	}
	r.awaitOnce("messages in hand during a deploy", t, backlog)
}

// crashReplicas restarts consumers until the message that kills them is a dead
// letter. They also carry the steady traffic, whose messages are bystanders too.
func crashReplicas(r *rig) {
	limits := []int64{3}
	if !r.brief {
		limits = append(limits, 10, 0)
	}
	t := r.idleTopic("poisoned", client{Ladder: mainLadder, DeliveryLimit: pick(r, limits)})
	r.subscribe(t)
	jobs := repeat(200, job{Work: 20 * time.Millisecond})
	jobs[5] = job{Work: 100 * time.Millisecond, Harm: crashes}
	sent := r.send(t, jobs)

	crashed := 0
	for r.env.Ready(millpond.DeadLetterQueue(t.queue())) < 1 {
		before := crashed
		r.await("a crash or a dead letter", func() bool {
			crashed += r.reviveConsumers()
			return crashed > before || r.env.Ready(millpond.DeadLetterQueue(t.queue())) > 0
		})
		require.Less(r.t, crashed, 200, "crashes")
	}
	r.await("the consumers to stay up", func() bool {
		r.reviveConsumers()
		return !slices.ContainsFunc(r.consumers[:], func(c *child) bool {
			return receive(r, "a ping", c.ask(order{Verb: ping})).Err != ""
		})
	})
	letters := r.deadLetters(t)
	require.Len(r.t, letters, 1, "dead letters after %d crashes", crashed)
	require.Contains(r.t, letters, sent[5].ID)
	r.awaitFinished("messages beside one that kills its process", sent)
}

// reviveConsumers replaces those that have died, and does not wait for the new ones.
func (r *rig) reviveConsumers() (revived int) {
	for i, c := range r.consumers {
		if c.hasEnded() {
			r.awaitKill(c)
			r.consumers[i] = r.launch(programs+i, r.consumerSetup())
			revived++
		}
	}
	return revived
}

// slowTopic has one worker in each consumer, and a short consumer timeout.
func (r *rig) slowTopic() topic {
	t := r.idleTopic("slow", client{Ladder: mainLadder, Concurrency: 1})
	r.policy(t.Name, exactly(t.queue()), 2, rabbithole.PolicyDefinition{"consumer-timeout": consumerTimeout.Milliseconds()})
	return t
}

// slowHandlers have a backlog that fits one prefetch, and takes longer than the timeout.
func slowHandlers(r *rig) {
	const work = 250 * time.Millisecond
	t := r.slowTopic()
	backlog := r.send(t, repeat(programs*int((consumerTimeout+time.Second)/work), job{Work: work}))
	r.subscribe(t)
	r.awaitOnce("slow messages under a short consumer timeout", t, backlog)
}

func overrunHandler(r *rig) {
	t := r.slowTopic()
	jobs := repeat(20, job{Work: 100 * time.Millisecond})
	jobs[2] = job{Work: consumerTimeout + 2*time.Second, Harm: overruns}
	sent := r.send(t, jobs)
	r.subscribe(t)
	r.await("its dead letter", func() bool {
		// From RabbitMQ 4.3, the broker can miss a timeout for as long as the queue is quiet.
		time.Sleep(consumerTimeout / 6)
		sent = append(sent, r.send(t, []job{{}})...)
		return r.env.Ready(millpond.DeadLetterQueue(t.queue())) > 0
	})
	r.awaitFinished("messages behind a handler that overruns", sent)
	assert.Contains(r.t, r.deadLetters(t)[sent[2].ID].Reason, "timeout")
}

// awaitOnce is for jobs that succeed while nothing fails, so none may run again.
func (r *rig) awaitOnce(what string, t topic, jobs []job) {
	r.t.Helper()
	r.awaitFinished(what, jobs)
	r.await("an empty queue", func() bool { return r.env.Ready(t.queue()) == 0 })
	r.ledger.expectOnce(jobs)
}
