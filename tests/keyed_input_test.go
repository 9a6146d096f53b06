package tests

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/observe"
	sched "github.com/millpond-go/millpond/schedule"
)

func TestABadRuleFailsItsCallAndNothingIsMade(t *testing.T) {
	w := managed(t)
	pub := w.pub(w.queues())
	twice := ruled("m", 0, sched.Latest("a"))
	sched.Message(twice, sched.First("b"))
	alsoInContext := ruled("m", 0, sched.Latest("a"))
	alsoInContext.SetContext(sched.WithContext(t.Context(), sched.Latest("c")))
	for want, msg := range map[string]*message.Message{
		`key is empty`:                     ruled("m", 0, sched.Latest("")),
		`256 bytes: use at most 255`:       sched.Cancellation(strings.Repeat("k", 256)),
		`"\\xff" is not UTF-8`:             ruled("m", 0, sched.First("\xff")),
		`"99ms".*from 100ms`:               ruled("m", 0, sched.Every("k", 99*ms)),
		`"nightly" does not parse`:         ruled("m", 0, sched.Cron("k", "nightly", time.UTC)),
		`"0 0 31 4 \*" never fires`:        ruled("m", 0, sched.Cron("k", "0 0 31 4 *", time.UTC)),
		`two rules.*"a" and "first".*"b"`:  twice,
		`two rules.*"a" and "latest".*"c"`: alsoInContext,
	} {
		err := pub.Publish("t", ruled("good", time.Hour, sched.Latest("good")), msg)
		require.ErrorIs(t, err, sched.ErrInvalidRule)
		assert.Regexp(t, want, err)
	}
	assert.ErrorIs(t, pub.Publish("t", ruled("m", 4000*day, sched.Latest("k"))), millpond.ErrDelayTooLong)
	_, err := pub.Cancel(t.Context(), "t", "")
	assert.ErrorIs(t, err, sched.ErrInvalidRule)

	_, err = pub.Lookup(t.Context(), "t", "good")
	assert.ErrorIs(t, err, sched.ErrNotFound)
	assert.Empty(t, pendingKeys(t, pub, "t", ""))
	assert.Empty(t, w.Queues(""))
}

func TestCallsOnKeysEndWithTheirContextAndWithClose(t *testing.T) {
	w := ladder(t)
	pub := w.pub(w.queues(), millpond.WithoutDispatching())
	ctx, cancel := context.WithTimeout(t.Context(), 300*ms)
	defer cancel()
	_, err := pub.Cancel(ctx, w.Name("t"), "k")
	assert.ErrorIs(t, err, context.DeadlineExceeded)
	require.NoError(t, pub.Close())
	_, err = pub.Lookup(t.Context(), w.Name("t"), "k")
	assert.ErrorIs(t, err, millpond.ErrClosed)
}

func TestAnyTextIsAKeyAndBelongsToItsTopic(t *testing.T) {
	w := ladder(t)
	pub := w.pub(millpond.NewTopicConfig(w.URL, w.Name("events"), "g"))
	keys := []string{"\x00", " ", "#.*", "a\nb", strings.Repeat("z", 255), "é"}
	for _, key := range keys {
		require.NoError(t, pub.Publish("a", ruled("in a", time.Hour, sched.First(key))))
		require.NoError(t, pub.Publish("b", ruled("in b", time.Hour, sched.First(key))))
	}
	assert.True(t, cancelKey(t, pub, "a", "é"))
	assert.Equal(t, keys, pendingKeys(t, pub, "b", ""))
	assert.Equal(t, keys[:5], pendingKeys(t, pub, "a", ""))
}

