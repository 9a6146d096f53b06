package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// A lone node starts its queues one by one, so a rung can pass messages on before the next
// hop is there. That is a race, and this test sets up its two outcomes by hand. Its broker
// tries held messages again only after 180 s.
func TestMessagesThatARestartLeftHeldInARungCanBeFreed(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Private(t, broker.Options{}))
	u.declare("orders")
	u.ok("publish", "orders", "first", "--in", "100ms")
	// Its routing key on the ladder is in the record of its first hop.
	deaths := u.take("orders").Headers["x-death"].([]any)
	route := deaths[len(deaths)-1].(amqp091.Table)["routing-keys"].([]any)[0].(string)
	lane := u.Queues(".lane.orders.")[0]
	ch := u.Channel()
	const count = 40
	holds := func(n int) func() bool {
		return func() bool {
			rung, err := u.API.GetQueue(u.Vhost, "millpond.v1.rung.100ms")
			return err == nil && rung.Messages == n && rung.MessagesReady == 0
		}
	}
	hold := func() {
		for range count {
			require.NoError(t, ch.Publish("millpond.v1.entry", route, false, false, amqp091.Publishing{}))
		}
		u.Eventually("all are held", holds(count))
	}
	eval := func(expression string) {
		_, err := u.Broker.Nodes[0].Ctl(t.Context(), "eval", expression)
		require.NoError(t, err)
	}

	// With Mnesia, as in RabbitMQ 3, the bindings come back last, so the rung finds no route.
	bindings, err := u.API.ListBindingsIn(u.Vhost)
	require.NoError(t, err)
	bindings = slices.DeleteFunc(bindings, func(b rabbithole.BindingInfo) bool {
		return b.Source != "millpond.v1.level.100ms" && b.Source != "millpond.v1.parked"
	})
	for _, b := range bindings {
		require.NoError(t, ch.QueueUnbind(b.Destination, b.RoutingKey, b.Source, nil))
	}
	hold()
	for _, b := range bindings {
		require.NoError(t, ch.QueueBind(b.Destination, b.RoutingKey, b.Source, false, nil))
	}
	daemon := u.serve("--release")
	u.AwaitReady("orders", count)
	daemon.interrupt(t)
	u.Eventually("none is held", holds(0))

	// With Khepri it finds a queue that is not running, which counts as a refusal.
	server := fmt.Sprintf(`amqqueue:get_pid(element(2, rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, <<%q>>))))`, lane)
	// The cure also has the rung forget that it has met the lane, as a restart does.
	eval(`ok = ra:stop_server(quorum_queues, ` + server + `), ` + runbooksCure(t))
	hold()
	eval(`ok = ra:restart_server(quorum_queues, ` + server + `).`)
	assert.Contains(t, fmt.Sprint(ask[admin.Diagnosis](u, "doctor").Findings), "After a restart of the broker")
	require.Equal(t, count, u.Ready("orders"))
	eval(runbooksCure(t))
	u.AwaitReady("orders", 2*count)
}

func runbooksCure(t *testing.T) string {
	runbook, err := os.ReadFile("../../docs/runbook.md")
	require.NoError(t, err)
	found := regexp.MustCompile(`rabbitmqctl eval '(.*rabbit_fifo_dlx_sup.*)'`).FindSubmatch(runbook)
	require.NotNil(t, found)
	return string(found[1])
}
