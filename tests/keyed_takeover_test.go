package tests

import (
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	sched "github.com/millpond-go/millpond/schedule"
)

func (w *world) skipBefore43() {
	if !w.AtLeast(4, 3) {
		w.t.Skip("needs RabbitMQ 4.3")
	}
}

func TestADelayedRetryPolicyHidesNoKeyAndNoCopyFromASuccessor(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]rabbithole.PolicyDefinition{
		"all":      {"delayed-retry-type": "all", "delayed-retry-min": 1500},
		"returned": {"delayed-retry-type": "returned", "delayed-retry-min": 1500},
		"growing":  {"delayed-retry-type": "failed", "delayed-retry-min": 1000, "delayed-retry-max": 60_000},
	} {
		t.Run(name, func(t *testing.T) {
			w := managed(t)
			w.skipBefore43()
			w.Policy("patient", `\.index\.`, policy)
			w.Policy("very patient", `\.copies\.`, rabbithole.PolicyDefinition{"delayed-retry-type": "all", "delayed-retry-min": 600_000})
			faults, reporting := dispatchFaults()
			var want []string
			for _, key := range []string{"a", "b", "c", "d"} {
				pub := w.pub(w.queues(), reporting)
				require.NoError(t, pub.Publish("t", ruled(key, time.Hour, sched.Latest(key))))
				want = append(want, key)
				require.Equal(t, want, pendingKeys(t, pub, "t", ""))
				for _, key := range want {
					_, err := pub.Peek(t.Context(), "t", key)
					require.NoError(t, err, key)
				}
				require.NoError(t, pub.Close())
			}
			assert.Empty(t, faults)
		})
	}
}

func TestAConsumerTimeoutDoesNotReorderTheInboxOfAStalledDispatcher(t *testing.T) {
	w := managed(t)
	w.skipBefore43()
	const timeout = 3 * time.Second
	w.Policy("impatient", `\.inbox\.`, rabbithole.PolicyDefinition{"consumer-timeout": timeout.Milliseconds()})
	proxy := brokertest.NewProxy(t, w.URL)
	stalled := w.pub(millpond.NewQueueConfig(proxy.URL))
	assert.False(t, cancelKey(t, stalled, "t", "k"))
	pub := w.pub(w.queues())
	assert.False(t, cancelKey(t, pub, "t", "k"))

	// The third comes when the first has timed out and the second has not.
	resume := proxy.Stall()
	for _, uuid := range []string{"first", "second"} {
		require.NoError(t, pub.Publish("t", ruled(uuid, time.Hour, sched.Latest("k"))))
		time.Sleep(timeout * 2 / 3)
	}
	require.NoError(t, pub.Publish("t", ruled("third", time.Hour, sched.Latest("k"))))
	proxy.Cut()
	resume()
	for range 2 {
		assert.Equal(t, "third", lookUp(t, pub, "t", "k").UUID)
	}
}

func TestKeysGoOnSoonAfterTheDispatchersNodeIsLost(t *testing.T) {
	managed(t).skipBefore43()
	w := in(t, brokertest.Private(t, broker.Options{Nodes: 3}))
	nodes := w.Broker.Nodes
	// The second release made this inbox, so it needs a policy.
	old := plan.Prefix(w.Prefix).InboxOf(plan.Destination{Key: "old"})
	for _, o := range old.Objects() {
		o.NewArguments = nil
		require.NoError(t, declare.On(w.Channel(), o))
	}
	topics := []string{"new", "old"}
	caller := w.pub(millpond.NewQueueConfig(nodes[0].URL()), millpond.WithoutDispatching())
	dispatcher := w.pub(millpond.NewQueueConfig(nodes[2].URL()))
	successor := w.pub(millpond.NewQueueConfig(nodes[0].URL()), millpond.WithTimeout(2*time.Minute))
	for _, topic := range topics {
		require.NoError(t, caller.Publish(topic, ruled("m", time.Hour, sched.Latest("k"))))
		lookUp(t, dispatcher, topic, "k")
		lookUp(t, successor, topic, "k")
	}

	client, err := admin.NewClient(admin.Config{Connection: w.queues().Connection, ManagementURL: w.ManagementURL, Prefix: w.Prefix})
	require.NoError(t, err)
	defer client.Close()
	warnedOf := func() (inboxes []string) {
		diagnosis, _ := client.Doctor(t.Context())
		for _, f := range diagnosis.Findings {
			assert.NotEqual(t, admin.CheckMismatch, f.Check, f.Summary)
			if strings.Contains(f.Summary, "stand still") {
				inboxes = f.Names
			}
		}
		return inboxes
	}
	w.Eventually("doctor's warning", func() bool { return len(warnedOf()) > 0 })
	assert.Equal(t, []string{old.Name()}, warnedOf())
	_, err = client.Repair(t.Context(), admin.RepairParams{Shield: true})
	require.NoError(t, err)
	assert.Empty(t, warnedOf())
	// A policy that outranks the shield leaves the new inbox to its own arguments.
	w.Must(w.API.PutPolicy(w.Vhost, "unshield", rabbithole.Policy{
		Pattern: `\.(inbox|index)\.new\.`, ApplyTo: "queues", Priority: 2_000_000, Definition: rabbithole.PolicyDefinition{"overflow": "reject-publish"},
	}))

	nodes[2].Kill()
	lost := time.Now()
	for _, topic := range topics {
		assert.True(t, cancelKey(t, successor, topic, "k"))
		t.Log("the keys of", topic, "stalled for", time.Since(lost))
	}
	assert.Less(t, time.Since(lost), 55*time.Second, "the broker's own wait is 60 s")
}
