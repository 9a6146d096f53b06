package tests

import (
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	sched "github.com/millpond-go/millpond/schedule"
)

// withChannelMax negotiates a lower limit, which the broker then enforces as it would its own.
func withChannelMax(url string, limit int) string {
	url, _, _ = strings.Cut(url, "?")
	return url + "?channel_max=" + strconv.Itoa(limit)
}

func TestMoreSubscriptionsThanChannelsAreServedAndComeBackAfterACut(t *testing.T) {
	w := ladder(t)
	proxy := brokertest.NewProxy(t, w.URL)
	sub := w.sub(amqp.NewDurableQueueConfig(withChannelMax(proxy.URL, 16)))
	subscriptions := map[string]<-chan *message.Message{}
	for i := range 40 {
		topic := w.Name("t" + strconv.Itoa(i))
		subscriptions[topic] = subscribe(t, sub, topic)
	}
	proxy.Cut()
	pub := w.pub(amqp.NewDurableQueueConfig(w.URL))
	for topic, messages := range subscriptions {
		require.NoError(t, pub.Publish(topic, plain(topic)))
		assert.Equal(t, topic, acked(t, messages).UUID)
	}
	require.NoError(t, sub.Close())
	w.Eventually("the extra connections to close", func() bool { return proxy.Connections() == 0 })
}

func TestManyCallersOfEveryKindTakeTurnsOnFewChannels(t *testing.T) {
	w := ladder(t)
	config := amqp.NewDurablePubSubConfig(withChannelMax(w.URL, 8), amqp.GenerateQueueNameTopicName)
	shared, err := millpond.NewConnection(config.Connection, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = shared.Close() })
	mandatory, transactional := config, config
	mandatory.Publish.Mandatory = true
	transactional.Publish.Transactional = true
	var publishers []*millpond.Publisher
	for _, c := range []amqp.Config{config, mandatory, transactional} {
		publishers = append(publishers, w.pub(c, millpond.WithConnection(shared)))
	}

	const topics, each = 20, 5
	sub := w.sub(config)
	var callers sync.WaitGroup
	for i := range topics {
		require.NoError(t, sub.SubscribeInitialize(w.Name("t"+strconv.Itoa(i))))
	}
	for i := range topics {
		for _, pub := range publishers {
			callers.Go(func() {
				for range each {
					assert.NoError(t, pub.Publish(w.Name("t"+strconv.Itoa(i)), plain("m")))
				}
			})
		}
	}
	callers.Wait()
	for i := range topics {
		w.AwaitReady(w.Name("t"+strconv.Itoa(i)), each*len(publishers))
	}
}

func TestExclusiveQueuesBeyondTheLimitAreRefusedAndTheRestGoOn(t *testing.T) {
	w := ladder(t)
	config := amqp.NewDurableQueueConfig(withChannelMax(w.URL, 8))
	config.Queue.Durable = false
	config.Queue.Exclusive = true
	sub := w.sub(config)
	first := subscribe(t, sub, w.Name("first"))
	for i := range 6 {
		subscribe(t, sub, w.Name("t"+strconv.Itoa(i)))
	}
	_, err := sub.Subscribe(t.Context(), w.Name("last"))
	require.ErrorIs(t, err, millpond.ErrNoChannel)
	require.ErrorContains(t, err, "channel_max is 8")

	require.NoError(t, w.pub(config).Publish(w.Name("first"), delayed("m", 10*ms)))
	assert.Equal(t, "m", acked(t, first).UUID)
}

func TestFortyFiveKeyedTopicsFitOneConnectionOf64ChannelsAndMoreAreServedOrRefused(t *testing.T) {
	w := managed(t)
	limitConnections := func(n int) {
		w.Must(w.API.PutVhostLimits(w.Vhost, rabbithole.VhostLimitsValues{"max-connections": n}))
	}
	// Every topic's exchange leads to one queue.
	config := amqp.NewDurablePubSubConfig(withChannelMax(w.URL, 64), func(string) string { return "all" })
	sub := w.sub(config, millpond.WithoutDispatching())
	messages := subscribe(t, sub, "plain")
	pub := w.pub(config)
	publishKeyed := func(i int) error {
		topic := "t" + strconv.Itoa(i)
		require.NoError(t, sub.SubscribeInitialize(topic))
		return pub.Publish(topic, ruled(topic, 10*ms, sched.Latest("key")))
	}
	arrives := func(i int) { assert.Equal(t, "t"+strconv.Itoa(i), acked(t, messages).UUID) }

	require.NoError(t, publishKeyed(0))
	arrives(0)
	limitConnections(0)
	served := 1
	for ; served < 64; served++ {
		if err := publishKeyed(served); err != nil {
			require.ErrorIs(t, err, millpond.ErrNoChannel)
			break
		}
		arrives(served)
	}
	require.GreaterOrEqual(t, served, 45)
	require.Less(t, served, 64)
	require.NoError(t, pub.Publish("plain", plain("m")))
	assert.Equal(t, "m", acked(t, messages).UUID)

	limitConnections(100)
	w.Eventually("an extra connection", func() bool { return publishKeyed(served) == nil })
	arrives(served)
}
