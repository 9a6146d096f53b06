package tests

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/middleware/retry"
)

func TestEveryWaitIsServedAndThenTheMessageIsADeadLetter(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		waits := []time.Duration{200 * ms, 400 * ms, 800 * ms}
		tries := handle(t, b.sub("g", 1), b.topic, func(this try) error {
			this.Payload[0], this.Metadata["colour"] = 'X', "changed by the handler"
			return errors.New(strings.Repeat("é", 5000))
		}, schedule(t, waits...))
		bystander := handle(t, b.sub("other", 1), b.topic, failFirst(0))
		msg, start := plain("m"), time.Now()
		msg.Metadata["colour"] = "green"
		b.publish(t, msg)

		seen := expectTries(t, tries, 1, 2, 3, 4)
		for i, wait := range waits {
			assert.GreaterOrEqual(t, seen[i+1].at.Sub(seen[i].at), wait)
			assert.Equal(t, msg.Metadata, seen[i+1].Metadata)
		}
		letter := b.dead("g", 1)[0]
		assert.True(t, msg.Equals(letter.Message), "%+v", letter.Message)
		assert.Equal(t, []string{"failed", "worker", b.topic}, []string{letter.Cause, letter.Handler, letter.Topic})
		assert.Equal(t, 4, letter.Attempts)
		assert.Equal(t, strings.Repeat("é", 1022)+"...", letter.Reason)
		assert.WithinRange(t, letter.At, start, time.Now())

		require.Equal(t, 1, b.requeue("g"))
		assert.Equal(t, msg.Metadata, expectTries(t, tries, 1, 2, 3, 4)[0].Metadata)
		expectTries(t, bystander, 1)
		none(t, bystander)
	})
}

func TestAHandlerSteersItsOwnRetry(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		script, calls := []func() error{
			func() error { return retry.Snooze(300 * ms) },
			func() error { return fmt.Errorf("wrapped: %w", retry.After(700*ms, errBoom)) },
			func() error { panic("oh no") },
			func() error { return retry.Permanent(errors.New("hopeless")) },
		}, atomic.Int32{}
		tries := handle(t, b.sub("g", 1), b.topic, func(try) error { return script[calls.Add(1)-1]() },
			schedule(t, time.Hour, 10*ms, time.Hour, time.Hour))
		b.publish(t, plain("m"))

		seen := expectTries(t, tries, 1, 1, 2, 3)
		assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), 300*ms)
		assert.GreaterOrEqual(t, seen[2].at.Sub(seen[1].at), 700*ms)
		assert.Equal(t, "hopeless", b.dead("g", 1)[0].Reason)
	})
}

func TestAWaitBeyondTheBackendsLimitMakesADeadLetter(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		handle(t, b.sub("g", 1), b.topic, func(try) error { return retry.After(4000*day, errBoom) }, schedule(t, ms))
		b.publish(t, plain("m"))
		assert.Contains(t, b.dead("g", 1)[0].Reason, "above the limit")
	})
}

func TestFiftyEqualWaitsAllArrive(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		tries := handle(t, b.sub("g", 1), b.topic, failFirst(50),
			retries(t, retry.Config{MaxRetries: 50, InitialInterval: 20 * ms, Multiplier: 1, RandomizationFactor: -1}))
		b.publish(t, delayed("m", 20*ms))
		for attempt := 1; attempt <= 51; attempt++ {
			expectTries(t, tries, attempt)
		}
	})
}

func TestAWaitingRetryBlocksNothing(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		tries := handle(t, b.sub("g", 1), b.topic, alwaysFail, schedule(t, time.Hour))
		b.publish(t, many(300, 0)...)
		for range 300 {
			expectTries(t, tries, 1)
		}
		none(t, tries)
	})
}

