package faults

import (
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// quietJob passes the rungs 1s and 300ms, and its retry the rung 200ms. It is
// delayed because an undelayed message to a missing queue is dropped, as with
// any AMQP client.
var quietJob = job{Delay: 1300 * time.Millisecond, Failures: 1}

func deleteRung(r *rig) {
	r.deleteQueue(quietLadder.root() + "rung." + pick(r, []string{"1s", "300ms", "200ms"}))
}

func deleteLane(r *rig) {
	r.deleteQueue(quietLadder.root() + "lane." + pick(r, []string{"", "retry."}) + quietTopic)
}

func deleteUserQueue(r *rig) { r.deleteQueue(queueOf(quietTopic)) }

// deleteQueue deletes a queue that the running programs have used and take to
// exist, and then publishes through it. It is empty but for duplicates, since
// every confirmed message of its ladder has been handled. No loss is excused.
func (r *rig) deleteQueue(namePrefix string) {
	// Both consumers get some, and so have declared the way of a retry.
	r.awaitFinished("messages before the deletion", r.send(quietTopic, repeat(10, quietJob)))
	var found []string
	for _, queue := range r.env.Queues(namePrefix) {
		if strings.HasPrefix(queue, namePrefix) {
			found = append(found, queue)
		}
	}
	require.NotEmpty(r.t, found, "queues named %s", namePrefix)
	ch := r.env.Channel()
	_, err := ch.QueueDelete(found[0], false, false, false) // A queue sorts before its dead letters.
	require.NoError(r.t, err)
	r.awaitFinished("messages through "+found[0], r.send(quietTopic, repeat(50, quietJob)))
}

// deleteLevel strikes the steady traffic, since an exchange holds no messages.
func deleteLevel(r *rig) {
	level := mainLadder.root() + pick(r, []string{"entry", "level.start", "level.1s", "level.100ms", "level.10ms"})
	ch := r.env.Channel()
	require.NoError(r.t, ch.ExchangeDeclarePassive(level, "topic", true, false, false, false, nil))
	require.NoError(r.t, ch.ExchangeDelete(level, false, false))
	r.awaitFinished("messages through "+level, r.send(mainTopic, repeat(10, job{Delay: 1250 * time.Millisecond})))
}
