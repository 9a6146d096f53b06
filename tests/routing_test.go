package tests

import (
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

// spy reports the deliveries that a Marshaler is shown, and sets every AMQP property.
type spy struct {
	seen chan amqp091.Delivery
}

func (s spy) Marshal(msg *message.Message) (amqp091.Publishing, error) {
	return amqp091.Publishing{
		Body: msg.Payload, MessageId: msg.UUID, Headers: amqp091.Table{"colour": "green", "size": int32(7)},
		ContentType: "text/plain", ContentEncoding: "utf-8", DeliveryMode: amqp091.Persistent, Priority: 3,
		CorrelationId: "correlation", ReplyTo: "reply", Expiration: "600000", Timestamp: time.Unix(1_800_000_000, 0),
		Type: "type", AppId: "app",
	}, nil
}

func (s spy) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	msg := message.NewMessage(d.MessageId, d.Body)
	d.Acknowledger = nil
	d.ConsumerTag = ""
	d.DeliveryTag = 0
	s.seen <- d
	return msg, nil
}

func constant(text string) func(string) string { return func(string) string { return text } }

func TestADelayOrRetryChangesNothingThatAMarshalerSees(t *testing.T) {
	t.Parallel()
	for kind, route := range map[string]struct {
		key, match, miss    string
		matchArgs, missArgs amqp091.Table
	}{
		"default": {},
		"direct":  {key: "a.#.é *", match: "a.#.é *", miss: "other"},
		"fanout":  {key: "any"},
		"topic":   {key: "orders.eu.paid", match: "orders.*.paid", miss: "*.us.#"},
		"headers": {matchArgs: amqp091.Table{"colour": "green", "size": int32(7)}, missArgs: amqp091.Table{"colour": "red"}},
	} {
		t.Run(kind, func(t *testing.T) {
			onBrokers(t, func(t *testing.T, w *world) {
				topic, watcher := w.Name("topic"), spy{seen: make(chan amqp091.Delivery, 10)}
				configure := func(group, binding string, arguments amqp091.Table) amqp.Config {
					config := amqp.NewDurableQueueConfig(w.URL)
					if kind != "default" {
						config = amqp.NewDurablePubSubConfig(w.URL, amqp.GenerateQueueNameTopicNameWithSuffix(group))
						config.Exchange.Type = kind
						config.Publish.GenerateRoutingKey = constant(route.key)
						config.QueueBind.GenerateRoutingKey = constant(binding)
						config.QueueBind.Arguments = arguments
					}
					config.Marshaler = watcher
					return config
				}
				config := configure("match", route.match, route.matchArgs)
				pub := w.pub(config)
				handle(t, w.sub(config), topic, failFirst(1), schedule(t, 50*ms))
				if kind != "default" && kind != "fanout" {
					require.NoError(t, w.sub(configure("miss", route.miss, route.missArgs)).SubscribeInitialize(topic))
					defer w.AwaitReady(topic+"_miss", 0)
				}

				require.NoError(t, pub.Publish(topic, plain("m")))
				want := next(t, watcher.seen)
				assert.Equal(t, want, next(t, watcher.seen), "the retry")
				start := time.Now()
				require.NoError(t, pub.Publish(topic, delayed("m", 1230*ms)))
				assert.Equal(t, want, next(t, watcher.seen), "the delayed message")
				onTime(t, start, 1230*ms)
				assert.Equal(t, want, next(t, watcher.seen), "its retry")
			})
		})
	}
}