func TestRetriesWorkWithConcurrency(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		tries := handle(t, b.sub("g", 16), b.topic, failFirst(2), schedule(t, 50*ms, 50*ms))
		b.publish(t, many(200, 0)...)
		last := map[string]int{}
		for range 600 {
			this := next(t, tries)
			require.Equal(t, last[this.UUID]+1, this.attempt)
			last[this.UUID] = this.attempt
		}
		none(t, tries)
	})
}

func TestAnOutputThatCannotBePublishedBacksOff(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		router, times := message.NewDefaultRouter(watermill.NopLogger{}), make(chan time.Time, 100)
		router.AddMiddleware(schedule(t, 400*ms))
		router.AddHandler("worker", b.topic, b.sub("g", 1), b.topic, b.pub, func(*message.Message) ([]*message.Message, error) {
			times <- time.Now()
			return []*message.Message{delayed("unpublishable", 4000*day)}, nil
		})
		run(t, router)
		b.publish(t, plain("m"))
		first := next(t, times)
		assert.GreaterOrEqual(t, next(t, times).Sub(first), 400*ms)
		assert.Contains(t, b.dead("g", 1)[0].Reason, "output could not be published")
	})
}

func TestShutdownCostsNoAttempt(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		poison, err := middleware.PoisonQueue(b.pub, b.topic)
		require.NoError(t, err)
		router, onLast := message.NewDefaultRouter(watermill.NopLogger{}), make(chan bool, 1)
		router.AddMiddleware(poison, schedule(t, 10*ms))
		router.AddConsumerHandler("worker", b.topic, b.sub("g", 1), func(msg *message.Message) error {
			if retry.Attempt(msg.Context()) == 1 {
				return errBoom
			}
			onLast <- true
			<-msg.Context().Done()
			return msg.Context().Err()
		})
		run(t, router)
		b.publish(t, plain("m"))
		next(t, onLast)
		require.NoError(t, router.Close())

		tries := handle(t, b.sub("g", 1), b.topic, failFirst(0), schedule(t, 10*ms))
		expectTries(t, tries, 2)
		none(t, tries)
		b.dead("g", 0)
	})
}

func TestAnOutputDuringShutdownIsConfirmedOrItsInputComesAgain(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		router, started := message.NewDefaultRouter(watermill.NopLogger{}), make(chan bool, 2)
		router.AddMiddleware(retries(t, retry.Config{MaxRetries: -1}))
		router.AddHandler("worker", b.topic, b.sub("g", 1), b.topic, b.pub, func(*message.Message) ([]*message.Message, error) {
			started <- true
			time.Sleep(500 * ms)
			return []*message.Message{plain("output")}, nil
		})
		run(t, router)
		b.publish(t, plain("input"))
		next(t, started)
		require.NoError(t, router.Close())

		// The output goes to the same queue, so either outcome shows there.
		expectTries(t, handle(t, b.sub("g", 1), b.topic, failFirst(0)), 1)
		b.dead("g", 0)
	})
}

func TestAHandlerThatNacksStillSteers(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		handle(t, b.sub("g", 1), b.topic, func(this try) error {
			this.Nack()
			time.Sleep(50 * ms)
			return retry.Permanent(errBoom)
		}, schedule(t, time.Hour))
		b.publish(t, plain("m"))
		assert.Equal(t, "boom", b.dead("g", 1)[0].Reason)
	})
}

func TestAPanicInThePolicyMakesADeadLetter(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		handle(t, b.sub("g", 1), b.topic, alwaysFail, retries(t, retry.Config{ShouldRetry: func(middleware.RetryParams) bool { panic("oh no") }}))
		b.publish(t, plain("m"))
		assert.Equal(t, `the retry policy panicked with "oh no" on: boom`, b.dead("g", 1)[0].Reason)
	})
}

func TestTheInnerOfTwoPoliciesDecides(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		tries := handle(t, b.sub("g", 1), b.topic, alwaysFail, schedule(t, time.Hour), schedule(t, 10*ms, 10*ms))
		b.publish(t, plain("m"))
		expectTries(t, tries, 1, 2, 3)
		b.dead("g", 1)
	})
}
