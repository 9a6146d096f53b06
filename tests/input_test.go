package tests

import (
	"fmt"
	"maps"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/observe"
)

func TestBadInputIsRefusedByNameAndKeepsTheConnection(t *testing.T) {
	w := ladder(t)
	var losses atomic.Int32
	shared, err := millpond.NewConnection(w.queues().Connection, nil, millpond.WithHooks(observe.Hooks{Connection: func(c observe.Connection) {
		if c.State == observe.Disconnected {
			losses.Add(1)
		}
	}}))
	require.NoError(t, err)
	defer shared.Close()
	w.options = append(w.options, millpond.WithConnection(shared))
	topic, long := w.Name("t"), strings.Repeat("x", 256)
	pub, sub := w.pub(w.queues()), w.sub(w.queues())
	messages := subscribe(t, sub, topic)

	for _, wait := range []time.Duration{0, 10 * ms} {
		with := func(key, value string) error {
			msg := delayed("bad", wait)
			msg.Metadata[key] = value
			return pub.Publish(topic, plain("good"), msg)
		}
		marshalled := func(change func(*amqp091.Publishing)) error {
			return w.pub(withPublishing(w.queues(), change)).Publish(topic, delayed("bad", wait))
		}
		for cause, err := range map[string]error{
			"routing key .* 256 bytes":    pub.Publish(long, delayed("bad", wait)),
			"line break":                  pub.Publish("orders\n", delayed("bad", wait)),
			"metadata key .* 256 bytes":   with(long, "v"),
			"fit an AMQP frame":           with("k", strings.Repeat("v", 130_000)),
			"header CC":                   with("CC", "someone"),
			"header BCC":                  with("BCC", "someone"),
			"correlation id .* 256 bytes": marshalled(func(p *amqp091.Publishing) { p.CorrelationId = long }),
			"uint64 not supported":        marshalled(func(p *amqp091.Publishing) { p.Headers["n"] = uint64(1) }),
			"expiration":                  marshalled(func(p *amqp091.Publishing) { p.Expiration = "soon" }),
			"user_id":                     marshalled(func(p *amqp091.Publishing) { p.UserId = "someone else" }),
		} {
			assert.Regexp(t, cause, err)
		}
	}

	unknown := millpond.NewPubSubConfig(w.URL, "g")
	unknown.Exchange.Type = "no-such-type"
	for cause, err := range map[string]error{
		"queue name .* 256 bytes":           sub.SubscribeInitialize(long),
		"empty name":                        sub.SubscribeInitialize(""),
		"inequivalent arg.* other settings": w.sub(amqp.NewDurableQueueConfig(w.URL)).SubscribeInitialize(topic),
		"no-such-type":                      w.pub(unknown).Publish(topic, plain("bad")),
		"exchange type":                     w.sub(unknown).SubscribeInitialize(topic),
	} {
		assert.Regexp(t, cause, err)
	}

	require.NoError(t, pub.Publish(topic, plain("only this")))
	assert.Equal(t, "only this", acked(t, messages).UUID)
	assert.Zero(t, losses.Load())
}

func TestTheLargestHeadersSurviveEveryHopAndTheDeadLetters(t *testing.T) {
	w := ladder(t)
	topic, msg := w.Name("t"), delayed("m", 1230*ms)
	msg.Metadata["k"] = strings.Repeat("v", 122_500)
	handle(t, w.sub(w.queues()), topic, func(try) error { return fmt.Errorf("%9000d", 1) }, schedule(t, 10*ms))
	require.NoError(t, w.pub(w.queues()).Publish(topic, msg))
	assert.Len(t, w.awaitDead(topic, 1)[0].Message.Metadata["k"], 122_500)
}

