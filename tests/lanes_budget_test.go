package tests

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/observe"
)

func TestAnyNumberOfRoutingKeysArriveAndLeaveOnlyTheBudgetOfLanes(t *testing.T) {
	w := managed(t).onRungs()
	const budget, restarts, replicas, each = 5, 3, 2, 150
	config := millpond.NewTopicConfig(w.URL, "events", "g")
	require.NoError(t, w.sub(config).SubscribeInitialize("#"))
	deliveries := w.raw("events_#_g")
	for restart := range restarts {
		var all sync.WaitGroup
		for replica := range replicas {
			pub := w.pub(config, millpond.WithMaxDestinations(budget))
			all.Go(func() {
				defer pub.Close()
				for i := range each {
					key := fmt.Sprintf("tenant.%d.%d.%d", restart, replica, i)
					assert.NoError(t, pub.Publish(key, delayed(key, 200*ms)))
				}
			})
		}
		all.Wait()
	}
	subscribe(t, w.sub(config), "none") // A program runs.
	for seen := map[string]bool{}; len(seen) < restarts*replicas*each; {
		d := next(t, deliveries)
		require.Equal(t, "payload of "+d.RoutingKey, string(d.Body))
		require.Equal(t, "events", d.Exchange)
		seen[d.RoutingKey] = true
	}
	assert.Len(t, w.Queues(".lane.events."), budget)
}

func TestLanesThatExistGoOnBeingUsedAndADeletedOneMakesRoom(t *testing.T) {
	w := managed(t).onRungs()
	config := millpond.NewTopicConfig(w.URL, "events", "g")
	// hasLane publishes from a new process, and tells which keys needed no dispatcher.
	hasLane := func(budget int, keys ...string) (withLane []string) {
		pub := w.pub(config, millpond.WithMaxDestinations(budget), millpond.WithHooks(observe.Hooks{Scheduled: func(e observe.Scheduled) {
			if e.Hops > 0 {
				withLane = append(withLane, e.Topic)
			}
		}}))
		defer pub.Close()
		for _, key := range keys {
			require.NoError(t, pub.Publish(key, delayed("m", time.Hour)))
		}
		return withLane
	}
	assert.Equal(t, []string{"a", "b"}, hasLane(2, "a", "b", "c"))
	many := strings.Split("cdefghijklmnopqrstuvwxyzCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!$%&()+,-/:;<=>?@", "")
	assert.Equal(t, []string{"b", "a"}, hasLane(2, append(many, "b", "a")...))
	assert.Equal(t, []string{"b", "a"}, hasLane(1, "c", "b", "a"), "a lane that has no slot")

	w.deleteQueue(w.Queues(".lane.events.a.")[0])
	assert.Equal(t, []string{"c", "b"}, hasLane(2, "c", "a", "b"))
}

func TestRetriesKeepAnyNumberOfRoutingKeys(t *testing.T) {
	w := managed(t).onRungs()
	config, err := millpond.QueueLimits{DeadLetterExchange: "amq.topic"}.Apply(millpond.NewTopicConfig(w.URL, "events", "g"))
	require.NoError(t, err)
	const keys = 20
	tries := handle(t, w.sub(config, millpond.WithMaxDestinations(2)), "#", failFirst(1), schedule(t, 50*ms))
	pub := w.pub(config)
	for i := range keys {
		require.NoError(t, pub.Publish(fmt.Sprint("tenant.", i), plain(fmt.Sprint(i))))
	}
	attempts := map[int]int{}
	for range 2 * keys {
		attempts[next(t, tries).attempt]++
	}
	assert.Equal(t, map[int]int{1: keys, 2: keys}, attempts)
	assert.Len(t, w.Queues(".lane.retry."), 2)
}

func TestDelaysIntoABoundedQueueComeAsItMakesRoom(t *testing.T) {
	w := ladder(t)
	config, err := millpond.QueueLimits{MaxLength: 50, RejectPublish: true}.Apply(w.queues())
	require.NoError(t, err)
	topic := w.Name("t")
	require.NoError(t, w.sub(config).SubscribeInitialize(topic))
	hops := 0
	pub := w.pub(config, millpond.WithHooks(observe.Hooks{Scheduled: func(e observe.Scheduled) { hops += e.Hops }}))
	const n = 1000
	require.NoError(t, pub.Publish(topic, many(n, 100*ms)...))
	assert.Zero(t, hops, "a lane would try again only every 180 s")
	w.Eventually("the queue is full", func() bool { return w.Ready(topic) >= 50 })

	ch := w.Channel()
	require.NoError(t, ch.Qos(1, 0, false))
	deliveries, err := ch.Consume(topic, "", false, false, false, false, amqp091.Table{})
	require.NoError(t, err)
	seen := map[string]bool{}
	for range n {
		d := next(t, deliveries)
		seen[string(d.Body)] = true
		require.NoError(t, d.Ack(false))
	}
	assert.Len(t, seen, n)
}

func TestAPublisherBeyondTheBudgetIsRefusedLittle(t *testing.T) {
	w := managed(t)
	const budget = 12
	options := []millpond.Option{millpond.WithMaxDestinations(budget), millpond.WithoutDispatching()}
	config, written := transcribe(millpond.NewTopicConfig(w.URL, "events", "g"))
	// Each refusal is a line in the broker's log, and costs the channel.
	refusalsFor := func(name string, keys int) int {
		before := written.count(channelCloseOK)
		pub := w.pub(config, options...)
		for i := range keys {
			require.NoError(t, pub.Publish(fmt.Sprint(name, i), delayed("m", time.Hour)))
		}
		require.NoError(t, pub.Close())
		return written.count(channelCloseOK) - before
	}
	refusalsFor("with lane", budget)
	assert.Equal(t, 1, refusalsFor("one more", 1))
	assert.LessOrEqual(t, refusalsFor("many more", 100), 4)
	assert.Zero(t, refusalsFor("with lane", budget))
}

func TestDelaysBeyondTheBudgetArriveWhateverTheRestartedPublisherSends(t *testing.T) {
	t.Parallel()
	for name, wait := range map[string]time.Duration{"no delay": 0, "a delay to a key that has a lane": time.Hour} {
		t.Run(name, func(t *testing.T) {
			w := managed(t)
			const keys = 5
			budget := millpond.WithMaxDestinations(2)
			config := millpond.NewTopicConfig(w.URL, "events", "g")
			require.NoError(t, w.sub(config, millpond.WithoutDispatching()).SubscribeInitialize("#"))
			first := w.pub(config, budget, millpond.WithoutDispatching())
			for i := range keys {
				require.NoError(t, first.Publish(fmt.Sprint("tenant.", i), delayed("earlier", 100*ms)))
			}
			require.NoError(t, first.Close())

			require.NoError(t, w.pub(config, budget).Publish("tenant.0", delayed("later", wait)))
			deliveries := w.raw("events_#_g")
			for seen := map[string]bool{}; len(seen) < keys; {
				if d := next(t, deliveries); string(d.Body) == "payload of earlier" {
					seen[d.RoutingKey] = true
				}
			}
		})
	}
}
