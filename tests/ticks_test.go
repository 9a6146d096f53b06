package tests

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/millpondtest"
	sched "github.com/millpond-go/millpond/schedule"
)

func TestACronLineRunsAsMeantOrIsRefused(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		b.sub("g", 1)
		for _, pub := range []message.Publisher{b.pub, sched.NewPublisher(acceptAll{})} {
			for _, line := range []string{"0 12 * * ? *", "0 9 * * 1, 3", "0 9 */2 * MON"} {
				assert.ErrorIs(t, pub.Publish(b.topic, ruled("m", 0, sched.Cron("k", line, nil))), sched.ErrInvalidRule, line)
			}
		}
		b.publish(t, ruled("m", time.Hour, sched.Cron("k", "*/60 * * * *", nil)))
		entry := lookUp(t, b.pub, b.topic, "k")
		assert.Equal(t, "cron UTC 0 * * * *", entry.Repeats)
		assert.WithinDuration(t, entry.Due.Truncate(time.Hour).Add(time.Hour), entry.Ticks(2)[1], 0)
	})
}

// acceptAll stands for an outbox, which stores whatever it is given.
type acceptAll struct{ message.Publisher }

func (acceptAll) Publish(string, ...*message.Message) error { return nil }

func TestACancellationWithADelayIsRefusedAndCancelsNothing(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		b.sub("g", 1)
		b.publish(t, ruled("m", 0, sched.Every("k", day)))
		for name, postpone := range map[string]func(*message.Message){
			"for":     func(msg *message.Message) { delay.Message(msg, delay.For(30*day)) },
			"until":   func(msg *message.Message) { delay.Message(msg, delay.Until(time.Now().Add(day))) },
			"context": func(msg *message.Message) { msg.SetContext(delay.WithContext(t.Context(), delay.For(day))) },
			"x-delay": func(msg *message.Message) { msg.Metadata.Set("x-delay", "60000") },
		} {
			msg := sched.Cancellation("k")
			postpone(msg)
			assert.ErrorIs(t, b.pub.Publish(b.topic, msg), sched.ErrInvalidRule, name)
		}
		msg := sched.Cancellation("k")
		delay.Message(msg, delay.For(day))
		assert.ErrorIs(t, sched.NewPublisher(acceptAll{}).Publish(b.topic, msg), sched.ErrInvalidRule)
		assert.Equal(t, []string{"k"}, pendingKeys(t, b.pub, b.topic, ""))

		delay.Message(msg, delay.For(0))
		b.publish(t, msg)
		assert.Empty(t, pendingKeys(t, b.pub, b.topic, ""))
	})
}

func TestTheDeduplicatorPassesEveryTickAndItsRetryOnce(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		// The two schedules have one payload, and tick at the same instants.
		tries := handle(t, b.sub("g", 1), b.topic, failFirst(1), middleware.Duplicator, deduplicator(), schedule(t, 10*ms))
		b.publish(t, ruled("m", 0, sched.Cron("a", "* * * * * *", nil)), ruled("m", 0, sched.Cron("b", "* * * * * *", nil)))
		attempts := map[string][]int{}
		awaited := []string{lookUp(t, b.pub, b.topic, "a").UUID, lookUp(t, b.pub, b.topic, "b").UUID}
		for len(attempts) < 4 || len(attempts[awaited[0]]) < 2 || len(attempts[awaited[1]]) < 2 {
			this := next(t, tries)
			attempts[this.UUID] = append(attempts[this.UUID], this.attempt)
			require.Equal(t, len(attempts[this.UUID]), this.attempt)
		}
	})
}

func TestAWaitOfZeroIsAShortPause(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		var calls atomic.Int32
		answers := []error{retry.Snooze(0), retry.Snooze(-time.Hour), retry.Snooze(1), retry.After(0, errBoom), nil}
		tries := handle(t, b.sub("g", 1), b.topic, func(try) error { return answers[calls.Add(1)-1] }, schedule(t, time.Hour))
		b.publish(t, plain("m"))
		seen := expectTries(t, tries, 1, 1, 1, 1, 2)
		for i := range 4 {
			assert.GreaterOrEqual(t, seen[i+1].at.Sub(seen[i].at), 100*ms)
		}
	})
}

func TestASnoozeSpendsNoneOfTheTimeForRetries(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		// After the snooze, the hour-long retry fits only if under 3 s count as spent.
		var calls atomic.Int32
		answers := []error{errBoom, retry.Snooze(3 * time.Second), retry.After(time.Hour, errBoom)}
		outcomes := make(chan string, 2)
		handle(t, b.sub("g", 1), b.topic, func(try) error { return answers[calls.Add(1)-1] }, retries(t, retry.Config{
			InitialInterval: 10 * ms, MaxElapsedTime: time.Hour + 3*time.Second,
			OnRetryHook:        func(int, time.Duration) { outcomes <- "retried" },
			OnRetriesExhausted: func(middleware.RetriesExhaustedParams) { outcomes <- "exhausted" },
		}))
		b.publish(t, plain("m"))
		assert.Equal(t, []string{"retried", "retried"}, []string{next(t, outcomes), next(t, outcomes)})
	})
}

func TestAWorkQueueKeepsWhatCameBeforeItsSubscriberOnABrokerAndInMemory(t *testing.T) {
	w := ladder(t)
	kit, topic := millpondtest.NewBroker(t), w.Name("jobs")
	for pub, sub := range map[message.Publisher]message.Subscriber{
		w.pub(w.queues()): w.sub(w.queues()), kit.Publisher(): kit.Subscriber(millpondtest.SubscriberConfig{}),
	} {
		require.NoError(t, pub.Publish(topic, plain("a"), plain("b")))
		messages := subscribe(t, sub, topic)
		assert.Equal(t, []string{"a", "b"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
	}
}

func TestALateGroupGetsWhatWasDelayedAndNothingElse(t *testing.T) {
	w := ladder(t)
	for _, b := range []backend{w.backend(day), memory(t)} {
		overdue := plain("overdue")
		delay.Message(overdue, delay.Until(time.Now().Add(-time.Hour)))
		b.publish(t, plain("dropped"), overdue)
		messages := subscribe(t, b.sub("g", 1), b.topic)
		assert.Equal(t, "overdue", within(t, heldPatience, messages).UUID)
	}
}