func TestAStockSubscriberReadsAKeyedMessageAndForwardingItSchedulesNothing(t *testing.T) {
	w := ladder(t)
	config, topic := amqp.NewDurableQueueConfig(w.URL), w.Name("t")
	stock, err := amqp.NewSubscriber(config, watermill.NopLogger{})
	require.NoError(t, err)
	defer stock.Close()
	messages := subscribe(t, stock, topic)
	pub := w.pub(config)
	sent := ruled("m", 200*ms, sched.Latest("k"))
	sent.Metadata.Set("tenant", "a")
	sent.Payload = make([]byte, 2<<20)
	require.NoError(t, pub.Publish(topic, sent))
	got := acked(t, messages)
	assert.Equal(t, "a", got.Metadata.Get("tenant"))
	assert.Len(t, got.Payload, 2<<20)

	require.NoError(t, pub.Publish(topic, ruled("pending", time.Hour, sched.Latest("k"))))
	require.NoError(t, pub.Publish(topic, got.Copy()))
	assert.Equal(t, "m", acked(t, messages).UUID)
	assert.Equal(t, "pending", lookUp(t, pub, topic, "k").UUID)

	// A stock publisher takes a rule for ordinary metadata.
	source := w.Name("source")
	toForward := subscribe(t, w.sub(config), source)
	stockPub, err := amqp.NewPublisher(config, watermill.NopLogger{})
	require.NoError(t, err)
	defer stockPub.Close()
	require.NoError(t, stockPub.Publish(source, sched.Cancellation("k")))
	require.NoError(t, pub.Publish(topic, acked(t, toForward).Copy()))
	acked(t, messages)
	assert.Equal(t, "pending", lookUp(t, pub, topic, "k").UUID)
}

func TestAKeyedMessageExpiresFromItsDueTimeAndItsRetriesKeepNoKey(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	sub, pub := w.sub(w.queues()), w.pub(w.queues())
	require.NoError(t, sub.SubscribeInitialize(topic))
	stale, fresh := ruled("stale", 0, sched.Latest("a")), ruled("fresh", 300*ms, sched.Latest("b"))
	millpond.ExpireAfter(stale, ms)
	millpond.ExpireAfter(fresh, time.Hour)
	require.NoError(t, pub.Publish(topic, stale, fresh))
	w.AwaitReady(topic, 2)
	time.Sleep(50 * ms) // The two may have been released together.

	tries := handle(t, sub, topic, failFirst(1), schedule(t, 300*ms))
	assert.Equal(t, "fresh", expectTries(t, tries, 1)[0].UUID)
	assert.False(t, cancelKey(t, pub, topic, "b"))
	expectTries(t, tries, 2)
	assert.Equal(t, "stale", w.awaitDead(topic, 1)[0].Message.UUID)
}

// The client here knows only what docs/format.md says.
func TestABareClientSchedulesAndCancelsByTheFormatPage(t *testing.T) {
	w := ladder(t).onRungs()
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	pub := w.pub(w.queues())
	assert.False(t, cancelKey(t, pub, topic, "makes the inbox"))
	id := sha256.Sum256(fmt.Appendf(nil, "5:queue,%d:%s,", len(topic), topic))
	requests := 0
	request := func(rule, key string, due time.Time) {
		requests++
		w.rawPublish(w.Prefix+".v1.keyed", fmt.Sprintf("%s.v1.inbox.%s.%x", w.Prefix, topic, id[:8]), amqp091.Publishing{
			DeliveryMode: amqp091.Persistent, MessageId: key, ContentType: "text/plain", Body: []byte("payload of " + key),
			Headers: amqp091.Table{
				"x-millpond-request": requests, "x-millpond-rule": rule, "x-millpond-topic": topic, "x-millpond-schedule-key": key,
				"x-millpond-due": due.UnixMilli(), "x-millpond-key": topic, "tenant": int32(7),
			},
		})
	}
	start := time.Now().Truncate(ms)
	request("latest", "cancelled", start.Add(time.Hour))
	assert.Equal(t, sched.Entry{Topic: topic, Key: "cancelled", UUID: "cancelled", Due: start.Add(time.Hour)}, lookUp(t, pub, topic, "cancelled"))
	request("cancel", "cancelled", start)
	request("cron Europe/Berlin 0 2 * * *", "nightly", start)
	request("first", "kept", start.Add(500*ms))

	d := next(t, deliveries)
	onTime(t, start, 500*ms)
	assert.Equal(t, []string{"kept", "text/plain", topic}, []string{d.MessageId, d.ContentType, d.RoutingKey})
	delete(d.Headers, "x-delivery-count") // RabbitMQ 3 always sets it.
	due := fmt.Sprint(start.Add(500 * ms).UnixMilli())
	entry := fmt.Sprintf("%s,%d:%s,4:kept,", due, len(topic), topic)
	assert.Equal(t, amqp091.Table{"tenant": int32(7), "x-millpond-due": due, "x-millpond-entry": entry}, d.Headers)
	assert.Equal(t, []string{"nightly"}, pendingKeys(t, pub, topic, ""))
}

