package main

import (
	"slices"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/backend/plugin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

func (u user) bindings() (all []string) {
	found, err := u.API.ListBindingsIn(u.Vhost)
	require.NoError(u.t, err)
	for _, b := range found {
		all = append(all, b.Source+" "+b.RoutingKey+" "+b.Destination)
	}
	return all
}

func TestApplyProvidesForAUserWhoMayNotDeclare(t *testing.T) {
	u := online(t)
	assert.Contains(t, u.exits(exitAttention, "doctor", "--topic", "orders"), "missing")
	assert.True(t, ask[admin.Applied](u, "topology", "apply", "--topic", "orders").Shielded)
	assert.NotContains(t, u.ok("doctor", "--topic", "orders"), "dispatcher", "an inbox that was never used needs none")

	limited := u
	limited.url = u.User("app", rabbithole.Permissions{Configure: "^$", Write: ".*", Read: ".*"})
	limited.ok("publish", "orders", "x", "--in", "1110ms", "--without-declare")
	assert.Equal(t, "x", string(u.take("orders").Body))
	assert.Contains(t, u.exits(exitAttention, "doctor", "--topic", "orders", "--classic"), `queue "orders" has other settings`)
}

func TestDoctorAndRemoveKnowThePoolOfAnswers(t *testing.T) {
	u := online(t)
	u.ok("topology", "apply", "--topic", "orders")
	require.Len(t, u.Queues(".answers."), 64)
	require.NoError(t, u.Channel().Publish("", "millpond.v1.answers.7", false, false, amqp091.Publishing{}))
	u.AwaitReady("millpond.v1.answers.7", 1)
	assert.NotContains(t, u.ok("doctor", "--topic", "orders"), "answers")
	assert.Contains(t, u.withoutAPI().ok("topology", "remove", "--force", "--dry-run", "--json"), "millpond.v1.answers.63")
	u.ok("topology", "remove")
	assert.Empty(t, u.Queues(".answers."))
}

func TestRemoveKeepsTheWholeLadderForOneWaitingMessage(t *testing.T) {
	u := online(t)
	u.bury("orders", letter("a", "x"))
	u.ok("publish", "orders", "x", "--in", "90m")
	u.ok("repair", "--shield")
	before := u.Queues("")

	assert.Contains(t, u.exits(exitAttention, "topology", "remove"), "Kept millpond.v1.rung.1h: it holds 1 message")
	assert.Contains(t, u.withoutAPI().exits(exitFailed, "topology", "remove"), "cannot tell that a queue is empty")
	assert.Contains(t, u.ok("topology", "remove", "--force", "--dry-run"), "Would delete")
	require.Equal(t, before, u.Queues(""))

	assert.Contains(t, u.ok("topology", "remove", "--force"), `policy "millpond.v1.shield"`)
	assert.Equal(t, []string{"orders", "orders.dead"}, u.Queues(""))
	u.AwaitReady("orders.dead", 1)
}

func TestRemoveDeletesAnEmptyLadderAndNoOtherPrefix(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.ok("publish", "orders", "x", "--in", "1h", "--prefix", "other")
	u.ok("publish", "orders", "x", "--in", "1h")
	u.take("millpond.v1.rung.1h")
	u.ok("topology", "remove")

	assert.Empty(t, u.Queues("millpond"))
	exchanges, err := u.API.ListExchangesIn(u.Vhost)
	require.NoError(t, err)
	for _, exchange := range exchanges {
		assert.NotContains(t, exchange.Name, "millpond")
	}
	u.AwaitReady("other.v1.rung.1h", 1)
}

func TestPruneKeepsALaneWhoseHeldMessageTheStatisticsDoNotShowYet(t *testing.T) {
	u := online(t)
	u.declare("alive")
	for _, topic := range []string{"alive", "empty"} {
		u.ok("publish", topic, "x", "--in", "1h", "--force")
	}
	u.ok("publish", "holding", "x", "--in", "10ms", "--fixed-delays", "10ms", "--force")

	removed := ask[admin.Removed](u, "topology", "remove", "--prune")
	require.Len(t, removed.Kept, 1)
	assert.Contains(t, removed.Kept[0].Queue, "lane.holding")
	assert.Equal(t, "it holds 1 message", removed.Kept[0].Reason)
	assert.Empty(t, u.Queues("lane.empty"))
	assert.Len(t, u.Queues("lane.alive"), 1)
	assert.Contains(t, strings.Join(u.bindings(), "\n"), ".# "+removed.Kept[0].Queue, "it is bound again")
}

func TestCtrlCDuringARemovalRestoresTheBindings(t *testing.T) {
	u := online(t)
	u.ok("publish", "gone", "x", "--in", "1h", "--force")
	before := u.bindings()
	p := u.command("topology", "remove", "--prune")
	require.NoError(t, p.Start())
	u.Eventually("the lane is unbound", func() bool { return len(u.bindings()) < len(before) })
	assert.Equal(t, exitInterrupted, p.interrupt(t))
	assert.ElementsMatch(t, before, u.bindings())
}

func TestApplyDeclaresNothingForAPluginThatIsAbsent(t *testing.T) {
	u := online(t)
	if kinds, err := u.API.Overview(); err == nil && slices.ContainsFunc(kinds.ExchangeTypes, func(k rabbithole.ExchangeType) bool {
		return k.Name == plugin.ExchangeType
	}) {
		t.Skip("this broker has the plugin")
	}
	assert.Contains(t, u.exits(exitFailed, "topology", "apply", "--plugin", "--topic", "orders"), "lacks the delayed-message plugin")
	assert.Empty(t, u.Queues(""))
}

func TestThePluginIsAppliedUsedAndNotRemovedUnseen(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Plugin(t))
	if u.management == "" {
		u = u.withoutAPI()
	}
	topic := u.Name("orders")
	prefix := "--prefix=" + u.Prefix
	u.ok("topology", "apply", prefix, "--plugin", "--topic", topic)
	u.ok("doctor", prefix, "--plugin", "--topic", topic)
	u.ok("publish", topic, "x", prefix, "--plugin", "--in", "50ms", "--without-declare")
	assert.Equal(t, "x", string(u.take(topic).Body))
	assert.Contains(t, u.ok("status", prefix), "wait in the delayed-message plugin")
	if u.API != nil {
		assert.Contains(t, u.exits(exitAttention, "topology", "remove", prefix), "may wait unseen")
	}
}

func TestPruneAndDoctorSeeThroughOurOwnExchanges(t *testing.T) {
	u := online(t)
	config := millpond.NewPubSubConfig(u.url, "g")
	config.Exchange.Type, config.Queue.Arguments["x-dead-letter-exchange"] = "headers", "amq.topic"
	client, err := admin.NewClient(admin.Config{Connection: config.Connection, ManagementURL: u.management})
	require.NoError(t, err)
	defer client.Close()
	_, err = client.Apply(t.Context(), admin.Program{Config: config, Topics: []string{"alive", "gone"}})
	require.NoError(t, err)
	u.ok("doctor")
	const toInboxes = 4 // of each exchange, and of each queue's retries
	require.Len(t, u.Queues(".lane."), 4+toInboxes)

	u.Must(u.API.DeleteExchange(u.Vhost, "gone"))
	u.Must(u.API.DeleteQueue(u.Vhost, "gone_g"))
	u.ok("topology", "remove", "--prune", "--force")
	assert.Empty(t, u.Queues(".lane.gone."))
	assert.Len(t, u.Queues(".lane."), 2+toInboxes)
}
