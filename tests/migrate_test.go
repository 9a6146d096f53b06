package tests

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/progress"
	"github.com/millpond-go/millpond/middleware/retry"
)

// site is a vhost with the default prefix, at one end of a move.
type site struct {
	*world
	admin *admin.Client
}

func siteOn(t *testing.T, env *brokertest.Env) site {
	return siteVia(t, env, amqp.ConnectionConfig{AmqpURI: env.URL})
}

func siteVia(t *testing.T, env *brokertest.Env, connection amqp.ConnectionConfig) site {
	client, err := admin.NewClient(admin.Config{Connection: connection, ManagementURL: env.ManagementURL, StandIn: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return site{world: &world{Env: env, t: t}, admin: client}
}

// blueAndGreen returns two vhosts that both have these work queues.
func blueAndGreen(t *testing.T, queues ...string) (blue, green site) {
	t.Parallel()
	blue = siteOn(t, brokertest.Managed(t))
	green = siteOn(t, brokertest.Managed(t))
	blue.declare(queues...)
	green.declare(queues...)
	return blue, green
}

func (s site) declare(queues ...string) {
	s.t.Helper()
	sub := s.sub(s.queues(), millpond.WithoutDispatching())
	for _, queue := range queues {
		require.NoError(s.t, sub.SubscribeInitialize(queue))
	}
	require.NoError(s.t, sub.Close())
}

// store publishes with a program that then ends.
func (s site) store(config amqp.Config, topic string, messages []*message.Message, options ...millpond.Option) {
	s.t.Helper()
	pub := s.pub(config, options...)
	require.NoError(s.t, pub.Publish(topic, messages...))
	require.NoError(s.t, pub.Close())
}

func (s site) moveTo(target site) admin.Transferred {
	s.t.Helper()
	moved, err := s.admin.Migrate(s.t.Context(), target.admin, admin.MigrateParams{})
	require.NoError(s.t, err, "%+v", moved)
	return moved
}

// exported is what the tests read of a line of an export.
type exported struct {
	Kind, UUID string
	Due        time.Time
	Failures   int
}

// export returns the file, and its lines by UUID, each of which must be there once.
func (s site) export() ([]byte, map[string]exported) {
	s.t.Helper()
	var file bytes.Buffer
	written, err := s.admin.ExportWaiting(s.t.Context(), &file)
	require.NoError(s.t, err, "%+v", written)
	lines := map[string]exported{}
	for text := range bytes.Lines(file.Bytes()) {
		var line exported
		require.NoError(s.t, json.Unmarshal(text, &line))
		require.Zero(s.t, lines[line.UUID], "exported twice")
		lines[line.UUID] = line
	}
	return file.Bytes(), lines
}

func (s site) waiting() map[string]exported {
	s.t.Helper()
	_, lines := s.export()
	return lines
}

func counts(t admin.Transferred) admin.Transferred {
	t.Missing = nil
	t.Left = nil
	return t
}

// retryLater leaves a message waiting for its third attempt, and one among the dead letters.
func (s site) retryLater(queue string, wait time.Duration) {
	s.t.Helper()
	sub := s.sub(s.queues())
	tries := handle(s.t, sub, queue, func(this try) error {
		if this.UUID == "dead" {
			return retry.Permanent(errBoom)
		}
		return errBoom
	}, schedule(s.t, ms, wait))
	s.store(s.queues(), queue, []*message.Message{plain("dead"), plain("retried")})
	expectTries(s.t, tries, 1, 1, 2)
	require.NoError(s.t, sub.Drain(s.t.Context()))
	require.NoError(s.t, sub.Close())
	s.AwaitReady(queue+".dead", 1)
}

// scattered returns messages that wait from an hour to ten years.
func scattered(n int) []*message.Message {
	messages := make([]*message.Message, n)
	waits := []time.Duration{day + time.Hour, 2*day + 3*time.Second, 45 * day, 3000 * day}
	for i := range messages {
		messages[i] = delayed(fmt.Sprint("m", i), waits[i%len(waits)]+time.Duration(i)*ms)
	}
	return messages
}

func TestAMoveKeepsEveryDueTimeAttemptAndDeadLetter(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	urgent := blue.queues()
	urgent.Marshaler = millpond.Marshaler{Base: amqp.DefaultMarshaler{PostprocessPublishing: func(p amqp091.Publishing) amqp091.Publishing {
		p.Priority = 9
		p.Headers["count"] = int16(7)
		p.Body = []byte{0xff, 0}
		return p
	}}}
	blue.store(blue.queues(), "orders", scattered(1500))
	blue.store(urgent, "orders", []*message.Message{delayed("urgent", 2*day)})
	blue.store(blue.queues(), "orders", []*message.Message{delayed("fixed", 3*day)}, millpond.WithFixedDelays(3*day))
	blue.retryLater("orders", 2*day)
	before, want := blue.export()
	require.Len(t, want, 1504)
	assert.Equal(t, 2, want["retried"].Failures)

	preview, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{DryRun: true})
	require.NoError(t, err)
	assert.Equal(t, admin.Transferred{Delays: 1503, DeadLetters: 1, DryRun: true}, counts(preview))
	assert.Empty(t, green.waiting())

	assert.Equal(t, admin.Transferred{Delays: 1502, Retries: 1, DeadLetters: 1}, counts(blue.moveTo(green)))
	after, _ := green.export()
	assert.ElementsMatch(t, strings.Split(string(before), "\n"), strings.Split(string(after), "\n"))
	assert.Empty(t, blue.waiting())
	assert.Equal(t, admin.Transferred{}, counts(blue.moveTo(green)))
}

func TestAMoveIsRefusedBeforeItStartsIfTheTargetIsWrong(t *testing.T) {
	blue, green := blueAndGreen(t)
	billing := millpond.NewPubSubConfig(blue.URL, "billing")
	require.NoError(t, blue.sub(billing).SubscribeInitialize("events"))
	blue.store(billing, "events", scattered(1))

	// The proxy is another address of the same vhost.
	itself := *blue.Env
	itself.URL = brokertest.NewProxy(t, blue.URL).URL
	_, err := blue.admin.Migrate(t.Context(), siteOn(t, &itself).admin, admin.MigrateParams{Force: true})
	assert.ErrorIs(t, err, admin.ErrSameBroker)

	refused, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{})
	assert.ErrorIs(t, err, admin.ErrTargetLacks)
	assert.Equal(t, []admin.Object{{Kind: "exchange", Name: "events"}, {Kind: "queue", Name: "events_billing"}}, refused.Missing)
	assert.Len(t, blue.waiting(), 1)

	forced, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{Force: true})
	require.NoError(t, err)
	assert.Equal(t, 1, forced.Delays)
}

