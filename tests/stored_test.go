package tests

import (
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
)

// Every name, argument, routing key and header in this file is what the first
// release left on a broker. They are spelled out, not computed, and must never
// be changed to suit later code.

// firstRelease is a vhost as the first release left it, with no program running.
type firstRelease struct {
	*world
	// stored is when its messages were published.
	stored time.Time
}

func newFirstRelease(t *testing.T) firstRelease {
	t.Parallel()
	w := &world{Env: brokertest.Managed(t), t: t} // No options, so the default prefix.
	ch := w.Channel()
	for _, exchange := range []struct{ name, kind, alternate string }{
		{"events", "topic", ""},
		{"events_orders.*_billing.dead", "fanout", ""},
		{"orders.dead", "fanout", ""},
		{"millpond.v1.entry", "direct", "millpond.v1.level.start"},
		{"millpond.v1.level.start", "topic", "millpond.v1.parked"},
		{"millpond.v1.level.1s", "topic", "millpond.v1.parked"},
		{"millpond.v1.level.100ms", "topic", "millpond.v1.parked"},
		{"millpond.v1.parked", "fanout", ""},
		{"millpond.v1.return", "direct", ""},
	} {
		arguments := amqp091.Table{}
		if exchange.alternate != "" {
			arguments["alternate-exchange"] = exchange.alternate
		}
		require.NoError(t, ch.ExchangeDeclare(exchange.name, exchange.kind, true, false, false, false, arguments))
	}
	for name, arguments := range firstQueues() {
		arguments["x-queue-type"] = "quorum"
		if _, forwards := arguments["x-dead-letter-exchange"]; forwards {
			arguments["x-dead-letter-strategy"] = "at-least-once"
			arguments["x-overflow"] = "reject-publish"
		}
		_, err := ch.QueueDeclare(name, true, false, false, false, arguments)
		require.NoError(t, err)
	}
	for _, binding := range []struct{ exchange, key, queue string }{
		{"events", "orders.*", "events_orders.*_billing"},
		{"events_orders.*_billing.dead", "", "events_orders.*_billing.dead"},
		{"orders.dead", "", "orders.dead"},
		{"millpond.v1.level.start", "1s.#", "millpond.v1.rung.1s"},
		{"millpond.v1.level.start", "1s-urgent.#", "millpond.v1.rung.1s-urgent"},
		{"millpond.v1.level.start", "1d763e7cf6351974.#", "millpond.v1.lane.orders.1.5s.1d763e7cf6351974"},
		{"millpond.v1.level.1s", "*.200ms.#", "millpond.v1.rung.200ms"},
		{"millpond.v1.level.1s", "*.5703b3cd44c7dffd.#", "millpond.v1.lane.events.orders.paid.5703b3cd44c7dffd"},
		{"millpond.v1.level.1s", "*.b66907f2c76522e4.#", "millpond.v1.lane.orders.b66907f2c76522e4"},
		{"millpond.v1.level.1s", "*.06a3de6edc8e3798.#", "millpond.v1.lane.retry.events_orders.__billing.06a3de6edc8e3798"},
		{"millpond.v1.level.1s", "*.bfee8fd46112294e.#", "millpond.v1.lane.retry.orders.bfee8fd46112294e"},
		{"millpond.v1.level.100ms", "*.*.*.*.*.*.*.b66907f2c76522e4.#", "millpond.v1.lane.orders.b66907f2c76522e4"},
		{"millpond.v1.parked", "", "millpond.v1.parked"},
		{"millpond.v1.return", "events_orders.*_billing", "events_orders.*_billing"},
		{"millpond.v1.return", "orders", "orders"},
	} {
		require.NoError(t, ch.QueueBind(binding.queue, binding.key, binding.exchange, false, nil))
	}
	return firstRelease{world: w, stored: time.Now().Truncate(ms)}
}

