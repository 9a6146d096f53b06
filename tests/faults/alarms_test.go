package faults

import (
	"time"

	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

// scheduling is what a busy machine may add to a bound.
const scheduling = 8 * time.Second

func memoryAlarm(r *rig) { r.alarm("set_vm_memory_high_watermark", "0.000001", "0.6") }

func diskAlarm(r *rig) { r.alarm("set_disk_free_limit", "1000000GB", "50MB") }

func (r *rig) alarm(command, raised, lifted string) {
	// The consumers get through more than they may prefetch only if the broker
	// reads their acks. The failures get their publishing connections blocked.
	t := r.idleTopic("backlog", mainTopic.client)
	prefetch := t.config("").Consume.Qos.PrefetchCount
	r.send(t, repeat(10, job{Failures: 1}))
	var backlog []job
	for len(backlog) <= programs*prefetch {
		backlog = append(backlog, r.send(t, repeat(100, job{}))...)
	}

	node := pick(r, r.env.Broker.Nodes)
	r.ctl(node, command, raised)
	var answer reply
	r.await("the alarm to fail a Publish", func() bool {
		_, answer = r.call(r.publishers[0].Load(), order{Topic: mainTopic, Jobs: []job{{Delay: time.Second}}})
		return answer.TimedOut
	})
	require.Less(r.t, answer.Took, publishBound+scheduling, "a Publish during an alarm")
	r.subscribe(t)
	r.awaitFinished("acks during an alarm", backlog)
	r.ctl(node, command, lifted)
}

// idleTopic returns a new topic that has a queue and no consumer.
func (r *rig) idleTopic(stem string, c client) topic {
	t := r.newTopic(stem, c)
	subscriber, err := millpond.NewSubscriber(t.config(r.env.URL), nil, millpond.WithPrefix(string(t.Ladder)))
	require.NoError(r.t, err)
	defer subscriber.Close()
	require.NoError(r.t, subscriber.SubscribeInitialize(t.Name))
	return t
}
