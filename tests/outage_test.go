package tests

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/observe"
)

// permitted takes the advice of the error that a transient queue gets from
// RabbitMQ 4.3 on, unless it is exclusive.
func (w *world) permitted(config amqp.Config) amqp.Config {
	if !config.Queue.Exclusive && w.AtLeast(4, 3) {
		config.Queue.Durable = true
	}
	return config
}

func TestATemporaryQueueAndItsRetriesComeBackAfterEachCut(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*amqp.QueueConfig){
		"exclusive":   func(q *amqp.QueueConfig) { q.Exclusive = true },
		"auto-delete": func(q *amqp.QueueConfig) { q.AutoDelete = true },
	} {
		t.Run(name, func(t *testing.T) {
			onBrokers(t, func(t *testing.T, w *world) {
				proxy, topic := brokertest.NewProxy(t, w.URL), w.Name("t")
				config := amqp.NewNonDurablePubSubConfig(proxy.URL, amqp.GenerateQueueNameTopicNameWithSuffix("g"))
				change(&config.Queue)
				config = w.permitted(config)
				pub, tries := w.pub(config), handle(t, w.sub(config), topic, failFirst(1), schedule(t, 50*ms))
				for _, round := range many(6, 0) {
					// What is published before the queue is back is dropped, as with no delay.
					w.Eventually("a new message's retry", func() bool {
						_ = pub.Publish(topic, round)
						for len(tries) > 0 {
							if this := <-tries; this.UUID == round.UUID && this.attempt == 2 {
								return true
							}
						}
						return false
					})
					proxy.Cut()
				}
			})
		})
	}
}

func TestTemporaryQueuesLeaveNothingBehind(t *testing.T) {
	w := managed(t)
	for _, group := range []string{"a", "b", "c"} {
		config := amqp.NewNonDurablePubSubConfig(w.URL, amqp.GenerateQueueNameTopicNameWithSuffix(group))
		config.Queue.Exclusive = true
		sub := w.sub(config)
		tries := handle(t, sub, "t", alwaysFail, schedule(t, 50*ms))
		require.NoError(t, w.pub(config).Publish("t", plain("m")))
		expectTries(t, tries, 1, 2)
		w.awaitDead("t_"+group, 1)
		n, err := w.deadLetters().Requeue(t.Context(), "t_"+group, millpond.RequeueParams{})
		require.NoError(t, err)
		assert.Equal(t, 1, n)
		expectTries(t, tries, 1)
		require.NoError(t, sub.Close())

		dead, err := w.API.GetQueue(w.Vhost, "t_"+group+".dead")
		require.NoError(t, err)
		assert.Contains(t, dead.Arguments, "x-expires")
	}
	assert.Len(t, w.Queues(".lane."), 1)
	w.Eventually("the bindings to go with their queues", func() bool {
		bindings, err := w.API.ListExchangeBindingsWithSource(w.Vhost, w.Prefix+".v1.temporary")
		return err == nil && len(bindings) == 0
	})
}

func TestPublishFailsQuicklyWhileTheBrokerIsAwayAndWorksOnceItIsBack(t *testing.T) {
	w := ladder(t)
	proxy, topic := brokertest.NewProxy(t, w.URL), w.Name("t")
	config := millpond.NewQueueConfig(proxy.URL)
	config.Publish.ChannelPoolSize = 2
	config.Connection.Reconnect = &amqp.ReconnectConfig{BackoffInitialInterval: time.Hour, BackoffMaxInterval: time.Hour}
	states := make(chan observe.State, 10)
	pub := w.pub(config, millpond.WithHooks(observe.Hooks{Connection: func(c observe.Connection) { states <- c.State }}))
	messages := subscribe(t, w.sub(w.queues()), topic)
	assert.Equal(t, observe.Connected, next(t, states))

	back := proxy.Away()
	assert.Equal(t, observe.Disconnected, next(t, states))
	assert.False(t, pub.IsConnected())
	for range 20 {
		require.ErrorIs(t, pub.Publish(topic, plain("lost")), millpond.ErrNotConnected)
	}
	connected := pub.Connected()
	back()
	require.NoError(t, pub.Publish(topic, delayed("m", 10*ms)))
	assert.Equal(t, "m", acked(t, messages).UUID)
	_, open := <-connected
	assert.False(t, open)
}

func TestFailoverTriesTheOtherAddresses(t *testing.T) {
	w := ladder(t)
	first, second, topic := brokertest.NewProxy(t, w.URL), brokertest.NewProxy(t, w.URL), w.Name("t")
	messages := subscribe(t, w.sub(millpond.NewQueueConfig(first.URL), millpond.WithFailover(second.URL)), topic)
	first.Away()
	require.NoError(t, w.pub(millpond.NewQueueConfig(first.URL), millpond.WithFailover(second.URL)).Publish(topic, plain("m")))
	assert.Equal(t, "m", acked(t, messages).UUID)
}

