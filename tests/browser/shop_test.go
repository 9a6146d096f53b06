package browser_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

func declare(t *testing.T, env *brokertest.Env, queue string) {
	_, err := env.Channel().QueueDeclare(queue, true, false, false, false, amqp091.Table{"x-queue-type": "quorum"})
	require.NoError(t, err)
}

func bury(t *testing.T, env *brokertest.Env, queue string, letters ...millpond.DeadLetter) {
	declare(t, env, queue)
	store, err := millpond.NewDeadLetters(millpond.NewQueueConfig(env.URL), nil)
	require.NoError(t, err)
	defer store.Close()
	require.NoError(t, store.Add(t.Context(), queue, letters...))
}

// failures is the dead letters of a bad afternoon, oldest first.
func failures(n int) (letters []millpond.DeadLetter) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range n {
		order := 48000 + random.IntN(9000)
		tenant := 1 + random.IntN(12)
		l := millpond.DeadLetter{
			Cause: millpond.CauseFailed, Attempts: 5, Topic: "payments", Handler: "charge-card", At: time.Now().Add(time.Duration(i-n) * 23 * time.Second),
			Delivery: amqp091.Delivery{
				Exchange: "shop", RoutingKey: fmt.Sprintf("tenant.%d.order.placed", tenant), ContentType: "application/json",
				Headers: amqp091.Table{"_watermill_message_uuid": watermill.NewUUID(), "tenant": fmt.Sprint(tenant), "correlation_id": watermill.NewShortUUID()},
				Body: fmt.Appendf(nil, `{"order":%d,"total":{"cents":%d,"currency":"EUR"},"items":[{"sku":"KETTLE-2L","quantity":1}],"coupon":null,"gift":false}`,
					order, 900+random.IntN(20000)),
			},
		}
		switch roll := random.IntN(100); {
		case i == 1:
			l.Cause = millpond.CauseUndecodable
			l.Reason = "invalid character '\\x1f' looking for beginning of value"
			l.Delivery.Body = append([]byte("\x1f\x8b\x08\x00orders.json\x00"), make([]byte, 70)...)
		case roll < 64:
			l.Reason = fmt.Sprintf(`charge order %d: Post "https://pay.example/v2/orders/%d/charges": dial tcp 10.4.0.%d:443: connect: connection refused`, order, order, tenant)
		case roll < 84:
			l.Reason = fmt.Sprintf("charge order %d: context deadline exceeded", order)
		case roll < 96:
			l.Reason = fmt.Sprintf("card declined for order %d: insufficient funds", order)
			l.Attempts = 1
		default:
			l.Cause = millpond.CauseExpired
			l.Attempts = 0
		}
		letters = append(letters, l)
	}
	return letters
}

func newPublisher(t *testing.T, env *brokertest.Env) *millpond.Publisher {
	publisher, err := millpond.NewPublisher(millpond.NewQueueConfig(env.URL), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = publisher.Close() })
	return publisher
}

func delayed(wait time.Duration) *message.Message {
	msg := message.NewMessage(watermill.NewUUID(), []byte("{}"))
	delay.Message(msg, delay.For(wait))
	return msg
}

// openShop fills a vhost as a web shop would.
func openShop(t *testing.T, env *brokertest.Env) {
	bury(t, env, "payments", failures(412)...)
	bury(t, env, "emails", failures(96)...)
	bury(t, env, "webhooks", failures(31)...)
	bury(t, env, "invoices", failures(4)...)
	publisher := newPublisher(t, env)
	for wait, n := range map[time.Duration]int{
		55 * time.Second: 340, 5 * time.Minute: 1260, 30 * time.Minute: 2480, 2 * time.Hour: 1510, 12 * time.Hour: 620, 72 * time.Hour: 910, 14 * 24 * time.Hour: 270, 60 * 24 * time.Hour: 45,
	} {
		batch := make([]*message.Message, n)
		for i := range batch {
			batch[i] = delayed(wait)
		}
		require.NoError(t, publisher.Publish("reminders", batch...))
	}
	var timeouts []*message.Message
	for i := range 184 {
		msg := delayed(time.Duration(12+i%4*6) * time.Minute)
		schedule.Message(msg, schedule.Latest(fmt.Sprintf("order-%d", 57100+i)))
		timeouts = append(timeouts, msg)
	}
	require.NoError(t, publisher.Publish("orders.timeout", timeouts...))
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	for _, rule := range []schedule.Rule{schedule.Cron("nightly-sales", "0 2 * * *", berlin), schedule.Every("exchange-rates", 15*time.Minute)} {
		msg := message.NewMessage(watermill.NewUUID(), nil)
		schedule.Message(msg, rule)
		require.NoError(t, publisher.Publish("jobs", msg))
	}
	for tenant, n := range map[string]int{"acme": 38, "globex": 12, "initech": 5} {
		events := make([]*message.Message, n)
		for i := range events {
			events[i] = message.NewMessage(watermill.NewUUID(), fmt.Appendf(nil, `{"event":%d}`, i))
			schedule.Message(events[i], schedule.InOrder(tenant))
		}
		require.NoError(t, publisher.Publish("webhooks", events...))
	}
	// A consumer that never answers keeps each tenant's first event out, as a slow handler would.
	_, err = env.Channel().Consume("webhooks", "", false, false, false, false, nil)
	require.NoError(t, err)
	// An answer that follows a batch comes once that batch is on the ladder.
	for range 2 {
		for _, topic := range []string{"jobs", "orders.timeout", "webhooks"} {
			_, err := publisher.Cancel(t.Context(), topic, "none")
			require.NoError(t, err)
		}
	}
}