func TestKeysWorkWithTheDocumentedPermissions(t *testing.T) {
	w := managed(t)
	names := `^(` + w.Prefix + `\.v1\..*|orders|orders_g|orders_g\.dead)$`
	config := millpond.NewPubSubConfig(w.User("app", rabbithole.Permissions{Configure: names, Write: names, Read: names}), "g")
	cancelMoveAndFind(t, w.pub(config, millpond.WithoutDispatching()), "orders", subscribe(t, w.sub(config), "orders"))
}

func TestAClientThatMayNotPublishToTheExchangeDoesNotStand(t *testing.T) {
	w := managed(t)
	config := millpond.NewPubSubConfig(w.URL, "g")
	require.NoError(t, w.pub(config, millpond.WithoutDispatching()).Publish("orders", ruled("m", 0, sched.Latest("k"))))
	reader := w.User("reader", rabbithole.Permissions{Configure: ".*", Write: `^(` + w.Prefix + `\.v1\..*|orders_g.*)$`, Read: ".*"})
	// The inbox has a request and no other candidate, so to stand is to be elected.
	neverElected := millpond.WithHooks(observe.Hooks{Dispatcher: func(d observe.Dispatcher) { t.Errorf("it was elected for %s", d.Inbox) }})
	messages := subscribe(t, w.sub(millpond.NewPubSubConfig(reader, "g"), neverElected), "orders")
	none(t, messages)

	subscribe(t, w.sub(millpond.NewPubSubConfig(w.URL, "other")), "orders")
	assert.Equal(t, "m", acked(t, messages).UUID)
}

func TestKeysWorkWithoutDeclareOnTheExportedTopology(t *testing.T) {
	w := managed(t)
	config := millpond.NewPubSubConfig(w.User("app", rabbithole.Permissions{
		Write: `^(` + w.Prefix + `\.v1\.(entry|return|keyed|inbox\.dead)|orders|orders_g\.dead)$`,
		Read:  `^(` + w.Prefix + `\.v1\..*|orders_g|orders_g\.dead)$`,
	}), "g")
	pub := w.pub(config, millpond.WithoutDeclare(), millpond.WithoutDispatching())
	_, err := pub.Cancel(t.Context(), "orders", "k")
	assert.ErrorIs(t, err, millpond.ErrMissing)

	exported, err := millpond.Topology(config, []string{"orders"}, w.options...)
	require.NoError(t, err)
	var definitions rabbithole.ExportedDefinitions
	require.NoError(t, json.Unmarshal(exported, &definitions))
	w.Must(w.API.UploadDefinitions(&definitions))
	cancelMoveAndFind(t, pub, "orders", subscribe(t, w.sub(config, millpond.WithoutDeclare()), "orders"))
}

func TestARoutingKeyThatTheDispatcherMayNotUseHoldsUpNoOther(t *testing.T) {
	w := managed(t)
	config := millpond.NewTopicConfig(w.URL, "events", "g")
	messages := subscribe(t, w.sub(config, millpond.WithoutDispatching()), "#")
	pub := w.pub(config, millpond.WithoutDispatching())
	for _, topic := range []string{"secret", "open"} {
		require.NoError(t, pub.Publish(topic, ruled(topic, 0, sched.Latest("k"))))
	}

	limited := w.User("limited", rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	w.Must(w.API.UpdateTopicPermissionsIn(w.Vhost, w.Name("limited"), rabbithole.TopicPermissions{Exchange: "events", Write: "^open$", Read: ".*"}))
	faults, reporting := dispatchFaults()
	dispatcher := w.pub(millpond.NewTopicConfig(limited, "events", "g"), reporting)
	assert.False(t, cancelKey(t, dispatcher, "open", "other"))
	assert.Equal(t, "open", acked(t, messages).UUID)
	assert.ErrorContains(t, next(t, faults), "secret")

	require.NoError(t, dispatcher.Close())
	subscribe(t, w.sub(config), "none")
	for uuid := ""; uuid != "secret"; {
		uuid = acked(t, messages).UUID
	}
}
