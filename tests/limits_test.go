package tests

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
)

func limited(t *testing.T, config amqp.Config, limits millpond.QueueLimits) amqp.Config {
	t.Helper()
	config, err := limits.Apply(config)
	require.NoError(t, err)
	return config
}

func ttl(d time.Duration) *time.Duration { return &d }

func TestWhatTheBrokerDeadLettersIsListedWithItsCauseAndRequeues(t *testing.T) {
	t.Parallel()
	for kind, base := range map[string]func(string) amqp.Config{"classic": amqp.NewDurableQueueConfig, "quorum": millpond.NewQueueConfig} {
		for name, row := range map[string]struct {
			limits millpond.QueueLimits
			cause  string
		}{
			"a TTL below the message's": {millpond.QueueLimits{MessageTTL: ttl(500 * ms)}, "expired"},
			"a TTL of zero":             {millpond.QueueLimits{MessageTTL: ttl(0)}, "expired"},
			"a maximum length":          {millpond.QueueLimits{MaxLength: 1}, "maxlen"},
			"a nack":                    {millpond.QueueLimits{}, "rejected"},
		} {
			t.Run(kind+" with "+name, func(t *testing.T) {
				w := ladder(t)
				queue, config, msg := w.Name("q"), limited(t, base(w.URL), row.limits), delayed("m", 10*ms)
				config.Consume.NoRequeueOnNack = true
				pub, sub := w.pub(config), w.sub(config)
				require.NoError(t, sub.SubscribeInitialize(queue))
				millpond.ExpireAfter(msg, time.Hour)
				require.NoError(t, pub.Publish(queue, msg))

				var messages <-chan *message.Message
				switch row.cause {
				case "maxlen":
					w.AwaitReady(queue, 1)
					require.NoError(t, pub.Publish(queue, plain("newer")))
				case "rejected":
					messages = subscribe(t, sub, queue)
					next(t, messages).Nack()
				}
				letter := w.awaitDead(queue, 1)[0]
				assert.Equal(t, []string{"m", row.cause, queue}, []string{letter.UUID(), letter.Cause, letter.Delivery.RoutingKey})
				assert.WithinDuration(t, time.Now(), letter.At, time.Minute)

				if messages == nil {
					messages = subscribe(t, sub, queue)
				}
				if row.cause == "maxlen" {
					acked(t, messages)
				}
				_, err := w.deadLetters().Requeue(t.Context(), queue, millpond.RequeueParams{})
				require.NoError(t, err)
				got := acked(t, messages)
				assert.Equal(t, "m", got.UUID)
				assert.NotContains(t, got.Metadata, "x-death")
			})
		}
	}
}

func TestAHandlerOfDeadLettersIsToldTheBrokersCause(t *testing.T) {
	w := ladder(t)
	queue, config := w.Name("q"), limited(t, w.queues(), millpond.QueueLimits{MessageTTL: ttl(ms)})
	require.NoError(t, w.sub(config).SubscribeInitialize(queue))
	require.NoError(t, w.pub(config).Publish(queue, plain("m")))
	letter := acked(t, subscribe(t, w.sub(config), millpond.DeadLetterQueue(queue)))
	assert.Equal(t, "dead-lettered by the broker: expired", letter.Metadata[middleware.ReasonForPoisonedKey])
}

func TestAFullQueueRejectsAndAnIdleOneExpires(t *testing.T) {
	w := managed(t)
	config := limited(t, amqp.NewDurableQueueConfig(w.URL), millpond.QueueLimits{MaxLength: 1, RejectPublish: true, IdleExpiry: 5 * time.Second})
	pub := w.pub(config)
	require.NoError(t, w.sub(config).SubscribeInitialize("q"))
	assert.ErrorIs(t, pub.Publish("q", many(2, 0)...), millpond.ErrRejected)
	w.Eventually("the queue to expire", func() bool { return len(w.Queues("q")) == 1 })
}

func TestPublishingResumesWhenAFullQueuesLimitIsRemoved(t *testing.T) {
	w := managed(t)
	pub := w.pub(w.queues())
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize("q"))
	w.Policy("full", "^q$", rabbithole.PolicyDefinition{"max-length": 1})
	w.Eventually("a rejection", func() bool { return errors.Is(pub.Publish("q", plain("m")), millpond.ErrRejected) })
	w.Must(w.API.DeletePolicy(w.Vhost, "full"))
	w.Eventually("a publish", func() bool { return pub.Publish("q", plain("m")) == nil })
}

func TestAQueuesOwnDeliveryLimitAndExchangeAreHonoured(t *testing.T) {
	w := ladder(t)
	graveyard, queue := w.Name("graveyard"), w.Name("q")
	require.NoError(t, w.sub(millpond.NewPubSubConfig(w.URL, "g")).SubscribeInitialize(graveyard))
	config := amqp.NewDurableQueueConfig(w.URL)
	config.Queue.Arguments = amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": 4}
	config = limited(t, config, millpond.QueueLimits{DeadLetterExchange: graveyard, DeadLetterRoutingKey: "rip"})
	tries := handle(t, w.sub(config), queue, alwaysFail)
	require.NoError(t, w.pub(config).Publish(queue, plain("m")))
	assert.Equal(t, "rip", next(t, w.raw(graveyard+"_g")).RoutingKey)
	assert.Len(t, tries, 5)
}

