package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/wire"
)

const parkedQueue = "millpond.v1.parked"

// finds is true if the doctor reports a problem with all of these words.
func (u user) finds(words ...string) bool {
	return slices.ContainsFunc(ask[admin.Diagnosis](u, "doctor").Findings, func(f admin.Finding) bool {
		assert.NotEmpty(u.t, f.Advice)
		return f.Severity == admin.Problem && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(f.Summary, word) })
	})
}

func (u user) take(queue string) amqp091.Delivery {
	u.AwaitReady(queue, 1)
	d, found, err := u.Channel().Get(queue, true)
	require.NoError(u.t, err)
	require.True(u.t, found)
	return d
}

func TestPublishDeliversStdinNoEarlierThanAsked(t *testing.T) {
	u := online(t)
	u.declare("orders")
	began := time.Now()
	u.typing("a\x00b\n").ok("publish", "orders", "--in", "1500ms", "-m", "tenant=a=b,c", "--uuid", "id")
	d := u.take("orders")
	assert.GreaterOrEqual(t, time.Since(began), 1500*time.Millisecond)
	assert.Equal(t, "a\x00b\n", string(d.Body))
	assert.Equal(t, "a=b,c", d.Headers["tenant"])
	assert.Equal(t, "id", d.Headers["_watermill_message_uuid"])

	u.ok("publish", "orders", "now")
	assert.Equal(t, "now", string(u.take("orders").Body))
	assert.Contains(t, u.exits(exitFailed, "publish", "ordres", "now"), "no queue took")

	at := time.Now().Add(30 * time.Hour).Truncate(time.Second)
	assert.WithinDuration(t, at, ask[published](u, "publish", "orders", "x", "--at", at.UTC().Format(time.RFC1123)).Due, 0)
	assert.WithinRange(t, wire.Read(u.take("millpond.v1.rung.1d").Headers).Due, at, at.Add(time.Second))
}

func TestStatusCountsAtOnceWithOrWithoutTheManagementAPI(t *testing.T) {
	u := online(t)
	assert.Contains(t, u.ok("status"), "Waiting: 0")
	u.bury("orders", letter("a", "x"))
	for _, in := range []string{"30m", "30m", "7d"} {
		u.ok("publish", "orders", "x", "--in", in)
	}
	u.ok("publish", "orders", "x", "--in", "90m", "--fixed-delays", "90m")

	out := u.ok("status")
	assert.Regexp(t, `Waiting: 4\n +30m +2 +█{40}\n +7d +1 +█{20}\n +1h30m0s to queue "orders" +1 `, out)
	assert.Regexp(t, `Dead letters: 1\n +orders +1`, out)
	assert.NotContains(t, out, "Could not see")
	assert.Contains(t, u.ok("doctor"), "No problems found")
	assert.Contains(t, u.exits(exitAttention, "doctor", "--strict"), "1 node")

	partial := ask[admin.Status](u.withoutAPI(), "status", "orders")
	assert.Equal(t, 3, partial.Waiting)
	assert.Equal(t, []admin.DeadCount{{Queue: "orders", Count: 1}}, partial.DeadLetters)
	assert.Contains(t, partial.Unseen[0], "lanes, held messages")
	assert.Contains(t, u.withoutAPI().ok("status"), "Held: unknown\nParked: 0\nDead letters: unknown")

	watch := u.command("status", "--watch", "--interval", "50ms")
	require.NoError(t, watch.Start())
	u.ok("publish", "orders", "x", "--in", "30m")
	u.Eventually("a refresh", func() bool { return strings.Contains(watch.out.String(), "Waiting: 5") })
	assert.Equal(t, 0, watch.interrupt(t))
	assert.NotContains(t, watch.out.String(), "\x1b", "it is not on a terminal")
}

func TestRepairRestoresWhatIsMissingAndKeepsTheDueTime(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.ok("publish", "orders", "x", "--in", "2h")
	waiting, ch := u.take("millpond.v1.rung.2h"), u.Channel()
	u.deleteQueue("millpond.v1.rung.2h")
	// Sent along its route again, the message finds the rung gone.
	require.NoError(t, ch.Publish(waiting.Exchange, waiting.RoutingKey, false, false, amqp091.Publishing{Headers: waiting.Headers, Body: waiting.Body}))
	u.AwaitReady(parkedQueue, 1)
	assert.Contains(t, u.exits(exitAttention, "doctor"), "1 message parked")

	assert.Equal(t, 1, ask[admin.Repaired](u, "repair").Scheduled)
	u.AwaitReady(parkedQueue, 0)
	status := ask[admin.Status](u, "status")
	holder := status.Rungs[slices.IndexFunc(status.Rungs, func(r admin.RungStatus) bool { return r.Waiting == 1 })]
	assert.Equal(t, wire.Read(waiting.Headers).Due, wire.Read(u.take(holder.Queue).Headers).Due)

	require.NoError(t, ch.ExchangeDelete("millpond.v1.level.1h", false, false))
	assert.Contains(t, u.withoutAPI().exits(exitAttention, "doctor"), `missing: exchange "millpond.v1.level.1h"`)
	assert.Contains(t, ask[admin.Repaired](u, "repair").Declared, admin.Object{Kind: "exchange", Name: "millpond.v1.level.1h"})
	u.ok("doctor")
	assert.Empty(t, ask[admin.Repaired](u, "repair").Declared)
}