func TestNoCallBlocksOnAStalledConnection(t *testing.T) {
	w := ladder(t)
	proxy, topic := brokertest.NewProxy(t, w.URL), w.Name("t")
	config, short := amqp.NewDurableQueueConfig(proxy.URL), millpond.WithTimeout(3*time.Second)
	pub, sub := w.pub(config, short), w.sub(config, short)
	subscribe(t, sub, topic)
	require.NoError(t, pub.Publish(topic, plain("m")))

	defer proxy.Stall()()
	start, large := time.Now(), many(400, 0)
	for _, msg := range large {
		msg.Payload = make([]byte, 100_000)
	}
	assert.ErrorIs(t, pub.Publish(topic, large...), millpond.ErrTimeout)
	assert.ErrorIs(t, sub.SubscribeInitialize(topic), millpond.ErrTimeout)
	assert.NoError(t, pub.Close())
	assert.NoError(t, sub.Close())
	assert.Less(t, time.Since(start), 30*time.Second)
}

func TestADeletedExchangeHarmsNoOtherPublish(t *testing.T) {
	w := ladder(t)
	config, doomed, healthy := millpond.NewPubSubConfig(w.URL, "g"), w.Name("doomed"), w.Name("healthy")
	pub, messages, ch := w.pub(config), subscribe(t, w.sub(config), healthy), w.Channel()
	var both sync.WaitGroup
	both.Go(func() {
		for range 20 {
			assert.NoError(t, pub.Publish(doomed, plain("m")))
			assert.NoError(t, ch.ExchangeDelete(doomed, false, false))
		}
	})
	for _, msg := range many(100, 0) {
		assert.NoError(t, pub.Publish(healthy, msg))
	}
	both.Wait()
	ackAll(t, messages, 100)
}

func TestSixtySubscribersShareOnePairOfConnections(t *testing.T) {
	w := ladder(t)
	proxy := brokertest.NewProxy(t, w.URL)
	shared, err := millpond.NewConnection(amqp.ConnectionConfig{AmqpURI: proxy.URL}, nil)
	require.NoError(t, err)
	defer shared.Close()
	config, option := amqp.NewDurableQueueConfig(""), millpond.WithConnection(shared)
	pub := w.pub(config, option)
	require.NoError(t, w.sub(config, option).Close())
	for _, msg := range many(60, 0) {
		tries := handle(t, w.sub(config, option), w.Name(msg.UUID), failFirst(1), schedule(t, 10*ms))
		require.NoError(t, pub.Publish(w.Name(msg.UUID), msg))
		expectTries(t, tries, 1, 2)
	}
	w.Eventually("two connections", func() bool { return proxy.Connections() == 2 })
	require.NoError(t, shared.Close())
	assert.True(t, pub.Closed())
	assert.ErrorIs(t, pub.Publish("t", plain("m")), millpond.ErrClosed)
}

func TestAMessageInHandMayBeAckedAfterItsContextEnds(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	messages, err := w.sub(w.queues()).Subscribe(ctx, topic)
	require.NoError(t, err)
	require.NoError(t, w.pub(w.queues()).Publish(topic, many(3, 0)...))
	inHand := next(t, messages)
	cancel()
	<-inHand.Context().Done()
	time.Sleep(4 * time.Second) // A slow handler, which ignores its context.
	inHand.Ack()
	for msg := range messages {
		msg.Nack()
	}
	w.AwaitReady(topic, 2)
}

// It is not parallel, so that every goroutine that starts is its own.
func TestCloseLeavesNoGoroutine(t *testing.T) {
	env := brokertest.New(t)
	proxy := brokertest.NewProxy(t, env.URL)
	before := goleak.IgnoreCurrent()
	t.Run("program", func(t *testing.T) {
		w, config := in(t, env), millpond.NewQueueConfig(proxy.URL)
		pub, tries := w.pub(config), handle(t, w.sub(config, millpond.WithConcurrency(4)), env.Name("t"), alwaysFail, schedule(t, 10*ms))
		subscribe(t, w.sub(config), env.Name("idle"))
		back := proxy.Away()
		require.Error(t, pub.Publish(env.Name("t"), plain("m")))
		back()
		w.Eventually("a publish", func() bool { return pub.Publish(env.Name("t"), delayed("m", 10*ms)) == nil })
		expectTries(t, tries, 1, 2)
		_, err := millpond.NewPublisher(amqp.NewDurableQueueConfig(proxy.URL+"-no-such-vhost"), nil)
		require.Error(t, err)
	})
	goleak.VerifyNone(t, before)
}