func TestMetadataCannotForgeOurHeadersOrTheBrokers(t *testing.T) {
	w := ladder(t)
	topic, msg := w.Name("t"), delayed("m", 10*ms)
	maps.Copy(msg.Metadata, map[string]string{
		"x-death": "[]", "x-delivery-count": "9", "x-millpond-failures": "7", "x-millpond-mode": "queue", "x-millpond-queue": topic,
	})
	tries := handle(t, w.sub(w.queues()), topic, failFirst(0), schedule(t, ms))
	require.NoError(t, w.pub(w.queues()).Publish(topic, msg))
	assert.Len(t, expectTries(t, tries, 1)[0].Metadata, 2)
}

func TestAnAbsurdAttemptCounterEndsInTheDeadLetters(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	tries := handle(t, w.sub(w.queues()), topic, alwaysFail, schedule(t, 10*ms))
	for counter, attempts := range map[string][]int{"-5": {1, 2}, "many": {1, 2}, "99999999999999999999": {1<<31 - 1}} {
		w.rawPublish("", topic, amqp091.Publishing{Headers: amqp091.Table{
			"x-millpond-failures": counter, "x-millpond-mode": "queue", "x-millpond-queue": topic, "x-millpond-key": topic,
		}})
		expectTries(t, tries, attempts...)
	}
	w.awaitDead(topic, 3)
}

func TestAConnectionErrorNamesTheCauseAndNoPassword(t *testing.T) {
	w := ladder(t)
	good, err := url.Parse(w.URL)
	require.NoError(t, err)
	for address, cause := range map[string]string{
		"amqp://guest:hunter2@" + good.Host + "/":                  "username or password",
		"amqp://" + good.User.String() + "@" + good.Host + "/nope": `vhost "nope"`,
		"amqp://guest:hunter2%zz@" + good.Host:                     "percent-encode",
		"amqp://guest:123/hunter2@" + good.Host:                    "percent-encode",
		"http://guest:hunter2@" + good.Host:                        "not of the form",
		"":                                                         "not of the form",
	} {
		logger := watermill.NewCaptureLogger()
		_, err := millpond.NewSubscriber(amqp.NewDurableQueueConfig(address), logger)
		require.ErrorContains(t, err, cause)
		assert.NotContains(t, fmt.Sprint(err, logger.Captured()), "hunter2")
	}
	w.pub(amqp.NewDurableQueueConfig(w.URL + "\r\n"))
}

func TestAConfigThatCannotWorkIsRefusedAtConstruction(t *testing.T) {
	t.Parallel()
	config := amqp.NewDurableQueueConfig("amqp://127.0.0.1:1")
	refused := func(cause string, config amqp.Config, options ...millpond.Option) {
		_, err := millpond.NewPublisher(config, nil, options...)
		assert.Regexp(t, cause, err)
		_, err = millpond.NewSubscriber(config, nil, options...)
		assert.Regexp(t, cause, err)
	}
	for cause, change := range map[string]func(*amqp.Config){
		"Immediate|PrefetchSize": func(c *amqp.Config) { c.Publish.Immediate, c.Consume.Qos.PrefetchSize = true, 1 },
		"Recovery":               func(c *amqp.Config) { c.Connection.AmqpConfig = &amqp091.Config{Recovery: &amqp091.Recovery{}} },
		"Marshaler":              func(c *amqp.Config) { c.Marshaler = nil },
	} {
		changed := config
		change(&changed)
		refused(cause, changed)
	}
	refused("prefix", config, millpond.WithPrefix("amq"))
	refused("WithConcurrency", config, millpond.WithConcurrency(0))
	refused("WithFixedDelays", config, millpond.WithFixedDelays(-time.Second))
	refused("WithMaxRounding", config, millpond.WithMaxRounding(0))
	refused("WithTimeout", config, millpond.WithTimeout(0))

	_, err := millpond.QueueLimits{MessageTTL: ttl(-1), MaxLength: -1, DeadLetterRoutingKey: "k"}.Apply(amqp.Config{})
	assert.Regexp(t, "(?s)MessageTTL.*MaxLength.*DeadLetterRoutingKey", err)
}

type countingBuilder struct {
	amqp.DefaultTopologyBuilder
	exchanges, queues atomic.Int32
}

