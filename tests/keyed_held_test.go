package tests

import (
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	sched "github.com/millpond-go/millpond/schedule"
)

// These tests are of keyed messages that a destination or the broker does not take.

func (w *world) awaitHeld(pub *millpond.Publisher, topic, key string) {
	w.t.Helper()
	w.Eventually("the message is held", func() bool {
		entry, err := pub.Lookup(w.t.Context(), topic, key)
		return err == nil && entry.State == sched.Held
	})
}

func TestWhatIsHeldForWantOfAQueueIsReportedAndCanBeCancelled(t *testing.T) {
	w := ladder(t)
	config, topic := millpond.NewPubSubConfig(w.URL, "g"), w.Name("t")
	faults, reporting := dispatchFaults()
	pub := w.pub(config, reporting)
	require.NoError(t, pub.Publish(topic,
		ruled("tick", 0, sched.Every("schedule", 100*ms)), ruled("cancelled", 0, sched.Latest("cancelled")), ruled("kept", 0, sched.Latest("kept"))))
	assert.ErrorContains(t, next(t, faults), fmt.Sprintf("no queue is bound to exchange %q", topic))
	for _, key := range []string{"schedule", "cancelled"} {
		w.awaitHeld(pub, topic, key)
		assert.True(t, cancelKey(t, pub, topic, key))
	}
	messages := subscribe(t, w.sub(config), topic)
	assert.Equal(t, "kept", acked(t, messages).UUID)
	none(t, messages)
}

func TestOneGroupsFullQueueHoldsUpNoOtherGroupAndGivesItFewCopies(t *testing.T) {
	w := managed(t)
	require.NoError(t, w.sub(millpond.NewPubSubConfig(w.URL, "full")).SubscribeInitialize("t"))
	w.Policy("small", "^t_full$", rabbithole.PolicyDefinition{"max-length": 1, "overflow": "reject-publish"})
	config := millpond.NewPubSubConfig(w.URL, "healthy")
	messages := subscribe(t, w.sub(config), "t")
	pub := w.pub(config)
	const n = 20
	copies := map[string]int{}
	for i := range n {
		uuid := fmt.Sprint(i)
		require.NoError(t, pub.Publish("t", ruled(uuid, 20*ms, sched.Latest(uuid))))
		for copies[uuid] == 0 {
			copies[acked(t, messages).UUID]++
		}
	}
	w.awaitHeld(pub, "t", "19")
	total := 0
	for _, count := range copies {
		total += count
	}
	assert.Less(t, total, n+10)
	ackAll(t, subscribe(t, w.sub(millpond.NewPubSubConfig(w.URL, "full")), "t"), n)
}

