package millpondtest_test

import (
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/millpondtest"
	"github.com/millpond-go/millpond/schedule"
)

func TestHoursOfDelaysAndRetriesPassInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, start := millpondtest.NewBroker(t), time.Now()
		retries, err := retry.New(retry.Config{Schedule: []time.Duration{time.Hour}})
		require.NoError(t, err)
		var calls []time.Duration
		router := message.NewDefaultRouter(nil)
		router.AddMiddleware(retries)
		router.AddConsumerHandler("cancel", "timeouts", broker.Subscriber(millpondtest.SubscriberConfig{}), func(*message.Message) error {
			calls = append(calls, time.Since(start))
			return errors.New("boom")
		})
		go func() { assert.NoError(t, router.Run(t.Context())) }()
		defer router.Close()

		msg := message.NewMessage("order-1", nil)
		delay.Message(msg, delay.For(30*time.Minute))
		require.NoError(t, broker.Publisher().Publish("timeouts", msg))
		assert.Equal(t, "order-1", broker.RequireScheduled("timeouts", start.Add(30*time.Minute)).UUID)

		time.Sleep(time.Hour)
		waiting := broker.Scheduled("timeouts")
		require.Len(t, waiting, 1)
		assert.Equal(t, 2, waiting[0].Attempt)

		time.Sleep(time.Hour)
		assert.Len(t, broker.DeadLetters("timeouts"), 1)
		assert.Equal(t, []time.Duration{30 * time.Minute, 90 * time.Minute}, calls)
	})
}

type fatalRecorder struct {
	testing.TB
	said string
}

func (r *fatalRecorder) Fatalf(format string, args ...any) { r.said = fmt.Sprintf(format, args...) }

func TestRequireScheduledFailsForAnotherTime(t *testing.T) {
	recorder := &fatalRecorder{TB: t}
	broker, msg := millpondtest.NewBroker(recorder), message.NewMessage("m", nil)
	delay.Message(msg, delay.For(time.Hour))
	require.NoError(t, broker.Publisher().Publish("timeouts", msg))
	broker.RequireScheduled("timeouts", time.Now().Add(time.Minute))
	assert.Contains(t, recorder.said, `no message of topic "timeouts" is due`)
}

func TestAMistypedQueueEndsTheTest(t *testing.T) {
	recorder := &fatalRecorder{TB: t}
	broker := millpondtest.NewBroker(recorder)
	require.NoError(t, broker.Subscriber(millpondtest.SubscriberConfig{Group: "billing"}).SubscribeInitialize("orders"))
	assert.Empty(t, broker.DeadLetters("orders_billing"))
	require.Empty(t, recorder.said)
	broker.DeadLetters("orders")
	assert.Regexp(t, `queue "orders" is missing.*"orders_billing"`, recorder.said)
}

func TestNacksEndInTheDeadLettersAsOnAPreset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, start := millpondtest.NewBroker(t), time.Now()
		messages, err := broker.Subscriber(millpondtest.SubscriberConfig{}).Subscribe(t.Context(), "orders")
		require.NoError(t, err)
		require.NoError(t, broker.Publisher().Publish("orders", message.NewMessage("m", nil)))
		for range 101 {
			(<-messages).Nack()
		}
		synctest.Wait()
		assert.InDelta(t, 5, time.Since(start).Minutes(), 1)
		assert.Equal(t, millpond.CauseDeliveryLimit, broker.DeadLetters("orders")[0].Cause)
	})
}

func TestAnyNumberOfTopicsCanWait(t *testing.T) {
	broker := millpondtest.NewBroker(t)
	for i := range 2000 {
		msg := message.NewMessage("m", nil)
		delay.Message(msg, delay.For(time.Hour))
		require.NoError(t, broker.Publisher().Publish(fmt.Sprint("tenant.", i), msg))
	}
	assert.Len(t, broker.Scheduled("tenant.1999"), 1)
}

func TestAYearOfKeysAndTicksPassesInABubble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		broker, start := millpondtest.NewBroker(t), time.Now()
		pub := broker.Publisher()
		messages, err := broker.Subscriber(millpondtest.SubscriberConfig{}).Subscribe(t.Context(), "jobs")
		require.NoError(t, err)
		publish := func(uuid string, wait time.Duration, rule schedule.Rule) {
			msg := message.NewMessage(uuid, []byte(uuid))
			delay.Message(msg, delay.For(wait))
			schedule.Message(msg, rule)
			require.NoError(t, pub.Publish("jobs", msg))
		}
		publish("paid", time.Minute, schedule.Latest("a"))
		publish("old", time.Minute, schedule.Latest("b"))
		publish("moved", time.Hour, schedule.Latest("b"))
		publish("nightly", 0, schedule.Cron("c", "0 2 * * *", time.UTC))
		cancelled, err := pub.Cancel(t.Context(), "jobs", "a")
		require.NoError(t, err)
		require.True(t, cancelled)

		waiting := broker.Scheduled("jobs")
		require.Len(t, waiting, 2)
		assert.Equal(t, []string{"moved", "b", "c"}, []string{waiting[0].Message.UUID, waiting[0].Key, waiting[1].Key})
		assert.Equal(t, "moved", broker.RequireScheduled("jobs", start.Add(time.Hour)).UUID)

		msg := <-messages
		assert.Equal(t, "moved", msg.UUID)
		msg.Ack()
		for day := range 365 {
			msg := <-messages
			due := start.Add(time.Duration(24*day+2) * time.Hour)
			require.WithinRange(t, time.Now(), due, due.Add(time.Second))
			msg.Ack()
		}
	})
}
