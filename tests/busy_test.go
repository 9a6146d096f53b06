package tests

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/plan"
)

// earning is how many messages earn a delay its lane.
const earning = 1000

// press publishes in bursts until condition holds. The calls of a burst begin
// together, so they count as busy however slow the broker is.
func (w *world) press(pub *millpond.Publisher, wait time.Duration, what string, condition func() bool) {
	w.t.Helper()
	w.Eventually(what, func() bool {
		var burst errgroup.Group
		for range 3 {
			burst.Go(func() error { return pub.Publish("t", many(earning, wait)...) })
		}
		require.NoError(w.t, burst.Wait())
		return condition()
	})
}

// allInUse tells whether each of some lanes holds a message.
func (w *world) allInUse(lanes []string) bool {
	return len(lanes) == plan.Shards && !slices.ContainsFunc(lanes, func(lane string) bool { return w.Ready(lane) == 0 })
}

// lastQueue is the lane that a delivery came through, and how many queues it passed.
func lastQueue(d amqp091.Delivery) (string, int) {
	deaths := d.Headers["x-death"].([]any)
	return deaths[0].(amqp091.Table)["queue"].(string), len(deaths)
}

func TestABusyDelayTakesOneHopOverFourQueuesWithNoProgramRunning(t *testing.T) {
	w := managed(t).onRungs()
	config := amqp.NewDurableQueueConfig(w.URL)
	require.NoError(t, w.sub(config).SubscribeInitialize("t"))
	require.NoError(t, w.sub(config).SubscribeInitialize("quiet"))
	const wait = 3200 * ms
	pub := w.pub(config)
	require.NoError(t, pub.Publish("quiet", many(50, wait)...))
	w.press(pub, wait, "a second shard to be in use", func() bool {
		return slices.ContainsFunc(w.Queues(".lane.t.3.2s.shard"), func(lane string) bool { return w.Ready(lane) > 0 })
	})
	assert.Len(t, w.Queues(".lane.quiet."), 1)

	const calls, size = 8, 20
	start := time.Now()
	for call := range calls {
		messages := many(size, wait)
		for i, msg := range messages {
			msg.Payload = fmt.Append(nil, call, i)
		}
		require.NoError(t, pub.Publish("t", messages...))
	}
	require.NoError(t, pub.Close())

	lanes := map[string]bool{}
	arrived := make([]int, calls)
	for deliveries, n := w.raw("t"), 0; n < calls*size; {
		d := next(t, deliveries)
		if bytes.HasPrefix(d.Body, []byte("payload")) {
			continue
		}
		n++
		require.GreaterOrEqual(t, time.Since(start), wait, "early")
		var call, i int
		_, err := fmt.Sscan(string(d.Body), &call, &i)
		require.NoError(t, err)
		require.Equal(t, arrived[call], i, "the messages of one call keep their order")
		arrived[call]++
		lane, hops := lastQueue(d)
		require.Equal(t, 1, hops)
		lanes[lane] = true
	}
	assert.Len(t, lanes, plan.Shards)
}

func TestADestinationEarnsFourLanesHoweverOftenProgramsRestart(t *testing.T) {
	w := managed(t).onRungs()
	earned := func() int { return len(w.Queues("m0s.")) }
	for restart := 1; restart <= 6; restart++ {
		logger := watermill.NewCaptureLogger()
		pub, err := millpond.NewPublisher(w.queues(), logger, w.options...)
		require.NoError(t, err)
		wait := time.Duration(restart) * time.Minute
		require.NoError(t, pub.Publish("t", many(earning, wait)...))
		w.Eventually("a lane or a refusal", func() bool {
			if restart <= 4 {
				bindings, err := w.API.ListBindingsIn(w.Vhost)
				toSlots := slices.DeleteFunc(bindings, func(b rabbithole.BindingInfo) bool { return !strings.Contains(b.Source, ".slot.busy.") })
				return err == nil && len(toSlots) == restart
			}
			return slices.ContainsFunc(logger.Captured()[watermill.InfoLogLevel], func(m watermill.CapturedMessage) bool {
				return strings.Contains(m.Msg, "stays on its usual way")
			})
		})
		require.NoError(t, pub.Publish("t", delayed("m", wait)))
		require.NoError(t, pub.Close())
		require.Equal(t, min(restart, 4), earned())
	}

	// Deleting a lane frees its slot.
	w.deleteQueue(w.Queues(".1m0s.")[0])
	require.NoError(t, w.pub(w.queues()).Publish("t", many(earning, 7*time.Minute)...))
	w.Eventually("another lane", func() bool { return len(w.Queues(".7m0s.")) > 0 })
}