func (b *countingBuilder) ExchangeDeclare(ch *amqp091.Channel, name string, config amqp.Config) error {
	b.exchanges.Add(1)
	return b.DefaultTopologyBuilder.ExchangeDeclare(ch, name, config)
}

func (b *countingBuilder) BuildTopology(ch *amqp091.Channel, queue, exchange string, config amqp.Config, logger watermill.LoggerAdapter) error {
	b.queues.Add(1)
	return b.DefaultTopologyBuilder.BuildTopology(ch, queue, exchange, config, logger)
}

func TestConfigFieldsKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	pubSub := func(w *world) (amqp.Config, string) {
		return amqp.NewDurablePubSubConfig(w.URL, amqp.GenerateQueueNameTopicName), w.Name("t")
	}
	t.Run("TopologyBuilder and NoWait", func(t *testing.T) {
		w, builder := ladder(t), &countingBuilder{}
		config, topic := pubSub(w)
		config.TopologyBuilder = builder
		config.Exchange.NoWait = true
		config.Queue.NoWait = true
		config.QueueBind.NoWait = true
		config.Consume.NoWait = true
		pub, messages := w.pub(config), subscribe(t, w.sub(config), topic)
		for range 3 {
			require.NoError(t, pub.Publish(topic, delayed("m", 10*ms)))
			acked(t, messages)
		}
		assert.Equal(t, []int32{1, 1}, []int32{builder.exchanges.Load(), builder.queues.Load()})
	})
	for name, transactional := range map[string]bool{"Mandatory": false, "Mandatory and Transactional": true} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			config, topic := pubSub(w)
			config.Publish.Mandatory = true
			config.Publish.Transactional = transactional
			pub := w.pub(config)
			assert.ErrorIs(t, pub.Publish(topic, many(500, 0)...), millpond.ErrUnroutable)
			messages := subscribe(t, w.sub(config), topic)
			require.NoError(t, pub.Publish(topic, plain("a"), delayed("b", 10*ms)))
			assert.Equal(t, []string{"a", "b"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
		})
	}
	t.Run("Transactional is all or nothing", func(t *testing.T) {
		w := ladder(t)
		config, topic := pubSub(w)
		config = withPublishing(config, func(p *amqp091.Publishing) { p.UserId, _ = p.Headers["user"].(string) })
		config.Publish.Transactional = true
		messages, refused := subscribe(t, w.sub(config), topic), plain("refused")
		refused.Metadata["user"] = "someone else"
		assert.ErrorContains(t, w.pub(config).Publish(topic, plain("a"), delayed("b", 10*ms), refused), "user_id")
		none(t, messages)
	})
	t.Run("Qos, an exclusive consumer and NoRequeueOnNack", func(t *testing.T) {
		w := ladder(t)
		config, topic := pubSub(w)
		config.Consume = amqp.ConsumeConfig{Exclusive: true, NoRequeueOnNack: true, Qos: amqp.QosConfig{PrefetchCount: 3}}
		sub := w.sub(config)
		messages := subscribe(t, sub, topic)
		require.NoError(t, w.pub(config).Publish(topic, many(10, 0)...))
		w.AwaitReady(topic, 7)
		_, err := w.sub(config).Subscribe(t.Context(), topic)
		assert.ErrorContains(t, err, "exclusive")
		next(t, messages).Nack()
		next(t, messages) // Close must not drop the message in hand.
		require.NoError(t, sub.Close())
		w.AwaitReady(topic, 9)
	})
	t.Run("consumer arguments", func(t *testing.T) {
		w := ladder(t)
		config, topic := pubSub(w)
		subscribe(t, w.sub(config), topic)
		config.Consume.Arguments = amqp091.Table{"x-priority": 10}
		preferred, pub := subscribe(t, w.sub(config), topic), w.pub(config)
		require.NoError(t, pub.Publish(topic, plain("m")))
		assert.Equal(t, "m", acked(t, preferred).UUID)
	})
}