func TestDoctorFindsARungWithOtherSettings(t *testing.T) {
	u := online(t)
	u.declare("millpond.v1.rung.5m")
	assert.True(t, u.finds("rung.5m", `x-message-ttl is "", not "300001"`))
	assert.True(t, u.withoutAPI().finds("rung.5m", "inequivalent arg"))
	assert.Contains(t, u.exits(exitFailed, "repair"), "exists with other settings")
}

func TestDoctorNamesEachPolicyThatEndangersMessages(t *testing.T) {
	u := online(t)
	u.Policy("all", ".*", rabbithole.PolicyDefinition{"expires": 86400000})
	assert.True(t, u.finds(`policy "all"`, "expires deletes", "yet to be declared"))

	u.bury("orders", letter("a", "x"))
	u.ok("publish", "orders", "x", "--in", "2d")
	for danger, definition := range map[string]rabbithole.PolicyDefinition{
		"message-ttl delivers early": {"message-ttl": 86400000},
		"drop-head delivers early":   {"max-length": 1000, "overflow": "drop-head"},
		"parks every message":        {"dead-letter-routing-key": "k"},
	} {
		u.Policy("all", ".*", definition)
		assert.True(t, u.finds(danger, "rung.2d"), danger)
	}

	u.Policy("all", ".*", rabbithole.PolicyDefinition{"message-ttl": 86400000})
	u.ok("repair", "--shield")
	assert.Regexp(t, `warning \(policy\).*"orders.dead"`, u.ok("doctor"), "the shield does not cover dead letters")

	u.Must(u.API.PutOperatorPolicy(u.Vhost, "cap", rabbithole.OperatorPolicy{
		Pattern: "rung", ApplyTo: "queues", Definition: rabbithole.PolicyDefinition{"expires": 86400000},
	}))
	assert.True(t, u.finds(`operator policy "cap"`, "expires deletes"))
}

func TestDoctorSeesAPolicyWhosePatternLooksAhead(t *testing.T) {
	u := online(t)
	u.Policy("most", `^(?!amq\.).*`, rabbithole.PolicyDefinition{"expires": 86400000})
	u.ok("publish", "orders", "x", "--in", "2d", "--force")
	u.Eventually("the finding", func() bool { return u.finds(`policy "most"`, "rung.2d") })
}

func TestHeldMessagesAreExplainedAndReleased(t *testing.T) {
	u := online(t)
	u.ok("publish", "orders", "x", "--in", "10ms", "--force")
	u.ok("publish", "a.b", "x", "--in", "10ms", "--exchange", "events", "--force")
	u.declare("other")
	require.NoError(t, u.Channel().QueueBind("other", "*.c.#", "events", false, nil))
	u.Eventually("the statistics", func() bool {
		return u.finds(`1 message held for queue "orders"`, "does not exist") &&
			u.finds(`exchange "events" with key "a.b"`, "no queue is bound")
	})
	assert.Regexp(t, `queue "orders" \(gone\) +1`, u.ok("status"))

	u.declare("orders")
	u.ok("repair", "--release")
	assert.Equal(t, "x", string(u.take("orders").Body))
	policies, err := u.API.ListPoliciesIn(u.Vhost)
	require.NoError(t, err)
	assert.Empty(t, policies)
}

func TestAnotherBrokersManagementAPIIsNotBelieved(t *testing.T) {
	u := online(t)
	u.ok("publish", "orders", "x", "--in", "1h", "--force")
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "[]") }))
	defer other.Close()
	u.management = other.URL
	assert.Regexp(t, `(?s)Waiting: 1.*another broker`, u.ok("status"))
}

func TestStatusAndDoctorTellOfNativeDelays(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Native(t))
	u.native = true
	u.declare("orders")
	u.ok("publish", "orders", "x", "--in", "90m")
	u.Eventually("the metrics to count it", func() bool { return strings.Contains(u.ok("status"), "Waiting: 1\n") })
	assert.Contains(t, u.withoutAPI().ok("status"), "Waiting, at least: 0")
	assert.Contains(t, u.ok("doctor"), "wait natively")

	// The gauges and the dashboard count it too, or say that they cannot.
	const lanes = `millpond_waiting_messages{place="lanes"}`
	seeing, blind := u.serve("--no-upkeep"), u.withoutAPI().serve("--no-upkeep")
	assert.Contains(t, seeing.metrics(), lanes+" 1\n")
	assert.NotContains(t, blind.metrics(), lanes)
	_, page := seeing.get("/")
	assert.Regexp(t, `Waiting\S*\s+<span class="value ?">1<`, page)
	_, page = blind.get("/")
	assert.Regexp(t, `Waiting\S*\s+<span class="value soft">unknown<`, page)
}
