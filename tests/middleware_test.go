package tests

import (
	"errors"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/sony/gobreaker"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/middleware/retry"
)

func TestRetriesWorkOnEitherSideOfStockMiddleware(t *testing.T) {
	t.Parallel()
	for name, stock := range map[string]func() message.HandlerMiddleware{
		"Timeout":       func() message.HandlerMiddleware { return middleware.Timeout(time.Nanosecond) },
		"Recoverer":     func() message.HandlerMiddleware { return middleware.Recoverer },
		"CorrelationID": func() message.HandlerMiddleware { return middleware.CorrelationID },
		"InstantAck":    func() message.HandlerMiddleware { return middleware.InstantAck },
		"Duplicator":    func() message.HandlerMiddleware { return middleware.Duplicator },
		"RandomFail":    func() message.HandlerMiddleware { return middleware.RandomFail(0) },
		"Throttle":      func() message.HandlerMiddleware { return middleware.NewThrottle(100, time.Second).Middleware },
		"Retry":         func() message.HandlerMiddleware { return middleware.Retry{MaxRetries: 1}.Middleware },
		"IgnoreErrors": func() message.HandlerMiddleware {
			return middleware.NewIgnoreErrors([]error{errors.New("another")}).Middleware
		},
		"CircuitBreaker": func() message.HandlerMiddleware { return middleware.NewCircuitBreaker(gobreaker.Settings{}).Middleware },
		"DelayOnError": func() message.HandlerMiddleware {
			return (&middleware.DelayOnError{InitialInterval: time.Hour, MaxInterval: time.Hour, Multiplier: 2}).Middleware
		},
		"Deduplicator": deduplicator,
	} {
		t.Run(name, func(t *testing.T) {
			onBackends(t, func(t *testing.T, b backend) {
				ours := schedule(t, 50*ms, 50*ms)
				handle(t, b.sub("outside", 1), b.topic, alwaysFail, stock(), ours)
				handle(t, b.sub("inside", 1), b.topic, alwaysFail, ours, stock())
				b.publish(t, plain("m"))
				assert.Equal(t, 3, b.dead("outside", 1)[0].Attempts)
				assert.Equal(t, 3, b.dead("inside", 1)[0].Attempts)
			})
		})
	}
}

func deduplicator() message.HandlerMiddleware {
	return (&middleware.Deduplicator{KeyFactory: retry.DeduplicationKey(middleware.NewMessageHasherSHA256(1 << 20))}).Middleware
}

func TestTheDeduplicatorDropsDuplicatesButNoRetryOrRequeue(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		tries := handle(t, b.sub("g", 1), b.topic, alwaysFail, deduplicator(), schedule(t, 50*ms))
		b.publish(t, plain("m"), plain("m"))
		expectTries(t, tries, 1, 2)
		b.dead("g", 1)
		b.requeue("g")
		expectTries(t, tries, 1, 2)
		none(t, tries)
	})
}

func TestBesideThePoisonQueueAFailureEndsInOnePlace(t *testing.T) {
	w := ladder(t)
	pub, poisoned := w.pub(w.queues()), w.Name("poisoned")
	require.NoError(t, w.sub(w.queues()).SubscribeInitialize(poisoned))
	poison, err := middleware.PoisonQueue(pub, poisoned)
	require.NoError(t, err)

	outside, inside := w.Name("outside"), w.Name("inside")
	retried := handle(t, w.sub(w.queues()), outside, alwaysFail, poison, schedule(t, 10*ms))
	notRetried := handle(t, w.sub(w.queues()), inside, alwaysFail, schedule(t, 10*ms), poison)
	require.NoError(t, pub.Publish(outside, plain("a")))
	require.NoError(t, pub.Publish(inside, plain("b")))

	expectTries(t, retried, 1, 2)
	expectTries(t, notRetried, 1)
	none(t, notRetried)
	w.awaitDead(outside, 1)
	w.awaitDead(inside, 0)
	w.AwaitReady(poisoned, 1)
}