func TestHeldAndParkedMessagesAreExportedAndMoved(t *testing.T) {
	blue, green := blueAndGreen(t, "deleted", "parked")
	events := func(s site) amqp.Config { return millpond.NewPubSubConfig(s.URL, "g") }
	for _, topic := range []string{"unbound", "gone"} {
		require.NoError(t, green.sub(events(green)).SubscribeInitialize(topic))
	}
	pub, queues := blue.pub(events(blue)), blue.pub(blue.queues())
	require.NoError(t, pub.Publish("unbound", many(100, 10*ms)...))
	require.NoError(t, pub.Publish("gone", delayed("gone", 10*ms)))
	require.NoError(t, queues.Publish("deleted", delayed("first", 10*ms)))
	blue.AwaitReady("deleted", 1)
	require.NoError(t, blue.Channel().ExchangeDelete("gone", false, false))
	blue.deleteQueue("deleted")
	require.NoError(t, queues.Publish("deleted", delayed("deleted", 10*ms)))
	require.NoError(t, errors.Join(pub.Close(), queues.Close()))
	park := func() {
		blue.rawPublish("millpond.v1.parked", "", storedMessage("parked", amqp091.Table{"x-millpond-due": time.Now().Add(2 * day).UnixMilli(), "x-millpond-key": "parked"}))
	}

	assert.Len(t, blue.waiting(), 102)
	park()
	assert.Equal(t, admin.Transferred{Held: 102, Parked: 1}, counts(blue.moveTo(green)))
	green.AwaitReady("unbound_g", 100)
	green.AwaitReady("gone_g", 1)
	green.AwaitReady("deleted", 1)

	assert.Equal(t, -1, blue.Ready("deleted"), "a stand-in is left")
	assert.Equal(t, -1, blue.Ready("millpond.v1.transfer.caught"))
	assert.Error(t, blue.Channel().ExchangeDeclarePassive("gone", "fanout", true, false, false, false, nil), "a stand-in is left")
}