func TestEveryPresetDelaysAndRetriesBesideAStockProgram(t *testing.T) {
	t.Parallel()
	group := amqp.GenerateQueueNameTopicNameWithSuffix("g")
	for name, preset := range map[string]func(w *world) amqp.Config{
		"DurableQueue":     func(w *world) amqp.Config { return amqp.NewDurableQueueConfig(w.URL) },
		"NonDurableQueue":  func(w *world) amqp.Config { return amqp.NewNonDurableQueueConfig(w.URL) },
		"DurablePubSub":    func(w *world) amqp.Config { return amqp.NewDurablePubSubConfig(w.URL, group) },
		"NonDurablePubSub": func(w *world) amqp.Config { return amqp.NewNonDurablePubSubConfig(w.URL, group) },
		"Queue":            (*world).queues,
		"PubSub":           func(w *world) amqp.Config { return millpond.NewPubSubConfig(w.URL, "g") },
		"Topic":            func(w *world) amqp.Config { return millpond.NewTopicConfig(w.URL, w.Name("events"), "g") },
	} {
		t.Run(name, func(t *testing.T) {
			onBrokers(t, func(t *testing.T, w *world) {
				config, topic := w.permitted(preset(w)), w.Name("topic")
				stockPub, err := amqp.NewPublisher(config, watermill.NopLogger{})
				require.NoError(t, err)
				defer stockPub.Close()
				tolerant := config
				tolerant.Marshaler = millpond.Marshaler{Base: config.Marshaler}
				stockSub, err := amqp.NewSubscriber(tolerant, watermill.NopLogger{})
				require.NoError(t, err)

				pub, messages, start := w.pub(config), subscribe(t, stockSub, topic), time.Now()
				require.NoError(t, pub.Publish(topic, delayed("delayed", 200*ms), plain("plain")))
				assert.ElementsMatch(t, []string{"plain", "delayed"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
				onTime(t, start, 200*ms)
				time.Sleep(quiet) // The stock subscriber may nack an acked message if it is closed at once.
				require.NoError(t, stockSub.Close())

				tries := handle(t, w.sub(config), topic, failFirst(1), schedule(t, 50*ms))
				require.NoError(t, stockPub.Publish(topic, plain("stock")))
				assert.Equal(t, "stock", expectTries(t, tries, 1, 2)[1].UUID)
			})
		})
	}
}

func TestAnUnchangedStockSubscriberReadsUndelayedMessages(t *testing.T) {
	w := ladder(t)
	config, topic, msg := amqp.NewDurableQueueConfig(w.URL), w.Name("topic"), plain("m")
	stock, err := amqp.NewSubscriber(config, watermill.NopLogger{})
	require.NoError(t, err)
	defer stock.Close()
	messages := subscribe(t, stock, topic)
	msg.Metadata["colour"] = "green"
	require.NoError(t, w.pub(config).Publish(topic, msg))
	assert.True(t, msg.Equals(acked(t, messages)))
}

func TestMessagesThatMatchNoHeadersBindingBlockNoOthers(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		config, topic := millpond.NewPubSubConfig(w.URL, "g"), w.Name("t")
		config.Exchange.Type = "headers"
		config.QueueBind.Arguments = amqp091.Table{"colour": "green"}
		pub, messages, match := w.pub(config), subscribe(t, w.sub(config), topic), delayed("match", 500*ms)
		match.Metadata["colour"] = "green"
		require.NoError(t, pub.Publish(topic, append(many(100, 50*ms), match)...))
		assert.Equal(t, "match", acked(t, messages).UUID)
		w.AwaitReady(w.Prefix+".v1.sink", 0)
	})
}

func TestTheTopicPresetTakesWildcards(t *testing.T) {
	w := ladder(t)
	config := millpond.NewTopicConfig(w.URL, w.Name("events"), "g")
	pub, messages := w.pub(config), subscribe(t, w.sub(config), "orders.*")
	require.NoError(t, pub.Publish("users.new", plain("miss")))
	require.NoError(t, pub.Publish("orders.paid", delayed("match", 50*ms)))
	assert.Equal(t, "match", acked(t, messages).UUID)
}

func TestMandatoryAndAlternateExchangesActWhenTheMessageIsDue(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		spare, bound, unbound := w.Name("spare"), w.Name("bound"), w.Name("unbound")
		require.NoError(t, w.sub(millpond.NewPubSubConfig(w.URL, "g")).SubscribeInitialize(spare))
		config := millpond.NewPubSubConfig(w.URL, "g")
		config.Publish.Mandatory = true
		config.Exchange.Arguments = amqp091.Table{"alternate-exchange": spare}
		require.NoError(t, w.sub(config).SubscribeInitialize(bound))
		pub, own, alternate := w.pub(config), w.raw(bound+"_g"), w.raw(spare+"_g")

		for topic, queue := range map[string]<-chan amqp091.Delivery{bound: own, unbound: alternate} {
			start := time.Now()
			require.NoError(t, pub.Publish(topic, delayed(topic, 500*ms)))
			assert.Equal(t, "payload of "+topic, string(next(t, queue).Body))
			onTime(t, start, 500*ms)
		}
		none(t, own)
		none(t, alternate)
	})
}

