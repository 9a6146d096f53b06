package tests

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/observe"
)

func TestThePolicyAppliesWhateverMiddlewareDoesToTheMessage(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*message.Message) *message.Message{
		"a new UUID":    func(msg *message.Message) *message.Message { msg.UUID = watermill.NewUUID(); return msg },
		"a new context": func(msg *message.Message) *message.Message { msg.SetContext(context.Background()); return msg },
		"a copy":        (*message.Message).Copy,
		"a new message with its context": func(msg *message.Message) *message.Message {
			return message.NewMessageWithContext(msg.Context(), watermill.NewUUID(), []byte("decrypted"))
		},
		"a new message with its payload": func(msg *message.Message) *message.Message {
			return message.NewMessage(watermill.NewUUID(), msg.Payload)
		},
		"a new message with its UUID": func(msg *message.Message) *message.Message { return message.NewMessage(msg.UUID, []byte("decrypted")) },
	} {
		t.Run(name, func(t *testing.T) {
			onBackends(t, func(t *testing.T, b backend) {
				outer := func(next message.HandlerFunc) message.HandlerFunc {
					return func(msg *message.Message) ([]*message.Message, error) { return next(change(msg)) }
				}
				tries := handle(t, b.sub("g", 1), b.topic, alwaysFail, outer, schedule(t, 10*ms, 10*ms))
				msg := plain(watermill.NewUUID())
				b.publish(t, msg)
				expectTries(t, tries, 1, 2, 3)
				assert.True(t, msg.Equals(b.dead("g", 1)[0].Message))
			})
		})
	}
}

func TestHeadersThatFillTheFrameAreRetriedKeptWholeAndStopNothing(t *testing.T) {
	w := ladder(t)
	queue, other := w.Name("q"), w.Name("other")
	lost := make(chan observe.Error, 100)
	sub := w.sub(w.queues(), millpond.WithHooks(observe.Hooks{Error: func(e observe.Error) { lost <- e }}))
	tries, others := handle(t, sub, queue, alwaysFail, schedule(t, 1110*ms)), subscribe(t, sub, other)
	headers := amqp091.Table{"large": strings.Repeat("x", 130_800), "nested": amqp091.Table{"n": int32(7)}}
	w.rawPublish("", queue, amqp091.Publishing{Headers: headers, Body: []byte("body")})

	for _, this := range expectTries(t, tries, 1, 2) {
		assert.Len(t, this.Metadata["large"], 130_800)
		assert.Equal(t, "body", string(this.Payload))
	}
	letter := w.awaitDead(queue, 1)[0]
	assert.True(t, assert.ObjectsAreEqual(headers, letter.Delivery.Headers), "the headers have changed")
	assert.Equal(t, "body", string(letter.Delivery.Body))
	_, err := w.deadLetters().Requeue(t.Context(), queue, millpond.RequeueParams{})
	require.NoError(t, err)
	assert.Len(t, expectTries(t, tries, 1)[0].Metadata["large"], 130_800)

	require.NoError(t, w.pub(w.queues()).Publish(other, plain("m")))
	acked(t, others)
	assert.Empty(t, lost)
}

func TestHeadersThatFillTheFrameSurviveANackThatDiscards(t *testing.T) {
	w := ladder(t)
	queue, config := w.Name("q"), w.queues()
	config.Consume.NoRequeueOnNack = true
	messages := subscribe(t, w.sub(config), queue)
	w.rawPublish("", queue, amqp091.Publishing{Headers: amqp091.Table{"large": strings.Repeat("x", 130_900)}})
	next(t, messages).Nack()
	letter := w.awaitDead(queue, 1)[0]
	assert.Equal(t, millpond.CauseRejected, letter.Cause)
	assert.Len(t, letter.Delivery.Headers["large"], 130_900)
}

func TestAStreamResumesWhereItWas(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		arguments amqp091.Table
		before    int
	}{
		"from the first":                       {amqp091.Table{"x-stream-offset": "first"}, 20},
		"from the next, with nothing received": {nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			proxy, queue := brokertest.NewProxy(t, w.URL), w.Name("stream")
			config := classicWithPrefetch(proxy.URL)
			config.Queue.Arguments = amqp091.Table{"x-queue-type": "stream"}
			config.Consume.Arguments = row.arguments
			out := subscribe(t, w.sub(config), queue)
			config.Connection.AmqpURI = w.URL
			pub, messages := w.pub(config), many(50, 0)
			require.NoError(t, pub.Publish(queue, messages[:2*row.before]...))
			for _, want := range messages[:row.before] {
				require.Equal(t, want.UUID, acked(t, out).UUID)
			}
			if row.before > 0 {
				inHand := next(t, out)
				context.AfterFunc(inHand.Context(), func() { inHand.Nack() })
			}

			back := proxy.Away()
			require.NoError(t, pub.Publish(queue, messages[2*row.before:]...))
			back()
			for _, want := range messages[row.before:] {
				require.Equal(t, want.UUID, acked(t, out).UUID)
			}

			// A stream takes nothing back, so a nacked message comes again from here.
			require.NoError(t, pub.Publish(queue, plain("nacked")))
			next(t, out).Nack()
			assert.Equal(t, "nacked", acked(t, out).UUID)
			none(t, out)
		})
	}
}

