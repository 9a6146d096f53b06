package faults

import (
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// quietJob passes the rungs 1s and 300ms, and its retry the rung 200ms.
var quietJob = job{Delay: 1300 * time.Millisecond, Failures: 1}

// quietQueue is on the default exchange, where an undelayed message too must outlive a missing queue.
var quietQueue = topic{userPrefix + "direct", client{Ladder: quietLadder}}

func deleteRung(r *rig) {
	r.deleteQueue(quietLadder.Root()+"rung."+pick(r, []string{"1s", "300ms", "200ms"}), quietTopic, quietJob)
}

func deleteLane(r *rig) {
	r.deleteQueue(quietLadder.Root()+"lane."+pick(r, []string{"", "retry."})+quietTopic.Name, quietTopic, quietJob)
}

func deleteUserQueue(r *rig) {
	if r.brief || r.random.IntN(2) == 0 {
		r.deleteQueue(quietQueue.queue(), quietQueue, job{}, quietJob)
	} else {
		r.deleteQueue(quietTopic.queue(), quietTopic, quietJob)
	}
}

// deleteQueue deletes a queue that the running programs have used and take to
// exist, and then publishes through it. It is empty but for duplicates, since
// every confirmed message of its ladder has been handled. No loss is excused.
func (r *rig) deleteQueue(namePrefix string, t topic, jobs ...job) {
	// Both consumers get some, and so have declared the way of a retry.
	r.awaitFinished("messages before the deletion", r.send(t, repeat(10, jobs...)))
	queues := r.env.Queues(namePrefix)
	// A queue sorts before its dead letters.
	found := slices.IndexFunc(queues, func(name string) bool { return strings.HasPrefix(name, namePrefix) })
	require.GreaterOrEqual(r.t, found, 0, "no queue is named %s", namePrefix)
	_, err := r.env.Channel().QueueDelete(queues[found], false, false, false)
	require.NoError(r.t, err)
	r.awaitFinished("messages through "+queues[found], r.send(t, repeat(50, jobs...)))
}

// deleteLevel strikes the steady traffic, since an exchange holds no messages.
func deleteLevel(r *rig) {
	level := mainLadder.Root() + pick(r, []string{"entry", "level.start", "level.1s", "level.100ms", "level.10ms"})
	if r.native {
		level = mainLadder.NativeExchange().Name
	}
	ch := r.env.Channel()
	require.NoError(r.t, ch.ExchangeDeclarePassive(level, "topic", true, false, false, false, nil))
	require.NoError(r.t, ch.ExchangeDelete(level, false, false))
	r.awaitFinished("messages through "+level, r.send(mainTopic, repeat(10, job{Delay: 1250 * time.Millisecond})))
}
