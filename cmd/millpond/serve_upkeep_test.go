package main

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// leaveKeyed is a short-lived program that publishes under a key, and is gone.
func (u user) leaveKeyed(topic, key string, wait time.Duration) {
	publisher, err := millpond.NewPublisher(millpond.NewQueueConfig(u.URL), nil, millpond.WithoutDispatching())
	require.NoError(u.t, err)
	defer publisher.Close()
	msg := message.NewMessage(key, []byte(key))
	delay.Message(msg, delay.For(wait))
	schedule.Message(msg, schedule.Latest(key))
	require.NoError(u.t, publisher.Publish(topic, msg))
}

func TestServeDispatchesInboxesThatCameBeforeItAndAfter(t *testing.T) {
	u := online(t)
	u.declare("before")
	u.declare("after")
	u.leaveKeyed("before", "a", 0)
	idle := u.serve("--no-upkeep")
	assert.Regexp(t, `millpond_inbox_candidates\{.*\} 0`, idle.metrics())
	assert.NotContains(t, idle.metrics(), "millpond_keyed_messages", "unknown is not zero")

	s := u.serve()
	assert.Equal(t, "a", string(u.take("before").Body))
	u.leaveKeyed("after", "far", time.Hour)
	u.leaveKeyed("after", "b", 100*time.Millisecond)
	assert.Equal(t, "b", string(u.take("after").Body))
	assert.Regexp(t, `millpond_keyed_messages\{inbox=".*after.*"\} 1`, s.metrics())
	assert.Regexp(t, `millpond_overdue_messages\{inbox=".*after.*"\} 0`, s.metrics())
	assert.Contains(t, u.ok("status"), fmt.Sprint("process ", s.Process.Pid))
}

func TestServeStartsBeforeItsBrokerAndOutlastsItsLoss(t *testing.T) {
	u := online(t)
	u.declare("orders")
	proxy := brokertest.NewProxy(t, u.URL)
	back := proxy.Away()
	proxied := u
	proxied.url = proxy.URL
	s := proxied.serve()
	u.Eventually("it says what is wrong", func() bool { return strings.Contains(s.err.String(), "not connected") })
	ch := u.Channel()
	for _, key := range []string{"a", "b"} {
		u.leaveKeyed("orders", key, 0)
		back()
		u.Eventually("the message", func() bool {
			d, _, err := ch.Get("orders", true)
			return err == nil && string(d.Body) == key // The one before may come again.
		})
		back = proxy.Away()
	}
}

func TestServeDoesNotTakeAnInboxWhoseTopicItMayNotWriteTo(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.leaveKeyed("orders", "a", 0)
	limited := u
	limited.url = u.User("limited", rabbithole.Permissions{Configure: `^millpond\.`, Write: `^millpond\.`, Read: `^millpond\.`})
	s := limited.serve()
	u.Eventually("it stands down", func() bool { return strings.Contains(s.err.String(), "will not dispatch") })
	u.serve()
	assert.Equal(t, "a", string(u.take("orders").Body))
}

func TestServeMendsForAProgramInAnotherLanguageEvenWithoutTheManagementAPI(t *testing.T) {
	u := online(t)
	u.declare("orders")
	u.ok("publish", "orders", "far", "--in", "1h")
	due := time.Now().Add(500 * time.Millisecond)
	require.NoError(t, u.Channel().Publish("millpond.v1.parked", "", false, false, amqp091.Publishing{Body: []byte("x"), Headers: amqp091.Table{
		"x-millpond-due": strconv.FormatInt(due.UnixMilli()+1, 10), "x-millpond-key": "orders",
	}}))
	u.withoutAPI().serve()
	assert.Equal(t, "x", string(u.take("orders").Body))
	assert.False(t, time.Now().Before(due))
}

func TestServeRenewsQueuesThatNoProgramHasListed(t *testing.T) {
	u := online(t)
	u.ok("publish", "orders", "x", "--in", "1h", "--force")
	u.deleteQueue("millpond.v1.registry")
	u.bury("orders", letter("a", "why"))
	u.serve()
	u.Policy("all", ".*", rabbithole.PolicyDefinition{"expires": 28_000})
	time.Sleep(4 * time.Second) // So that this one is the last to expire.
	u.declare("unused")
	u.Eventually("the policy strikes", func() bool { return len(u.Queues("unused")) == 0 })
	assert.Equal(t, 1, u.Ready("millpond.v1.rung.1h"))
	assert.Equal(t, 1, u.Ready("orders.dead"))
	assert.Len(t, u.Queues(".lane.orders."), 1)
}

// The broker of this test tries held messages again only after 180 s.
func TestReleaseFreesAHeldLaneOnceItsDestinationIsBack(t *testing.T) {
	t.Parallel()
	u := on(t, brokertest.Private(t, broker.Options{}))
	u.ok("repair", "--shield")
	publisher, err := millpond.NewPublisher(millpond.NewPubSubConfig(u.URL, "g"), nil)
	require.NoError(t, err)
	defer publisher.Close()
	send := func(topic string, n int) {
		for i := range n {
			msg := message.NewMessage(strconv.Itoa(i), nil)
			delay.Message(msg, delay.For(100*time.Millisecond))
			require.NoError(t, publisher.Publish(topic, msg))
		}
	}
	ch := u.Channel()
	send("unbound", 40)

	s := u.serve("--release")
	u.Eventually("all are held", func() bool { return ask[admin.Status](u, "status").Held == 40 })
	assert.NotContains(t, s.err.String(), "Released")
	u.declare("orders")
	require.NoError(t, ch.QueueBind("orders", "", "unbound", false, nil))
	u.AwaitReady("orders", 40)
	u.Eventually("only the shield is left", func() bool {
		policies, err := u.API.ListPoliciesIn(u.Vhost)
		return err == nil && len(policies) == 1
	})
	send("unbound", 1)
	u.AwaitReady("orders", 41) // And so none came twice.
}

func TestServeDispatchesForAUserWhoMayNotDeclareWithTheFlagThatItAdvises(t *testing.T) {
	u := online(t)
	u.ok("topology", "apply", "--topic", "orders")
	u.leaveKeyed("orders", "a", 0)
	u.url = u.User("daemon", rabbithole.Permissions{Configure: "^$", Write: ".*", Read: ".*"})
	refused := u.serve()
	u.Eventually("the advice", func() bool { return strings.Contains(refused.err.String(), "--without-declare") })
	u.serve("--without-declare")
	assert.Equal(t, "a", string(u.take("orders").Body))
	u.ok("publish", "orders", "x", "--key", "b", "--in", "1h", "--without-declare")
	assert.Equal(t, []string{"b"}, u.keys("--without-declare"))
}