func TestARetryAndARequeueKeepTheKeyThatTheQueuesOwnExchangeRoutesOn(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		graveyard := millpond.NewTopicConfig(w.URL, w.Name("graveyard"), "g")
		buried := subscribe(t, w.sub(graveyard), "orders.*")
		config := limited(t, millpond.NewTopicConfig(w.URL, w.Name("events"), "g"), millpond.QueueLimits{DeadLetterExchange: w.Name("graveyard")})
		config.Consume.NoRequeueOnNack = true
		queue, policy, seen := config.Queue.GenerateName("#"), schedule(t, 10*ms), map[string]bool{}
		// The middleware takes the first failure, and the broker the second.
		firstOnly := func(next message.HandlerFunc) message.HandlerFunc {
			return func(msg *message.Message) ([]*message.Message, error) {
				if seen[msg.UUID] {
					return next(msg)
				}
				seen[msg.UUID] = true
				return policy(next)(msg)
			}
		}
		handle(t, w.sub(config), "#", func(this try) error {
			if this.UUID == "requeued" {
				return retry.Permanent(errBoom)
			}
			return errBoom
		}, firstOnly)
		require.NoError(t, w.pub(config).Publish("orders.paid", plain("retried"), plain("requeued")))
		assert.Equal(t, "retried", acked(t, buried).UUID)
		w.awaitDead(queue, 1)
		_, err := w.deadLetters().Requeue(t.Context(), queue, millpond.RequeueParams{})
		require.NoError(t, err)
		assert.Equal(t, "requeued", acked(t, buried).UUID)
	})
}

func TestADeadLetterExchangeFromAPolicyCanBeLeftToTheBroker(t *testing.T) {
	w := managed(t)
	buried := subscribe(t, w.sub(millpond.NewPubSubConfig(w.URL, "g")), "graveyard")
	w.Policy("dlx", "^q$", rabbithole.PolicyDefinition{"dead-letter-exchange": "graveyard", "delivery-limit": 25})
	config := amqp.NewDurableQueueConfig(w.URL)
	config.Queue.Arguments = amqp091.Table{"x-queue-type": "quorum"}
	require.NoError(t, w.sub(config).SubscribeInitialize("q"))
	require.NoError(t, w.pub(config).Publish("q", plain("m")))
	// Nacks back off, so a bare client makes the first 25 returns.
	ch := w.Channel()
	deliveries, err := ch.Consume("q", "bare", false, false, false, false, nil)
	require.NoError(t, err)
	for range 24 {
		require.NoError(t, next(t, deliveries).Reject(true))
	}
	next(t, deliveries)
	require.NoError(t, ch.Close())

	tries := handle(t, w.sub(config, millpond.WithBrokerDeliveryLimit()), "q", alwaysFail)
	acked(t, buried)
	assert.Len(t, tries, 1)
}

func TestAShutdownReturnsAMessageOnce(t *testing.T) {
	w := ladder(t)
	queue, sub := w.Name("q"), w.sub(w.queues())
	messages := subscribe(t, sub, queue)
	require.NoError(t, w.pub(w.queues()).Publish(queue, many(3, 0)...))
	next(t, messages)
	require.NoError(t, sub.Close())
	deliveries := w.raw(queue)
	for range 3 {
		count, _ := next(t, deliveries).Headers["x-delivery-count"].(int64)
		assert.LessOrEqual(t, count, int64(1))
	}
}

func TestOnAPresetTwentyFiveNacksLoseNothing(t *testing.T) {
	w := ladder(t)
	queue := w.Name("q")
	messages := subscribe(t, w.sub(w.queues()), queue)
	require.NoError(t, w.pub(w.queues()).Publish(queue, plain("m")))
	for range 25 {
		next(t, messages).Nack()
	}
	acked(t, messages)
	none(t, messages)
	w.awaitDead(queue, 0)
}

func TestAMessageThatKillsItsConsumerEndsInTheDeadLettersAlone(t *testing.T) {
	t.Parallel()
	for name, configure := range map[string]func(string) amqp.Config{
		"preset": millpond.NewQueueConfig,
		"bare quorum queue": func(url string) amqp.Config {
			config := amqp.NewDurableQueueConfig(url)
			config.Queue.Arguments = amqp091.Table{"x-queue-type": "quorum"}
			config.Consume.Qos.PrefetchCount = 50
			return config
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			queue, proxy := w.Name("q"), brokertest.NewProxy(t, w.URL)
			require.NoError(t, w.sub(configure(w.URL)).SubscribeInitialize(queue))
			require.NoError(t, w.pub(configure(w.URL)).Publish(queue, append([]*message.Message{plain("killer")}, many(10, 0)...)...))

			// Each life ends with a cut connection, as a dead process's does.
			handled, policy := map[string]bool{}, schedule(t, time.Hour)
			for life := 1; len(handled) < 10 || w.Ready(millpond.DeadLetterQueue(queue)) < 1; life++ {
				require.Less(t, life, 200)
				sub, killed := w.sub(configure(proxy.URL)), false
				handler := policy(func(msg *message.Message) ([]*message.Message, error) {
					killed = msg.UUID == "killer"
					if !killed {
						handled[msg.UUID] = true
					}
					return nil, nil
				})
				for messages, idle := subscribe(t, sub, queue), false; !killed && !idle; {
					select {
					case msg := <-messages:
						_, _ = handler(msg)
						if !killed {
							msg.Ack()
						}
					case <-time.After(2 * time.Second):
						idle = true
					}
				}
				proxy.Cut()
				require.NoError(t, sub.Close())
				w.Eventually("the broker to take the message back", func() bool {
					return w.Ready(queue) > 0 || w.Ready(millpond.DeadLetterQueue(queue)) > 0
				})
			}
			letter := w.awaitDead(queue, 1)[0]
			assert.Equal(t, []string{"killer", "delivery_limit"}, []string{letter.UUID(), letter.Cause})
		})
	}
}