func firstQueues() map[string]amqp091.Table {
	rung := func(ttl int64, level string) amqp091.Table {
		return amqp091.Table{"x-message-ttl": ttl, "x-dead-letter-exchange": level}
	}
	lane := func(ttl int64, exchange, key string) amqp091.Table {
		return amqp091.Table{"x-message-ttl": ttl, "x-dead-letter-exchange": exchange, "x-dead-letter-routing-key": key}
	}
	return map[string]amqp091.Table{
		"orders":                       {"x-delivery-limit": int64(100), "x-dead-letter-exchange": "orders.dead"},
		"events_orders.*_billing":      {"x-delivery-limit": int64(100), "x-dead-letter-exchange": "events_orders.*_billing.dead"},
		"orders.dead":                  {"x-delivery-limit": int64(2147483647)},
		"events_orders.*_billing.dead": {"x-delivery-limit": int64(2147483647)},
		"millpond.v1.parked":           {"x-delivery-limit": int64(2147483647)},

		"millpond.v1.rung.1s":        rung(1001, "millpond.v1.level.1s"),
		"millpond.v1.rung.1s-urgent": rung(1001, "millpond.v1.level.1s"),
		"millpond.v1.rung.200ms":     rung(201, "millpond.v1.level.100ms"),

		"millpond.v1.lane.orders.b66907f2c76522e4":                        lane(0, "", "orders"),
		"millpond.v1.lane.orders.1.5s.1d763e7cf6351974":                   lane(1501, "", "orders"),
		"millpond.v1.lane.events.orders.paid.5703b3cd44c7dffd":            lane(0, "events", "orders.paid"),
		"millpond.v1.lane.retry.orders.bfee8fd46112294e":                  lane(0, "millpond.v1.return", "orders"),
		"millpond.v1.lane.retry.events_orders.__billing.06a3de6edc8e3798": lane(0, "millpond.v1.return", "events_orders.*_billing"),
	}
}

// after is a time as a header has it.
func (f firstRelease) after(wait time.Duration) string {
	return strconv.FormatInt(f.stored.Add(wait).UnixMilli(), 10)
}

func storedMessage(uuid string, headers amqp091.Table) amqp091.Publishing {
	headers["_watermill_message_uuid"] = uuid
	return amqp091.Publishing{DeliveryMode: amqp091.Persistent, Headers: headers, Body: []byte("payload of " + uuid)}
}

func (f firstRelease) delayed(uuid string, wait time.Duration, headers amqp091.Table) amqp091.Publishing {
	headers["_watermill_delayed_for"] = wait.String()
	headers["_watermill_delayed_until"] = f.stored.Add(wait).UTC().Format("2006-01-02T15:04:05.000Z")
	headers["x-millpond-due"] = f.after(wait)
	return storedMessage(uuid, headers)
}

func TestDelaysThatTheFirstReleaseStoredArriveWholeAndOnTime(t *testing.T) {
	f := newFirstRelease(t)
	urgent := f.delayed("urgent", time.Second, amqp091.Table{"x-millpond-key": "orders"})
	urgent.Priority = 7
	for key, stored := range map[string]amqp091.Publishing{
		"1s.200ms._._._._._.b66907f2c76522e4": f.delayed("two rungs", 1200*ms, amqp091.Table{"x-millpond-key": "orders", "colour": "green"}),
		"1d763e7cf6351974":                    f.delayed("fixed", 1500*ms, amqp091.Table{"x-millpond-key": "orders"}),
		"1s-urgent.b66907f2c76522e4":          urgent,
		"1s.5703b3cd44c7dffd":                 f.delayed("topic", time.Second, amqp091.Table{"x-millpond-exchange": "events", "x-millpond-key": "orders.paid"}),
		"1s.b66907f2c76522e4":                 f.delayed("expiring", time.Second, amqp091.Table{"x-millpond-key": "orders", "x-millpond-expires": f.after(1001 * ms)}),
	} {
		f.rawPublish("millpond.v1.entry", key, stored)
	}

	orders := handle(t, f.sub(f.queues()), "orders", failFirst(0))
	events := handle(t, f.sub(millpond.NewTopicConfig(f.URL, "events", "billing")), "orders.*", failFirst(0))
	arrived := map[string]try{}
	for _, tries := range []<-chan try{orders, orders, orders, events} {
		this := next(t, tries)
		arrived[this.UUID] = this
	}
	for uuid, wait := range map[string]time.Duration{"two rungs": 1200 * ms, "fixed": 1500 * ms, "urgent": time.Second, "topic": time.Second} {
		require.Contains(t, arrived, uuid)
		assert.Equal(t, "payload of "+uuid, string(arrived[uuid].Payload))
		assert.GreaterOrEqual(t, arrived[uuid].at.Sub(f.stored), wait, uuid)
	}
	assert.Equal(t, "green", arrived["two rungs"].Metadata.Get("colour"))
	assert.NotContains(t, arrived["two rungs"].Metadata, "x-millpond-due")
	expired := f.awaitDead("orders", 1)[0]
	assert.Equal(t, "expiring", expired.UUID())
	assert.Equal(t, "expired", expired.Cause)
}

