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

	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/millpondtest"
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