func TestAllThatASubscriptionDeclaredComesBack(t *testing.T) {
	w := managed(t)
	w.Hurry()
	config := millpond.NewPubSubConfig(w.URL, "g")
	tries := handle(t, w.sub(config), "t", failFirst(1), schedule(t, 10*ms))
	pub := w.pub(config)
	require.NoError(t, pub.Publish("t", plain("before")))
	expectTries(t, tries, 1, 2)
	bindings := func() (all []rabbithole.BindingInfo) {
		for _, queue := range []string{"t_g", "t_g.dead"} {
			found, _ := w.API.ListQueueBindings(w.Vhost, queue)
			all = append(all, found...)
		}
		return all
	}
	want := bindings()
	require.Len(t, want, 5)

	for _, exchange := range []string{"t", "t_g.dead", w.Prefix + ".v1.return"} {
		require.NoError(t, w.Channel().ExchangeDelete(exchange, false, false))
	}
	w.deleteQueue("t_g.dead")
	require.EventuallyWithT(t, func(t *assert.CollectT) { assert.ElementsMatch(t, want, bindings()) }, brokertest.Patience, 250*ms)
	require.NoError(t, pub.Publish("t", plain("after")))
	expectTries(t, tries, 1, 2)
}

func TestReadyAndTheErrorHookShowTrouble(t *testing.T) {
	w := managed(t)
	proxy, errs := brokertest.NewProxy(t, w.URL), make(chan observe.Error, 1000)
	config := millpond.NewQueueConfig(proxy.URL)
	pub, sub := w.pub(config), w.sub(config, millpond.WithHooks(observe.Hooks{Error: func(e observe.Error) { errs <- e }}))
	subscribe(t, sub, "q")
	require.NoError(t, pub.Ready())
	require.NoError(t, sub.Ready())

	back := proxy.Away()
	w.Eventually("both to notice", func() bool { return pub.Ready() != nil && sub.Ready() != nil })
	assert.ErrorIs(t, pub.Ready(), millpond.ErrNotConnected)
	assert.ErrorIs(t, sub.Ready(), millpond.ErrNotConnected)

	// Meanwhile someone gives the queue other settings, so that the resubscribe is refused.
	w.deleteQueue("q")
	require.NoError(t, w.sub(amqp.NewDurableQueueConfig(w.URL)).SubscribeInitialize("q"))
	back()
	for e := next(t, errs); !strings.Contains(e.Err.Error(), "inequivalent"); e = next(t, errs) {
		require.Contains(t, []observe.Operation{observe.Connecting, observe.Consuming}, e.Operation)
	}
	assert.True(t, sub.IsConnected())
	assert.ErrorIs(t, sub.Ready(), millpond.ErrInterrupted)
	assert.ErrorContains(t, sub.Ready(), "inequivalent")

	w.deleteQueue("q")
	w.Eventually("both to recover", func() bool { return pub.Ready() == nil && sub.Ready() == nil })
	require.NoError(t, sub.Close())
	assert.ErrorIs(t, sub.Ready(), millpond.ErrClosed)
}

func TestAHandlerIsToldTheRoutingKeyAndTheDueTime(t *testing.T) {
	w := ladder(t)
	config := millpond.NewTopicConfig(w.URL, w.Name("events"), "g")
	type seen struct {
		key     string
		due     time.Time
		delayed bool
	}
	calls := make(chan seen, 10)
	handle(t, w.sub(config), "orders.*", func(this try) error {
		due, delayed := millpond.DueTime(this.Context())
		calls <- seen{millpond.RoutingKey(this.Context()), due, delayed}
		if this.UUID == "later" {
			return failFirst(1)(this)
		}
		return nil
	}, schedule(t, 10*ms))
	pub := w.pub(config)
	require.NoError(t, pub.Publish("orders.paid", plain("now")))
	assert.Equal(t, seen{key: "orders.paid"}, next(t, calls))

	msg, due := plain("later"), time.Now().Add(time.Second).Truncate(ms)
	msg.Metadata.Set(delay.DelayedUntilKey, due.Format("2006-01-02T15:04:05.000Z07:00"))
	require.NoError(t, pub.Publish("orders.late", msg))
	first, second := next(t, calls), next(t, calls)
	assert.Equal(t, []string{"orders.late", "orders.late"}, []string{first.key, second.key})
	assert.WithinDuration(t, due, first.due, ms)
	assert.True(t, second.due.After(first.due))
}