func TestTheNextRunClearsUpAfterOneThatWasKilledWhileCatching(t *testing.T) {
	blue, green := blueAndGreen(t)
	green.declare("orders", "news")
	ch := blue.Channel()
	for _, o := range []plan.Object{
		plan.Prefix("millpond").CaughtQueue(), plan.StandIn(plan.Queue, "orders"), plan.StandIn(plan.Exchange, "gone"),
		{Kind: plan.Binding, Source: "gone", Name: "millpond.v1.transfer.caught"},
	} {
		require.NoError(t, declare.On(ch, o))
	}
	blue.rawPublish("", "orders", storedMessage("in a stand-in", amqp091.Table{"x-millpond-due": "1", "x-millpond-key": "orders"}))
	blue.rawPublish("gone", "", storedMessage("caught", amqp091.Table{"x-millpond-due": "1", "x-millpond-key": "news"}))
	diagnosis, err := blue.admin.Doctor(t.Context(), admin.Program{})
	require.NoError(t, err)
	assert.Contains(t, fmt.Sprint(diagnosis.Findings), "was killed")

	assert.Equal(t, admin.Transferred{Held: 2}, counts(blue.moveTo(green)))
	green.AwaitReady("orders", 1)
	green.AwaitReady("news", 1)
	assert.Equal(t, []int{-1, -1}, []int{blue.Ready("orders"), blue.Ready("millpond.v1.transfer.caught")})
}

func TestAMoveNamesWhatItCannotTake(t *testing.T) {
	blue, green := blueAndGreen(t, "full")
	blue.Policy("limit", "^full$", map[string]any{"max-length": 1})
	temporary := amqp.NewNonDurablePubSubConfig(blue.URL, amqp.GenerateQueueNameTopicNameWithSuffix("mine"))
	temporary.Queue.Exclusive = true
	sub := blue.sub(temporary)
	tries := handle(t, sub, "news", alwaysFail, schedule(t, 2*day))
	blue.store(temporary, "news", []*message.Message{plain("m")})
	expectTries(t, tries, 1)
	require.NoError(t, sub.Drain(t.Context()))
	blue.store(blue.queues(), "full", many(200, 10*ms))

	moved, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{})
	require.ErrorIs(t, err, admin.ErrIncomplete)
	require.Len(t, moved.Left, 2)
	assert.Contains(t, moved.Left[0].What, "temporary queues")
	assert.Equal(t, 1, moved.Left[0].Count)
	assert.WithinDuration(t, time.Now().Add(2*day), moved.Left[0].Until, 5*time.Minute)
	assert.Contains(t, moved.Left[1].What, `held for queue "full"`)
}

func TestAMoveThatIsCutOffLosesNothingAndCanBeRunAgain(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	blue.store(blue.queues(), "orders", scattered(3000))
	want := blue.waiting()
	for cut, end := range []site{blue, green} {
		proxy := brokertest.NewProxy(t, end.URL)
		behind := *end.Env
		behind.URL = proxy.URL
		ends := []site{blue, green}
		ends[cut] = siteOn(t, &behind)
		ctx, stop := context.WithCancel(t.Context())
		_, err := ends[0].admin.Migrate(progress.With(ctx, func(_ string, done, _ int) {
			if done > 0 {
				proxy.Cut()
				stop()
			}
		}), ends[1].admin, admin.MigrateParams{})
		stop()
		require.Error(t, err)
	}
	blue.moveTo(green)

	var file bytes.Buffer
	_, err := green.admin.ExportWaiting(t.Context(), &file)
	require.NoError(t, err)
	got := map[string]exported{}
	for decoder := json.NewDecoder(&file); decoder.More(); {
		var line exported
		require.NoError(t, decoder.Decode(&line))
		got[line.UUID] = line
	}
	assert.Equal(t, want, got)
	assert.Empty(t, blue.waiting())
}

func TestWhatTheFirstReleaseStoredMoves(t *testing.T) {
	f := newFirstRelease(t)
	blue, green := siteOn(t, f.Env), siteOn(t, brokertest.Managed(t))
	green.declare("orders")
	ch := f.Channel()
	_, err := ch.QueueDeclare("millpond.v1.rung.2d", true, false, false, false, amqp091.Table{
		"x-queue-type": "quorum", "x-message-ttl": int64(172800001), "x-dead-letter-exchange": "millpond.v1.level.1d",
		"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
	})
	require.NoError(t, err)
	require.NoError(t, ch.QueueBind("millpond.v1.rung.2d", "2d.#", "millpond.v1.level.start", false, nil))
	f.rawPublish("millpond.v1.entry", "2d._._._.b66907f2c76522e4", f.delayed("delay", 2*day, amqp091.Table{"x-millpond-key": "orders"}))
	f.rawPublish("millpond.v1.entry", "2d._._._.bfee8fd46112294e", storedMessage("retry", amqp091.Table{
		"x-millpond-due": f.after(2 * day), "x-millpond-failed-at": f.after(0), "x-millpond-failures": "2",
		"x-millpond-key": "orders", "x-millpond-mode": "queue", "x-millpond-queue": "orders",
	}))
	// There is no rung 3d, so this one is parked.
	f.rawPublish("millpond.v1.entry", "3d._._._.b66907f2c76522e4", f.delayed("parked", 3*day, amqp091.Table{"x-millpond-key": "orders"}))
	f.rawPublish("orders.dead", "", storedMessage("dead", amqp091.Table{
		"reason_poisoned": "boom", "x-millpond-dead-at": "1798894852074", "x-millpond-dead-attempts": "3", "x-millpond-dead-cause": "failed",
		"x-millpond-key": "orders",
	}))
	f.AwaitReady("millpond.v1.rung.2d", 2)
	f.AwaitReady("millpond.v1.parked", 1)
	f.AwaitReady("orders.dead", 1)

	moved, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{Force: true})
	require.NoError(t, err)
	assert.Equal(t, admin.Transferred{Delays: 1, Retries: 1, Parked: 1, DeadLetters: 1}, counts(moved))
	got := green.waiting()
	for uuid, wait := range map[string]time.Duration{"delay": 2 * day, "retry": 2 * day, "parked": 3 * day} {
		assert.WithinDuration(t, f.stored.Add(wait), got[uuid].Due, 0, uuid)
	}
	assert.Equal(t, 2, got["retry"].Failures)
	letter := green.awaitDead("orders", 1)[0]
	assert.Equal(t, []string{"boom", "payload of dead"}, []string{letter.Reason, string(letter.Message.Payload)})
	assert.Equal(t, 3, letter.Attempts)
}

