package tests

import (
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/dev/broker"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/wire"
	sched "github.com/millpond-go/millpond/schedule"
)

// native is a vhost on a broker that has native delay. Elsewhere the test skips.
func native(t *testing.T) *world { t.Parallel(); return in(t, brokertest.Native(t)) }

// onRungs keeps the world's clients on the rungs, for a test that looks at those.
func (w *world) onRungs() *world {
	w.options = append(w.options, millpond.WithoutNativeDelay())
	return w
}

func (w *world) admin() *admin.Client {
	client, err := admin.NewClient(admin.Config{Connection: w.queues().Connection, ManagementURL: w.ManagementURL, Prefix: w.Prefix})
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = client.Close() })
	return client
}

// noManagement is the address of a server that is no management API.
func (w *world) noManagement() string {
	server := httptest.NewServer(http.NotFoundHandler())
	w.t.Cleanup(server.Close)
	return server.URL
}

func (w *world) awaitWaiting(n int) {
	w.t.Helper()
	client := w.admin()
	w.Eventually("status to count them", func() bool {
		status, err := client.Status(w.t.Context())
		require.NoError(w.t, err)
		return status.Waiting == n && !status.WaitingUnknown
	})
}

// awaitNoScratchQueues must wait, since a program that still runs may be using one for its upkeep.
func (w *world) awaitNoScratchQueues() {
	w.t.Helper()
	w.Eventually("no scratch queue is left", func() bool { return len(w.Queues(".scratch.")) == 0 })
}

func TestDelaysTakeTheWayThatTheBrokerHasAndDoctorNamesIt(t *testing.T) {
	w := managed(t)
	config := amqp.NewDurableQueueConfig(w.URL) // A classic queue would deliver at once.
	require.NoError(t, w.sub(config).SubscribeInitialize("t"))
	random := rand.New(rand.NewPCG(1, 1))
	const n = 100
	var messages []*message.Message
	waits := map[string]time.Duration{}
	for i := range n {
		msg := delayed(strconv.Itoa(i), time.Second+time.Duration(1+random.IntN(3))*110*ms)
		waits[string(msg.Payload)], _ = time.ParseDuration(msg.Metadata.Get("_watermill_delayed_for"))
		messages = append(messages, msg)
	}
	pub := w.pub(config)
	require.NoError(t, pub.Publish("t", delayed("declares the route", 1110*ms), delayed("long", day+time.Hour)))
	deliveries := w.raw("t")
	next(t, deliveries)
	start := time.Now()
	for _, msg := range messages {
		delete(msg.Metadata, "_watermill_delayed_until")
	}
	require.NoError(t, pub.Publish("t", messages...))
	require.NoError(t, pub.Close())

	way := map[bool]string{true: "native", false: "rungs"}[w.HasNativeDelay()]
	for range n {
		d := next(t, deliveries)
		onTime(t, start, waits[string(d.Body)])
		_, hops := lastQueue(d)
		require.Equal(t, map[string]int{"native": 1, "rungs": 4}[way], hops)
	}
	assert.Equal(t, 1, w.Ready(w.rung("1d")), "a delay above a day")
	w.awaitNoScratchQueues()
	diagnosis, err := w.admin().Doctor(t.Context())
	require.NoError(t, err)
	assert.Equal(t, way, diagnosis.Delays, diagnosis.DelaysReason)
	assert.True(t, diagnosis.Healthy, "%+v", diagnosis.Findings)
}

func TestAForeignDeliveryTimeDelaysNothing(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	foreign := w.queues()
	foreign.Marshaler = amqp.DefaultMarshaler{PostprocessPublishing: func(p amqp091.Publishing) amqp091.Publishing {
		p.Headers[wire.HeaderDeliveryTime] = time.Now().Add(time.Hour).UnixMilli()
		return p
	}}
	messages := subscribe(t, w.sub(w.queues()), topic)
	keyed := delayed("keyed", 10*ms)
	sched.Message(keyed, sched.Latest("k"))
	require.NoError(t, w.pub(foreign).Publish(topic, plain("forwarded"), delayed("delayed", 10*ms), keyed))
	require.NoError(t, w.pub(foreign, millpond.WithoutNativeDelay()).Publish(topic, delayed("on rungs", 10*ms)))
	for range 4 {
		assert.NotContains(t, acked(t, messages).Metadata, wire.HeaderDeliveryTime)
	}

	// A classic queue delivers such a message, and its retry and its dead letter pass quorum queues.
	classic := w.Name("classic")
	tries := handle(t, w.sub(amqp.NewDurableQueueConfig(w.URL), millpond.WithoutNativeDelay()), classic, alwaysFail, schedule(t, 10*ms))
	w.rawPublish("", classic, amqp091.Publishing{Headers: amqp091.Table{wire.HeaderDeliveryTime: time.Now().Add(time.Hour).UnixMilli()}})
	expectTries(t, tries, 1, 2)
	w.awaitDead(classic, 1)
	_, err := w.deadLetters().Requeue(t.Context(), classic, millpond.RequeueParams{Spread: 100 * ms})
	require.NoError(t, err)
	expectTries(t, tries, 1)
}