func TestABusyRungIsSpreadAndDelaysToAPointInTimeEarnNoLane(t *testing.T) {
	w := managed(t).onRungs()
	pub := w.pub(w.queues())
	w.Eventually("shards of the rung", func() bool {
		var burst errgroup.Group
		for range 3 {
			messages := many(earning, time.Hour-time.Microsecond)
			burst.Go(func() error { return pub.Publish("t", messages...) })
		}
		require.NoError(t, burst.Wait())
		return w.Ready(w.rung("1h-shard1")) > 0
	})
	assert.Empty(t, w.Queues(".1h0m0s."))
}

func TestMessagesOnTheirWayToALaneOfSecondsArriveAndRemoveKnowsTheLane(t *testing.T) {
	w := managed(t)
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize("t"))
	// Format version 2 could end a route in a lane of 1 to 59 s, which a slot stood for.
	prefix := plan.Prefix(w.Prefix)
	rung, _ := plan.ParseRung("2s")
	lane := prefix.Lane(plan.LaneSpec{Destination: plan.Destination{Mode: plan.Hold, Key: "t"}, Wait: time.Second})
	slot := plan.Object{Kind: plan.Exchange, Name: prefix.Slots() + "seconds.0", Type: "direct", AutoDelete: true}
	ch := w.Channel()
	for _, o := range slices.Concat(prefix.HopObjects(plan.Hop{Rung: rung}), prefix.HopObjects(plan.Hop{From: rung.Level, Lane: lane}),
		[]plan.Object{slot, plan.SlotBinding(slot, lane)}) {
		require.NoError(t, declare.On(ch, o))
	}
	start := time.Now()
	w.rawPublish(prefix.Entry(), "2s."+lane.ID, amqp091.Publishing{Body: []byte("old")})
	sub := w.sub(w.queues())
	assert.EqualValues(t, "old", acked(t, subscribe(t, sub, "t")).Payload)
	onTime(t, start, 3*time.Second)
	require.NoError(t, sub.Close())

	client, err := admin.NewClient(admin.Config{Connection: w.queues().Connection, ManagementURL: w.ManagementURL, Prefix: w.Prefix})
	require.NoError(t, err)
	defer client.Close()
	w.deleteQueue("t")
	removed, err := client.Remove(t.Context(), admin.RemoveParams{Prune: true, Force: true})
	require.NoError(t, err)
	assert.Equal(t, []admin.Object{{Kind: "queue", Name: lane.Name()}}, removed.Deleted)
}

func TestWithoutSpreadingABusyDelayGetsNoMoreQueues(t *testing.T) {
	w := managed(t).onRungs()
	pub := w.pub(w.queues(), millpond.WithoutSpreading())
	w.press(pub, time.Hour, "two bursts", func() bool { return w.Ready(w.rung("1h")) == 6*earning })
	assert.Len(t, w.Queues(".rung."), 1)
	assert.Len(t, w.Queues(".lane."), 1)
}

func TestAUserWhoMayNotDeclareSpreadsOverTheShardsOfTheExport(t *testing.T) {
	w := managed(t)
	options := w.with([]millpond.Option{millpond.WithFixedDelays(time.Hour), millpond.WithSpreading(), millpond.WithoutDeclare()})
	exported, err := millpond.Topology(w.queues(), []string{"t"}, options...)
	require.NoError(t, err)
	var definitions plan.Definitions
	require.NoError(t, json.Unmarshal(exported, &definitions))
	w.importWithoutRungs(definitions)
	lanes := w.Queues(".lane.t.1h0m0s.")
	require.Len(t, lanes, plan.Shards)

	w.press(w.pub(w.queues(), options...), time.Hour, "all shards to be in use", func() bool { return w.allInUse(lanes) })
}

// importWithoutRungs declares the exchanges of an export, and its queues for the topic "t".
func (w *world) importWithoutRungs(definitions plan.Definitions) {
	ch := w.Channel()
	wanted := func(name string) bool {
		return strings.Contains(name, ".lane.t.") || strings.HasSuffix(name, ".parked") || strings.HasSuffix(name, ".probe")
	}
	for _, e := range definitions.Exchanges {
		require.NoError(w.t, ch.ExchangeDeclare(e.Name, e.Type, e.Durable, e.AutoDelete, e.Internal, false, e.Arguments))
	}
	for _, q := range definitions.Queues {
		for name, value := range q.Arguments {
			if number, isNumber := value.(float64); isNumber {
				q.Arguments[name] = int64(number)
			}
		}
		if wanted(q.Name) {
			_, err := ch.QueueDeclare(q.Name, q.Durable, q.AutoDelete, false, false, q.Arguments)
			require.NoError(w.t, err)
		}
	}
	for _, b := range definitions.Bindings {
		if wanted(b.Destination) {
			require.NoError(w.t, ch.QueueBind(b.Destination, b.RoutingKey, b.Source, false, b.Arguments))
		}
	}
}
