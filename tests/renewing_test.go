package tests

import (
	"slices"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/plan"
	sched "github.com/millpond-go/millpond/schedule"
)

// attached counts the consumers that were attached to some queues. RabbitMQ 4 gets those that renew over AMQP 1.0.
func (t *transcript) attached(queues ...string) (n int) {
	for _, queue := range queues {
		n += t.count([]byte("/queues/"+queue)) + t.count(slices.Concat(basicConsume, []byte{byte(len(queue))}, []byte(queue)))
	}
	return n
}

// awaitStaying returns once each of the queues has so many consumers.
func (w *world) awaitStaying(consumers int, queues ...string) {
	ch := w.Channel()
	for _, queue := range queues {
		w.Eventually("consumers to stay on "+queue, func() bool {
			found, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
			return err == nil && found.Consumers == consumers
		})
	}
}

// Each consumer that comes or goes is an entry in a queue's log, which the oldest message pins.
func TestIdleDeadLettersAndKeysOutlastAnExpiryPolicyWithNoFurtherConsumer(t *testing.T) {
	w := managed(t)
	if w.AtLeast(4, 3) {
		t.Skip("RabbitMQ 4.3 cuts the log whatever waits")
	}
	w.Hurry()
	w.Policy("all", ".*", rabbithole.PolicyDefinition{"expires": 12_000})
	config, written := transcribe(w.queues())
	queue, dead, uuids := w.bury(20)
	subscribe(t, w.sub(config), queue)
	subscribe(t, w.sub(config), queue)
	dispatcher := w.pub(w.queues())
	require.NoError(t, dispatcher.Publish("keys", ruled("indexed", time.Hour, sched.Latest("a"))))
	lookUp(t, dispatcher, "keys", "a")
	require.NoError(t, dispatcher.Close())
	caller := w.pub(w.queues(), millpond.WithoutDispatching())
	require.NoError(t, caller.Publish("keys", ruled("unread", time.Hour, sched.Latest("b"))))
	require.NoError(t, caller.Close())

	inbox := plan.Prefix(w.Prefix).InboxOf(plan.Destination{Key: "keys"})
	idle := []string{plan.DeadName(queue)}
	if w.AtLeast(4, 0) { // On RabbitMQ 3 a consumer that stayed would keep a dispatcher out.
		idle = append(idle, inbox.Name(), inbox.Index())
	}
	w.Eventually("renewing to settle", func() bool {
		before := written.attached(idle...)
		time.Sleep(7 * time.Second) // Two rounds.
		return before > 0 && written.attached(idle...) == before
	})
	before := written.attached(idle...)
	w.outlastExpiry()
	assert.Equal(t, before, written.attached(idle...))

	// Those consumers pass for neither a reader nor a dispatcher.
	client, err := admin.NewClient(admin.Config{Connection: w.queues().Connection, ManagementURL: w.ManagementURL, Prefix: w.Prefix})
	require.NoError(t, err)
	defer client.Close()
	diagnosis, err := client.Doctor(t.Context())
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(diagnosis.Findings, func(f admin.Finding) bool { return f.Check == admin.CheckDispatcher }), "%v", diagnosis.Findings)
	status, err := client.Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []admin.DeadCount{{Queue: queue, Count: len(uuids)}}, status.DeadLetters)
	for _, reader := range []*millpond.DeadLetters{dead, w.deadLettersOn(w.queues(), millpond.WithoutDeclare())} {
		assert.Equal(t, uuids, uuidsOf(list(t, reader, queue, everyLetter)))
	}
	for range 2 { // The second time, the inbox is empty and still has that consumer.
		_, err = client.Lookup(t.Context(), admin.Scope{Topic: "keys"}, "b")
		require.NoError(t, err)
	}
	assert.Equal(t, []string{"a", "b"}, pendingKeys(t, w.pub(w.queues()), "keys", ""))

	// They excuse no other consumer.
	ch := w.Channel()
	_, held, err := ch.Get(plan.DeadName(queue), false)
	require.True(t, held, err)
	_, err = w.deadLettersOn(w.queues(), millpond.WithTimeout(3*time.Second)).Count(t.Context(), queue)
	require.ErrorIs(t, err, millpond.ErrBusy)
	require.NoError(t, ch.Close())

	purged, err := dead.Purge(t.Context(), queue, everyLetter)
	require.NoError(t, err)
	assert.Equal(t, len(uuids), purged)
	w.awaitStaying(0, plan.DeadName(queue), plan.Prefix(w.Prefix).Renewers(plan.DeadName(queue)).Name)
}
