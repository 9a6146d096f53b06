package tests

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wire"
)

func TestAMissingQueueHoldsItsMessagesAndNoOneElses(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		a, b := w.Name("a"), w.Name("b")
		pub, sub := w.pub(w.queues()), w.sub(w.queues())
		healthy, start := subscribe(t, sub, b), time.Now()
		require.NoError(t, pub.Publish(a, many(200, 500*ms)...))
		require.NoError(t, pub.Publish(b, many(100, 500*ms)...))
		ackAll(t, healthy, 100)
		onTime(t, start, 500*ms)
		time.Sleep(2 * time.Second)
		ackAll(t, subscribe(t, sub, a), 200)
	})
}

func TestADestinationThatDiscardsKeepsNothing(t *testing.T) {
	w := ladder(t)
	for name, pub := range map[string]*millpond.Publisher{
		"by option":   w.pub(w.queues(), millpond.WithDiscardUnroutable()),
		"not durable": w.pub(amqp.NewNonDurableQueueConfig(w.URL)),
	} {
		// A witness behind the same rung tells when the message has fallen due.
		topic, witness := w.Name(name), w.Name(name+" witness")
		sub := w.sub(w.queues())
		witnessed := subscribe(t, sub, witness)
		require.NoError(t, pub.Publish(topic, many(1, 100*ms)...))
		require.NoError(t, pub.Publish(witness, many(1, 100*ms)...))
		acked(t, witnessed)
		time.Sleep(quiet)

		messages := subscribe(t, sub, topic)
		require.NoError(t, pub.Publish(topic, delayed("later", 3*time.Second)))
		assert.Equal(t, "later", acked(t, messages).UUID)
	}
}