// RabbitMQ 4 would pass a message on after 20 deliveries, had each export only requeued it.
func TestManyExportsLeaveAMessageWaitingForItsTime(t *testing.T) {
	t.Parallel()
	blue := siteOn(t, brokertest.Managed(t))
	if blue.AtLeast(4, 4) {
		t.Skip("each export would wait for fresh statistics")
	}
	blue.declare("orders")
	blue.store(blue.queues(), "orders", []*message.Message{delayed("m", 2*day)})
	want := blue.waiting()
	for range 22 {
		require.Equal(t, want, blue.waiting())
	}
	assert.Zero(t, blue.Ready("orders"))
}

func TestAnImportRestoresAnExportAndSendsWhatIsOverdueAtOnce(t *testing.T) {
	blue, green := blueAndGreen(t, "orders")
	blue.retryLater("orders", 2*day)
	blue.store(blue.queues(), "orders", scattered(3))
	file, want := blue.export()
	file = append(file, `{"kind": "delay", "due": "2020-01-01 09:00:00+01", "mode": "hold", "routing_key": "orders", "payload": "overdue"}`...)

	_, err := green.admin.ImportWaiting(t.Context(), strings.NewReader(string(file)+"\n{}"), admin.ImportWaitingParams{})
	assert.ErrorContains(t, err, `line 7: "kind"`)
	assert.Empty(t, green.waiting())

	imported, err := green.admin.ImportWaiting(t.Context(), bytes.NewReader(file), admin.ImportWaitingParams{SkipOverdue: true})
	require.NoError(t, err)
	assert.Equal(t, admin.Transferred{Delays: 3, Retries: 1, DeadLetters: 1, SkippedOverdue: 1}, counts(imported))
	assert.Equal(t, want, green.waiting())
	assert.Zero(t, green.Ready("orders"))

	_, err = green.admin.ImportWaiting(t.Context(), bytes.NewReader(file), admin.ImportWaitingParams{})
	require.NoError(t, err)
	assert.Equal(t, "overdue", string(next(t, green.raw("orders")).Body))
}

func TestAMoveNamesWhatWaitsInThePlugin(t *testing.T) {
	t.Parallel()
	env := brokertest.Plugin(t)
	if env.API == nil {
		t.Skip("needs the management API of the plugin's broker")
	}
	blue, green := siteOn(t, env), siteOn(t, brokertest.Managed(t))
	own := millpond.NewPubSubConfig(blue.URL, "g")
	own.Exchange.Type = "x-delayed-message"
	own.Exchange.Arguments = amqp091.Table{"x-delayed-type": "fanout"}
	blue.store(own, "events", many(2, day), millpond.WithPlugin())
	blue.store(blue.queues(), "orders", many(3, day), millpond.WithPlugin())

	moved, err := blue.admin.Migrate(t.Context(), green.admin, admin.MigrateParams{Force: true})
	require.ErrorIs(t, err, admin.ErrIncomplete)
	require.Len(t, moved.Left, 2)
	for i, name := range []string{`"events"`, `"millpond.v1.delayed"`} {
		assert.Contains(t, moved.Left[i].What, name)
		assert.Equal(t, 2+i, moved.Left[i].Count)
		assert.WithinDuration(t, time.Now().Add(50*day), moved.Left[i].Until, day)
	}
}