func TestTwoServicesThatMayEachUseOnlyTheirOwnRoutingKeyBothGetTheirMessages(t *testing.T) {
	w := managed(t)
	messages := subscribe(t, w.sub(millpond.NewTopicConfig(w.URL, "events", "g"), millpond.WithoutDispatching()), "#")
	services := map[string]*millpond.Publisher{}
	for _, name := range []string{"billing", "shipping"} {
		url := w.User(name, rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
		w.Must(w.API.UpdateTopicPermissionsIn(w.Vhost, w.Name(name), rabbithole.TopicPermissions{Exchange: "events", Write: "^" + name + "$", Read: ".*"}))
		services[name] = w.pub(millpond.NewTopicConfig(url, "events", "g"))
	}
	for round := range 2 {
		for name, pub := range services {
			require.NoError(t, pub.Publish(name, ruled(fmt.Sprint(name, round), 100*ms, sched.Latest("k"))))
		}
		for seen := map[string]bool{}; !seen[fmt.Sprint("billing", round)] || !seen[fmt.Sprint("shipping", round)]; {
			seen[acked(t, messages).UUID] = true
		}
	}
}

func TestTheElectedClientsRoundingDoesNotReachOthersMessages(t *testing.T) {
	w := managed(t)
	elected := w.pub(w.queues(), millpond.WithMaxRounding(time.Hour), millpond.WithoutNativeDelay())
	cancelKey(t, elected, "t", "starts a dispatcher")
	// An hour's rounding would make this 10 h.
	require.NoError(t, w.pub(w.queues(), millpond.WithoutDispatching()).Publish("t", ruled("m", 10*time.Hour-2*time.Minute, sched.Latest("k"))))
	w.Eventually("it waits", func() bool { return w.Ready(w.rung("9h")) == 1 })
}

func TestPublishRefusesAKeyedMessageThatTheBrokerWouldRefuseOnRelease(t *testing.T) {
	w := ladder(t)
	for want, set := range map[string]func(*amqp091.Publishing){
		"reply-to":   func(p *amqp091.Publishing) { p.ReplyTo = "amq.rabbitmq.reply-to" },
		"expiration": func(p *amqp091.Publishing) { p.Expiration = "315360000001" },
	} {
		config := w.queues()
		config.Marshaler = amqp.DefaultMarshaler{PostprocessPublishing: func(p amqp091.Publishing) amqp091.Publishing {
			set(&p)
			return p
		}}
		err := w.pub(config).Publish(w.Name("t"), ruled("m", 0, sched.Latest("k")))
		assert.ErrorIs(t, err, millpond.ErrInvalidMessage)
		assert.ErrorContains(t, err, want)
	}
}

func TestAMessageThatTheBrokersLimitStopsIsADeadLetterAlone(t *testing.T) {
	t.Parallel()
	const limit = 512 << 10
	w := in(t, brokertest.Private(t, broker.Options{InMemory: true, Config: []string{fmt.Sprint("max_message_size = ", limit)}}))
	deliveries := w.bareQueue("t")
	pub := w.pub(w.queues())
	large := func(uuid string, wait time.Duration) {
		msg := ruled(uuid, wait, sched.Latest(uuid))
		msg.Payload = make([]byte, 200<<10)
		require.NoError(t, pub.Publish("t", msg, ruled("beside "+uuid, wait, sched.Latest("beside "+uuid))))
	}
	large("fits", 0)
	assert.ElementsMatch(t, []int{200 << 10, len("payload of beside fits")}, []int{len(next(t, deliveries).Body), len(next(t, deliveries).Body)})

	// This one fits as it is sent, and not with what a carrier adds.
	w.singleRequest("t", "outgrows", "latest", time.Now(), amqp091.Publishing{Body: make([]byte, limit-10)})
	w.AwaitReady(w.Prefix+".v1.inbox.dead", 1)

	large("waits", time.Hour)
	_, err := pub.Move(t.Context(), "t", "beside waits", time.Now().Add(2*time.Hour))
	require.NoError(t, err)
	require.NoError(t, pub.Close())
	pub = w.pub(w.queues(), millpond.WithoutDispatching())
	large("lowered", 100*ms)
	var many []*message.Message
	for i := range 200 {
		msg := ruled(fmt.Sprint(i), 100*ms, sched.Latest(fmt.Sprint(i)))
		msg.Payload = make([]byte, 1<<10)
		many = append(many, msg)
	}
	require.NoError(t, pub.Publish("t", many...))
	_, err = w.Broker.Nodes[0].Ctl(t.Context(), "eval", "persistent_term:put(max_message_size, 65536), application:set_env(rabbit, max_message_size, 65536).")
	require.NoError(t, err)

	cancelKey(t, w.pub(w.queues()), "t", "starts a dispatcher")
	for seen := map[string]bool{}; len(seen) < len(many)+1; {
		d := next(t, deliveries)
		require.Less(t, len(d.Body), 2<<10)
		seen[fmt.Sprint(d.Headers["_watermill_message_uuid"])] = true
	}
	w.Eventually("the large one is a dead letter", func() bool { return w.Ready(w.Prefix+".v1.inbox.dead") >= 2 })
}
