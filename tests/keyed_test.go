package tests

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	sched "github.com/millpond-go/millpond/schedule"
)

// ruled is a message with a rule, and a delay unless that is zero.
func ruled(uuid string, wait time.Duration, rule sched.Rule) *message.Message {
	msg := plain(uuid)
	if wait > 0 {
		msg = delayed(uuid, wait)
	}
	sched.Message(msg, rule)
	return msg
}

func cancelKey(t *testing.T, pub keyedPublisher, topic, key string) bool {
	t.Helper()
	cancelled, err := pub.Cancel(t.Context(), topic, key)
	require.NoError(t, err)
	return cancelled
}

func lookUp(t *testing.T, pub keyedPublisher, topic, key string) sched.Entry {
	t.Helper()
	entry, err := pub.Lookup(t.Context(), topic, key)
	require.NoError(t, err)
	return entry
}

func pendingKeys(t *testing.T, pub keyedPublisher, topic, prefix string) (keys []string) {
	t.Helper()
	for entry, err := range pub.Pending(t.Context(), topic, prefix) {
		require.NoError(t, err)
		keys = append(keys, entry.Key)
	}
	return keys
}

// cancelMoveAndFind runs a publisher through every call on keys.
func cancelMoveAndFind(t *testing.T, pub keyedPublisher, topic string, messages <-chan *message.Message) {
	t.Helper()
	start := time.Now()
	require.NoError(t, pub.Publish(topic,
		ruled("paid", time.Hour, sched.Latest("a")),
		ruled("old", time.Hour, sched.Latest("b")),
		ruled("dropped", 0, sched.First("b")),
		ruled("cancelled in its own call", 0, sched.Latest("c")), sched.Cancellation("c")))
	entry := lookUp(t, pub, topic, "b")
	assert.Equal(t, sched.Entry{Topic: topic, Key: "b", UUID: "old", Due: entry.Due}, entry)
	assert.WithinRange(t, entry.Due, start.Add(time.Hour), time.Now().Add(time.Hour+ms))
	assert.Equal(t, []string{"a", "b"}, pendingKeys(t, pub, topic, ""))
	assert.Equal(t, []string{"b"}, pendingKeys(t, pub, topic, "b"))
	assert.True(t, cancelKey(t, pub, topic, "a"))
	assert.False(t, cancelKey(t, pub, topic, "a"))

	start = time.Now()
	require.NoError(t, pub.Publish(topic, ruled("moved", 300*ms, sched.Latest("b"))))
	msg := acked(t, messages)
	onTime(t, start, 300*ms)
	assert.Equal(t, "moved", msg.UUID)
	assert.Equal(t, "payload of moved", string(msg.Payload))
	_, err := pub.Lookup(t.Context(), topic, "b")
	assert.ErrorIs(t, err, sched.ErrNotFound)
	assert.False(t, cancelKey(t, pub, topic, "b"), "it was released")
}

func TestKeysWorkWithEveryKindOfConfig(t *testing.T) {
	t.Parallel()
	suffix := amqp.GenerateQueueNameTopicNameWithSuffix("g")
	for name, configure := range map[string]func(w *world) amqp.Config{
		"queue preset":   (*world).queues,
		"pub/sub preset": func(w *world) amqp.Config { return millpond.NewPubSubConfig(w.URL, "g") },
		"topic preset":   func(w *world) amqp.Config { return millpond.NewTopicConfig(w.URL, w.Name("events"), "g") },
		"stock queue":    func(w *world) amqp.Config { return amqp.NewDurableQueueConfig(w.URL) },
		"stock temporary pub/sub": func(w *world) amqp.Config {
			config := amqp.NewNonDurablePubSubConfig(w.URL, suffix)
			config.Queue.Exclusive = true
			return config
		},
		"transactions": func(w *world) amqp.Config {
			config := amqp.NewDurablePubSubConfig(w.URL, suffix)
			config.Publish.Transactional = true
			config.Publish.Mandatory = true
			return config
		},
		"headers exchange": func(w *world) amqp.Config {
			config := amqp.NewDurablePubSubConfig(w.URL, suffix)
			config.Exchange.Type = "headers"
			config.Marshaler = amqp.CorrelatingMarshaler{}
			return config
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			config, topic := configure(w), w.Name("t")
			cancelMoveAndFind(t, w.pub(config), topic, subscribe(t, w.sub(config), topic))
		})
	}
}

func TestACancelledOrReplacedMessageNeverArrives(t *testing.T) {
	onBrokers(t, func(t *testing.T, w *world) {
		topic := w.Name("t")
		messages := subscribe(t, w.sub(w.queues()), topic)
		replicas := []*millpond.Publisher{w.pub(w.queues()), w.pub(w.queues()), w.pub(w.queues(), millpond.WithoutDispatching())}
		const orders = 90
		var (
			all       sync.WaitGroup
			cancelled [orders]bool
		)
		for i := range orders {
			all.Go(func() {
				key := fmt.Sprint(i)
				assert.NoError(t, replicas[i%3].Publish(topic, ruled(key, time.Duration(i)*10*ms, sched.Latest(key))))
				var err error
				cancelled[i], err = replicas[(i+1)%3].Cancel(t.Context(), topic, key)
				assert.NoError(t, err)
			})
		}
		all.Wait()
		require.NoError(t, replicas[0].Publish(topic, ruled("replaced", time.Minute, sched.Latest("k")), ruled("last", time.Second, sched.Latest("k"))))

		want := []string{"last"}
		for i, was := range cancelled {
			if !was {
				want = append(want, fmt.Sprint(i))
			}
		}
		var got []string
		for range want {
			got = append(got, acked(t, messages).UUID)
		}
		assert.ElementsMatch(t, want, got)
		none(t, messages)
	})
}

func TestReplicasThatPublishOneScheduleGetOneMessageATick(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	messages := subscribe(t, w.sub(w.queues()), topic)
	const every = 300 * ms
	start := func(payload string) *millpond.Publisher {
		pub := w.pub(w.queues())
		require.NoError(t, pub.Publish(topic, ruled(payload, 0, sched.Every("report", every))))
		return pub
	}
	first := start("v1")
	beat := lookUp(t, first, topic, "report").Due
	second := start("v1")
	start("v1")
	seen := map[string]int{}
	ticksUntil := func(payload string, n int) {
		for n > 0 {
			msg := acked(t, messages)
			seen[msg.UUID]++
			if string(msg.Payload) == "payload of "+payload {
				n--
			}
		}
	}
	ticksUntil("v1", 3)
	last := start("v2")
	ticksUntil("v2", 3)
	entry := lookUp(t, second, topic, "report")
	assert.Zero(t, entry.Due.Sub(beat)%every, "the beat has moved")
	assert.Equal(t, "every 300ms", entry.Repeats)
	for seen[entry.UUID] == 0 {
		ticksUntil("v2", 1)
	}
	for uuid, n := range seen {
		assert.Equal(t, 1, n, "tick %s", uuid)
	}

	require.NoError(t, first.Close())
	ticksUntil("v2", 2)
	assert.True(t, cancelKey(t, last, topic, "report"))
	require.NoError(t, last.Publish(topic, plain("end")))
	for uuid := ""; uuid != "end"; {
		uuid = acked(t, messages).UUID
	}
	none(t, messages)
}