func TestNativeRetriesAndKeyedWaitsPassNoRungAndACancelWins(t *testing.T) {
	w := native(t)
	tries := handle(t, w.sub(w.queues()), "t", failFirst(1), schedule(t, 1230*ms))
	pub := w.pub(w.queues())
	start := time.Now()
	for _, key := range []string{"kept", "cancelled"} {
		msg := delayed(key, 3210*ms)
		sched.Message(msg, sched.Latest(key))
		require.NoError(t, pub.Publish("t", msg))
	}
	cancelled, err := pub.Cancel(t.Context(), "t", "cancelled")
	require.NoError(t, err)
	require.True(t, cancelled)

	seen := expectTries(t, tries, 1, 2)
	assert.Equal(t, "kept", seen[0].UUID)
	assert.GreaterOrEqual(t, seen[0].at.Sub(start), 3210*ms)
	assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), 1230*ms)
	none(t, tries)
	assert.Empty(t, w.Queues(".rung."))
}

func TestANativeDelayIsHeldUntilAQueueTakesItAndOutlivesADeletedLane(t *testing.T) {
	w := native(t)
	pub := w.pub(w.queues())
	require.NoError(t, pub.Publish("t", delayed("lost with its lane", time.Hour)))
	w.deleteQueue(w.Queues(".lane.t.")[0])
	require.NoError(t, pub.Publish("t", delayed("held", 10*ms)))
	require.NoError(t, pub.Close())
	time.Sleep(quiet)
	assert.Equal(t, "held", within(t, heldPatience, subscribe(t, w.sub(w.queues()), "t")).UUID)
}

func TestWithoutNativeDelayAndWithoutDeclareStayOnTheRungs(t *testing.T) {
	w := native(t)
	require.NoError(t, w.pub(w.queues(), millpond.WithoutNativeDelay()).Publish("t", delayed("m", time.Hour)))
	require.NoError(t, w.pub(w.queues(), millpond.WithoutDeclare()).Publish("t", delayed("m", time.Hour)))
	assert.Equal(t, 2, w.Ready(w.rung("1h")))
	assert.Len(t, w.Queues(".lane."), 1)
}

func TestABusyNativeLaneSpreads(t *testing.T) {
	w := native(t)
	pub := w.pub(w.queues())
	w.press(pub, time.Hour, "shards", func() bool { return len(w.Queues(".lane.t.@native.")) == 4 })
	assert.Len(t, w.Queues(".lane."), 4)
	assert.Empty(t, w.Queues(".rung."))
}

func TestStatusCountsANativeLaneAndRemoveKeepsIt(t *testing.T) {
	w := native(t)
	pub := w.pub(w.queues())
	require.NoError(t, pub.Publish("gone", many(3, time.Hour)...))
	require.NoError(t, pub.Close())
	lane := w.Queues(".lane.gone.")[0]
	require.Zero(t, w.Ready(lane), "it looks empty")

	client := w.admin()
	for _, prune := range []bool{true, false} {
		removed, err := client.Remove(t.Context(), admin.RemoveParams{Prune: prune})
		require.ErrorIs(t, err, admin.ErrNotEmpty)
		assert.Empty(t, removed.Deleted)
		require.Len(t, removed.Kept, 1)
		assert.Equal(t, 3, removed.Kept[0].Messages)
	}
	w.awaitWaiting(3)

	w.ManagementURL = w.noManagement()
	status, err := w.admin().Status(t.Context())
	require.NoError(t, err)
	assert.True(t, status.WaitingUnknown)
}

func TestNothingComesEarlyAfterAFailoverToAnOlderBroker(t *testing.T) {
	w := native(t)
	older := in(t, brokertest.Private(t, broker.Options{Version: "4.2.5"}))
	config := amqp.NewDurableQueueConfig(older.URL)
	require.NoError(t, older.sub(config).SubscribeInitialize("t"))
	proxy := brokertest.NewProxy(t, w.URL)
	pub := w.pub(amqp.NewDurableQueueConfig(proxy.URL), millpond.WithFailover(older.URL))
	require.NoError(t, pub.Publish("t", delayed("m", time.Hour)))
	require.Len(t, w.Queues("@native"), 1)

	proxy.Away()
	var start time.Time
	w.Eventually("the failover", func() bool {
		start = time.Now()
		return pub.Publish("t", delayed("m", 2*time.Second)) == nil
	})
	next(t, older.raw("t"))
	onTime(t, start, 2*time.Second)
	assert.Empty(t, older.Queues("@native"))
}