func TestWhatAnOperatorDeletesComesBack(t *testing.T) {
	t.Parallel()
	exchange := func(name string) func(*world) {
		return func(w *world) { require.NoError(w.t, w.Channel().ExchangeDelete(w.Prefix+".v1."+name, false, false)) }
	}
	queues := func(parts ...string) func(*world) {
		return func(w *world) {
			for _, part := range parts {
				for _, name := range w.Queues(part) {
					w.deleteQueue(name)
				}
			}
		}
	}
	for name, vandalise := range map[string]func(*world){
		"first rung": queues(".rung.1s"), "second rung": queues(".rung.200ms"), "lane": queues(".lane."),
		"every queue": queues(".parked", ".rung.", ".lane."),
		"entry":       exchange("entry"), "start": exchange("level.start"), "first level": exchange("level.1s"), "last level": exchange("level.100ms"),
		"binding": func(w *world) {
			require.NoError(w.t, w.Channel().QueueUnbind(w.rung("1s"), "1s.#", w.Prefix+".v1.level.start", nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := managed(t).onRungs()
			config := amqp.NewDurableQueueConfig(w.URL)
			require.NoError(t, w.sub(config).SubscribeInitialize("t"))
			pub, deliveries := w.pub(config), w.raw("t")
			round := func() amqp091.Delivery {
				start := time.Now()
				require.NoError(t, pub.Publish("t", many(1, 1200*ms)...))
				d := next(t, deliveries)
				onTime(t, start, 1200*ms)
				return d
			}
			round()
			vandalise(w)
			round()
			assert.NotContains(t, round().Headers, "x-millpond-parked", "the route was not restored")
			none(t, deliveries)
		})
	}
}

func TestANewPublisherMendsWhatWasParkedWhileNoneRan(t *testing.T) {
	w := managed(t)
	messages, first, start := subscribe(t, w.sub(w.queues()), "t"), w.pub(w.queues()), time.Now()
	require.NoError(t, first.Publish("t", delayed("long", time.Hour)))
	require.NoError(t, first.Close())

	due := strconv.FormatInt(start.Add(time.Second).UnixMilli()+1, 10)
	entry := w.Prefix + ".v1.entry"
	w.rawPublish(entry, "", amqp091.Publishing{Body: []byte("junk")})
	w.rawPublish(entry, "", amqp091.Publishing{Body: []byte("bare"), Headers: amqp091.Table{"x-millpond-due": due, "x-millpond-key": "t"}})
	w.AwaitReady(w.Prefix+".v1.parked", 2)

	w.pub(w.queues())
	assert.Equal(t, "bare", string(acked(t, messages).Payload))
	onTime(t, start, time.Second)
	assert.Equal(t, "junk", string(w.awaitDead(w.Prefix+".v1.parked", 1)[0].Delivery.Body))
}

func TestAProgramRestoresTheWayIntoADeletedLaneThatItHasNeverUsed(t *testing.T) {
	w := managed(t).onRungs()
	deliveries, first := w.bareQueue("t"), w.pub(w.queues())
	require.NoError(t, first.Publish("t", many(1, 300*ms)...))
	lastDeath := next(t, deliveries).Headers["x-death"].([]wire.Field)[0].(amqp091.Table)
	route := lastDeath["routing-keys"].([]wire.Field)[0].(string)
	require.NoError(t, first.Close())
	w.deleteQueue(lastDeath["queue"].(string))

	w.pub(w.queues())
	round := func() amqp091.Table {
		due := strconv.FormatInt(time.Now().Add(300*ms).UnixMilli(), 10)
		w.rawPublish(w.Prefix+".v1.entry", route, amqp091.Publishing{Headers: amqp091.Table{"x-millpond-due": due, "x-millpond-key": "t"}})
		return next(t, deliveries).Headers
	}
	assert.Contains(t, round(), "x-millpond-parked")
	assert.NotContains(t, round(), "x-millpond-parked")
}

func TestANewSubscriberMendsParkedRetries(t *testing.T) {
	w := managed(t).onRungs()
	sub, pub := w.sub(w.queues()), w.pub(w.queues())
	tries := handle(t, sub, "t", alwaysFail, schedule(t, time.Hour))
	require.NoError(t, pub.Publish("t", plain("m")))
	expectTries(t, tries, 1)
	w.AwaitReady(w.rung("1h"), 1)
	require.NoError(t, errors.Join(pub.Close(), sub.Close()))
	w.rawPublish(w.Prefix+".v1.parked", "", amqp091.Publishing{Headers: amqp091.Table{
		"x-millpond-due": "1", "x-millpond-key": "t", "x-millpond-mode": "queue", "x-millpond-queue": "t", "x-millpond-failures": "4",
	}})
	expectTries(t, handle(t, w.sub(w.queues()), "t", failFirst(0)), 5)
}

func TestTheWayBackOfRetriesIsRestored(t *testing.T) {
	w := managed(t)
	w.Hurry()
	pub, tries := w.pub(w.queues()), handle(t, w.sub(w.queues()), "t", failFirst(1), schedule(t, 10*ms))
	for range 2 {
		require.NoError(t, pub.Publish("t", plain("m")))
		expectTries(t, tries, 1)
		assert.Equal(t, 2, within(t, heldPatience, tries).attempt)
		require.NoError(t, w.Channel().ExchangeDelete(w.Prefix+".v1.return", false, false))
	}
}

func TestAPolicyThatShortensRungsRunsNoHandlerEarly(t *testing.T) {
	w := managed(t)
	w.Policy("short", `\.rung\.`, rabbithole.PolicyDefinition{"message-ttl": 100})
	config := millpond.NewPubSubConfig(w.URL, "g")
	require.NoError(t, w.sub(millpond.NewPubSubConfig(w.URL, "other")).SubscribeInitialize("t"))
	tries, start := handle(t, w.sub(config), "t", failFirst(1), schedule(t, 2*time.Second)), time.Now()
	require.NoError(t, w.pub(config).Publish("t", delayed("m", 3*time.Second)))
	seen := expectTries(t, tries, 1, 2)
	assert.GreaterOrEqual(t, seen[0].at.Sub(start), 3*time.Second)
	assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), 2*time.Second)
	assert.Equal(t, 1, w.Ready("t_other"), "another group got a second copy")
}

// This one runs at the usual pace, with the shortest period that the docs allow.
func TestARunningPublisherKeepsAnExpiryPolicyOffItsQueues(t *testing.T) {
	w := managed(t).onRungs()
	w.Policy("expiry", `\.v1\.|canary`, rabbithole.PolicyDefinition{"expires": 28_000})
	messages := subscribe(t, w.sub(w.queues()), "t")
	require.NoError(t, w.pub(w.queues()).Publish("t", delayed("m", time.Hour)))
	w.outlastExpiry()
	assert.Equal(t, 1, w.Ready(w.rung("1h")))
	assert.Empty(t, messages)
}

func TestARetryFindsAQueueThatWasDeletedAndDeclaredAgain(t *testing.T) {
	w := ladder(t).onRungs()
	topic, config := w.Name("t"), amqp.NewDurableQueueConfig(w.URL)
	tries := handle(t, w.sub(config), topic, failFirst(1), schedule(t, 3*time.Second))
	require.NoError(t, w.pub(config).Publish(topic, plain("m")))
	expectTries(t, tries, 1)
	w.Eventually("the retry to be stored", func() bool { return w.Ready(w.rung("3s")) == 1 || len(tries) > 0 })
	w.deleteQueue(topic)
	assert.Equal(t, 2, within(t, heldPatience, tries).attempt)
}