func withPublishing(config amqp.Config, change func(*amqp091.Publishing)) amqp.Config {
	config.Marshaler = amqp.DefaultMarshaler{PostprocessPublishing: func(p amqp091.Publishing) amqp091.Publishing {
		change(&p)
		return p
	}}
	return config
}

func TestAnExpirationNeverShortensADelayAndCountsFromItsEnd(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		config, topic := withPublishing(w.queues(), func(p *amqp091.Publishing) { p.Expiration = "50" }), w.Name("topic")
		sub := w.sub(config)
		require.NoError(t, sub.SubscribeInitialize(topic))
		start := time.Now()
		require.NoError(t, w.pub(config).Publish(topic, delayed("m", time.Second)))
		w.AwaitReady(topic, 1)
		onTime(t, start, time.Second)
		time.Sleep(100 * ms)

		none(t, subscribe(t, sub, topic))
		letter := w.awaitDead(topic, 1)[0]
		assert.Equal(t, []string{"expired", "50"}, []string{letter.Cause, letter.Delivery.Expiration})
	})
}

func TestAHighPriorityMessageDoesNotHoldUpOlderOnes(t *testing.T) {
	t.Parallel()
	for name, option := range map[string]millpond.Option{"rung": {}, "fixed lane": millpond.WithFixedDelays(3 * time.Second)} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			topic, config := w.Name("topic"), amqp.NewDurableQueueConfig(w.URL)
			require.NoError(t, w.sub(config).SubscribeInitialize(topic))
			urgent := w.pub(withPublishing(config, func(p *amqp091.Publishing) { p.Priority = 9 }), option)
			deliveries := w.raw(topic)
			require.NoError(t, w.pub(config, option).Publish(topic, many(1, 3*time.Second)...))
			time.Sleep(1500 * ms)
			require.NoError(t, urgent.Publish(topic, many(1, 3*time.Second)...))
			assert.Zero(t, next(t, deliveries).Priority)
			assert.EqualValues(t, 9, next(t, deliveries).Priority)
		})
	}
}

func TestRoundDelaysMakeFewQueuesAndNoneCanExpire(t *testing.T) {
	w := managed(t).onRungs()
	config := amqp.NewDurableQueueConfig(w.URL)
	pub, messages := w.pub(config, millpond.WithFixedDelays(90*time.Second)), subscribe(t, w.sub(config), "orders")
	require.NoError(t, pub.Publish("orders", plain("m")))
	acked(t, messages)
	require.Equal(t, []string{"orders"}, w.Queues(""), "a program that never delays creates nothing")

	require.NoError(t, pub.Publish("orders", delayed("a", 45*time.Second), delayed("b", 15*time.Minute), delayed("c", 90*day), delayed("d", 90*time.Second)))
	assert.Equal(t, []string{w.rung("15m"), w.rung("45s"), w.rung("90d")}, w.Queues(".rung."))
	require.Len(t, w.Queues(".lane."), 2)
	w.AwaitReady(w.Queues(".lane.orders.1m30s.")[0], 1)
	for _, name := range w.Queues(w.Prefix) {
		queue, err := w.API.GetQueue(w.Vhost, name)
		require.NoError(t, err)
		assert.NotContains(t, queue.Arguments, "x-expires")
		assert.Equal(t, "quorum", queue.Arguments["x-queue-type"])
	}
}

func TestMaxRoundingTradesHopsForPrecision(t *testing.T) {
	w := managed(t).onRungs()
	const wait = 10*time.Hour - 30*time.Second
	require.NoError(t, w.pub(w.queues(), millpond.WithMaxRounding(time.Minute)).Publish("t", many(1, wait)...))
	assert.Equal(t, []string{w.rung("10h")}, w.Queues(".rung."))
	require.NoError(t, w.pub(w.queues()).Publish("t", many(1, wait)...))
	assert.Equal(t, []string{w.rung("10h"), w.rung("30s"), w.rung("59m"), w.rung("9h")}, w.Queues(".rung."))
}