func TestDelaysAndRetriesWaitInTheirQueueOnlyWhereThatIsSafe(t *testing.T) {
	w := managed(t)
	inQueue := millpond.WithDelayInQueue()
	tries := handle(t, w.sub(w.queues(), inQueue), "t", failFirst(1), schedule(t, 500*ms))
	pub := w.pub(w.queues(), inQueue)
	start := time.Now()
	require.NoError(t, pub.Publish("t", delayed("m", time.Second)))
	seen := expectTries(t, tries, 1, 2)
	assert.GreaterOrEqual(t, seen[0].at.Sub(start), time.Second)
	assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), 500*ms)
	assert.Equal(t, w.HasNativeDelay(), len(w.Queues(".lane.")) == 0)

	// Another program has made this one a classic queue, and the next one is missing.
	classic := w.sub(amqp.NewDurableQueueConfig(w.URL))
	require.NoError(t, classic.SubscribeInitialize("classic"))
	start = time.Now()
	require.NoError(t, pub.Publish("classic", delayed("m", time.Second)))
	require.NoError(t, pub.Publish("later", delayed("m", 2*time.Second)))
	require.NoError(t, classic.SubscribeInitialize("later"))
	next(t, w.raw("classic"))
	onTime(t, start, time.Second)
	within(t, heldPatience, w.raw("later"))
	assert.GreaterOrEqual(t, time.Since(start), 2*time.Second)
}

func TestWithDelayInQueueRefusesAConfigThatWouldHarmWaitingMessages(t *testing.T) {
	w := ladder(t)
	ttl := time.Minute
	configs := map[string]amqp.Config{"quorum": amqp.NewDurableQueueConfig(w.URL)}
	for cause, limits := range map[string]millpond.QueueLimits{"x-message-ttl": {MessageTTL: &ttl}, "x-max-length": {MaxLength: 5}, "x-expires": {IdleExpiry: ttl}} {
		config, err := limits.Apply(w.queues())
		require.NoError(t, err)
		configs[cause] = config
	}
	for cause, config := range configs {
		_, err := millpond.NewPublisher(config, nil, millpond.WithDelayInQueue())
		assert.ErrorContains(t, err, cause)
		_, err = millpond.NewSubscriber(config, nil, millpond.WithDelayInQueue())
		assert.ErrorContains(t, err, cause)
	}
}

func TestDoctorFindsAPolicyThatHarmsDelaysInAQueue(t *testing.T) {
	w := managed(t)
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize("t"))
	w.Policy("short", "^t$", rabbithole.PolicyDefinition{"message-ttl": 60_000})
	finds := func(programs ...admin.Program) bool {
		diagnosis, err := w.admin().Doctor(t.Context(), programs...)
		require.NoError(t, err)
		return slices.ContainsFunc(diagnosis.Findings, func(f admin.Finding) bool { return slices.Equal(f.Names, []string{"short", "t"}) })
	}
	assert.False(t, finds())
	assert.True(t, finds(admin.Program{Config: w.queues(), Topics: []string{"t"}, Options: []millpond.Option{millpond.WithDelayInQueue()}}))
	if w.HasNativeDelay() {
		require.NoError(t, w.pub(w.queues(), millpond.WithDelayInQueue()).Publish("t", many(2, time.Hour)...))
		w.awaitWaiting(2)
		assert.True(t, finds(), "by the messages in it")
	}
}

func TestUnderDropHeadNothingWaitsNatively(t *testing.T) {
	t.Parallel()
	for name, policy := range map[string]rabbithole.PolicyDefinition{
		"few, drop-head": {"max-length": 5, "overflow": "drop-head"},
		"drop-head":      {"max-length": 50, "overflow": "drop-head"},
	} {
		t.Run(name, func(t *testing.T) {
			w := native(t)
			w.Policy("all", ".*", policy)
			require.NoError(t, w.pub(w.queues(), millpond.WithDiscardUnroutable()).Publish("t", delayed("m", time.Hour)))
			assert.Equal(t, 1, w.Ready(w.rung("1h")))
			w.awaitNoScratchQueues()
		})
	}
}