func TestRetriesThatTheFirstReleaseStoredGoOnFromTheirAttempt(t *testing.T) {
	f := newFirstRelease(t)
	f.rawPublish("millpond.v1.entry", "1s.06a3de6edc8e3798", storedMessage("retry", amqp091.Table{
		"x-millpond-due": f.after(time.Second), "x-millpond-failed-at": f.after(-time.Second), "x-millpond-failures": "2",
		"x-millpond-exchange": "events", "x-millpond-key": "orders.paid",
		"x-millpond-mode": "queue", "x-millpond-queue": "events_orders.*_billing",
	}))

	sub := f.sub(millpond.NewTopicConfig(f.URL, "events", "billing"))
	policy := retry.Config{Schedule: []time.Duration{time.Hour, time.Hour, time.Second}}
	seen := expectTries(t, handle(t, sub, "orders.*", alwaysFail, retries(t, policy)), 3, 4)
	assert.GreaterOrEqual(t, seen[0].at.Sub(f.stored), time.Second)
	assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), time.Second)
	letter := f.awaitDead("events_orders.*_billing", 1)[0]
	assert.Equal(t, 4, letter.Attempts)
	assert.Equal(t, []string{"events", "orders.paid"}, []string{letter.Delivery.Exchange, letter.Delivery.RoutingKey})
}

func TestWhatTheFirstReleaseLeftParkedIsMended(t *testing.T) {
	f := newFirstRelease(t)
	// There is no rung 2s, as if an operator had deleted it.
	f.rawPublish("millpond.v1.entry", "2s.b66907f2c76522e4", f.delayed("delay", 2*time.Second, amqp091.Table{"x-millpond-key": "orders"}))
	f.rawPublish("millpond.v1.entry", "2s.bfee8fd46112294e", storedMessage("retry", amqp091.Table{
		"x-millpond-due": f.after(2 * time.Second), "x-millpond-failed-at": f.after(0), "x-millpond-failures": "1",
		"x-millpond-key": "orders", "x-millpond-mode": "queue", "x-millpond-queue": "orders",
	}))
	f.AwaitReady("millpond.v1.parked", 2)

	f.pub(f.queues())
	tries := handle(t, f.sub(f.queues()), "orders", failFirst(0))
	attempts := map[string]int{}
	for range 2 {
		this := next(t, tries)
		attempts[this.UUID] = this.attempt
		assert.GreaterOrEqual(t, this.at.Sub(f.stored), 2*time.Second)
	}
	assert.Equal(t, map[string]int{"delay": 1, "retry": 2}, attempts)
}

func TestDeadLettersThatTheFirstReleaseStoredAreListedAndRequeued(t *testing.T) {
	f := newFirstRelease(t)
	f.rawPublish("orders.dead", "", storedMessage("failed", amqp091.Table{
		"reason_poisoned": "boom", "topic_poisoned": "orders", "handler_poisoned": "worker", "subscriber_poisoned": "millpond.Subscriber",
		"x-millpond-dead-at": "1798894852074", "x-millpond-dead-attempts": "3", "x-millpond-dead-cause": "failed",
		"x-millpond-key": "orders", "colour": "green",
	}))
	f.rawPublish("", "orders", storedMessage("rejected", amqp091.Table{}))
	f.AwaitReady("orders", 1)
	delivery, _, err := f.Channel().Get("orders", false)
	require.NoError(t, err)
	require.NoError(t, delivery.Reject(false))

	letters := f.awaitDead("orders", 2)
	require.Len(t, letters, 2)
	failed := letters[0]
	assert.Equal(t, "failed", failed.UUID())
	assert.Equal(t, "payload of failed", string(failed.Message.Payload))
	assert.Equal(t, message.Metadata{"colour": "green"}, failed.Message.Metadata)
	assert.Equal(t, "failed", failed.Cause)
	assert.Equal(t, []string{"boom", "orders", "worker", "millpond.Subscriber"}, []string{failed.Reason, failed.Topic, failed.Handler, failed.Subscriber})
	assert.Equal(t, 3, failed.Attempts)
	assert.Equal(t, int64(1798894852074), failed.At.UnixMilli())
	assert.Equal(t, "rejected", letters[1].UUID())
	assert.Equal(t, "rejected", letters[1].Cause)

	tries := handle(t, f.sub(f.queues()), "orders", failFirst(0))
	moved, err := f.deadLetters().Requeue(t.Context(), "orders", millpond.RequeueParams{})
	require.NoError(t, err)
	assert.Equal(t, 2, moved)
	seen := expectTries(t, tries, 1, 1)
	assert.ElementsMatch(t, []string{"failed", "rejected"}, []string{seen[0].UUID, seen[1].UUID})
}
