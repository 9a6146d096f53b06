// Package tests checks millpond through its public API, on a real broker.
package tests

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
)

const (
	ms  = time.Millisecond
	day = 24 * time.Hour
	// quiet is how long a test watches for something that must not happen.
	quiet = 700 * ms
	// heldPatience covers the 180 s after which a stock broker tries held messages again.
	heldPatience = 4 * time.Minute
)

var errBoom = errors.New("boom")

func TestMain(m *testing.M) {
	os.Exit(brokertest.Run(m))
}

// world is a place on a broker, with the options that every client there gets.
type world struct {
	*brokertest.Env
	t       *testing.T
	options []millpond.Option
}

func in(t *testing.T, env *brokertest.Env, options ...millpond.Option) *world {
	return &world{Env: env, t: t, options: append(options, millpond.WithPrefix(env.Prefix))}
}

func ladder(t *testing.T) *world  { t.Parallel(); return in(t, brokertest.New(t)) }
func managed(t *testing.T) *world { t.Parallel(); return in(t, brokertest.Managed(t)) }
func plugin(t *testing.T) *world {
	t.Parallel()
	return in(t, brokertest.Plugin(t), millpond.WithPlugin())
}

// onBrokers runs a test on the ladder and on the plugin.
func onBrokers(t *testing.T, test func(t *testing.T, w *world)) {
	t.Parallel()
	t.Run("ladder", func(t *testing.T) { test(t, ladder(t)) })
	t.Run("plugin", func(t *testing.T) { test(t, plugin(t)) })
}

func (w *world) with(options []millpond.Option) []millpond.Option {
	return slices.Concat(w.options, options)
}

func (w *world) pub(config amqp.Config, options ...millpond.Option) *millpond.Publisher {
	w.t.Helper()
	pub, err := millpond.NewPublisher(config, nil, w.with(options)...)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = pub.Close() })
	return pub
}

func (w *world) sub(config amqp.Config, options ...millpond.Option) *millpond.Subscriber {
	w.t.Helper()
	sub, err := millpond.NewSubscriber(config, nil, w.with(options)...)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = sub.Close() })
	return sub
}

func (w *world) deadLetters() *millpond.DeadLetters {
	w.t.Helper()
	dead, err := millpond.NewDeadLetters(w.queues(), nil, w.options...)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = dead.Close() })
	return dead
}

func (w *world) queues() amqp.Config { return millpond.NewQueueConfig(w.URL) }

func (w *world) rung(label string) string { return w.Prefix + ".v1.rung." + label }

// awaitDead waits until a queue has n dead letters, and lists them.
func (w *world) awaitDead(queue string, n int) []millpond.DeadLetter {
	w.t.Helper()
	w.AwaitReady(millpond.DeadLetterQueue(queue), n)
	return list(w.t, w.deadLetters(), queue, millpond.DeadLetterFilter{})
}

func list(t *testing.T, dead *millpond.DeadLetters, queue string, filter millpond.DeadLetterFilter) (letters []millpond.DeadLetter) {
	t.Helper()
	for letter, err := range dead.List(t.Context(), queue, filter) {
		require.NoError(t, err)
		letters = append(letters, letter)
	}
	return letters
}

// raw consumes a queue with a bare client.
func (w *world) raw(queue string) <-chan amqp091.Delivery {
	w.t.Helper()
	deliveries, err := w.Channel().Consume(queue, "", true, false, false, false, nil)
	require.NoError(w.t, err)
	return deliveries
}

func (w *world) rawPublish(exchange, key string, p amqp091.Publishing) {
	w.t.Helper()
	ch := w.Channel()
	require.NoError(w.t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
	require.NoError(w.t, err)
	require.True(w.t, confirm.Wait())
}

func (w *world) deleteQueue(name string) {
	w.t.Helper()
	_, err := w.Channel().QueueDelete(name, false, false, false)
	require.NoError(w.t, err)
}

func plain(uuid string) *message.Message { return message.NewMessage(uuid, []byte("payload of "+uuid)) }

func delayed(uuid string, wait time.Duration) *message.Message {
	msg := plain(uuid)
	delay.Message(msg, delay.For(wait))
	return msg
}

func many(n int, wait time.Duration) (messages []*message.Message) {
	for i := range n {
		msg := plain(fmt.Sprintf("m%06d", i))
		if wait > 0 {
			msg.Metadata.Set(delay.DelayedForKey, wait.String())
		}
		messages = append(messages, msg)
	}
	return messages
}

func subscribe(t *testing.T, sub message.Subscriber, topic string) <-chan *message.Message {
	t.Helper()
	messages, err := sub.Subscribe(context.Background(), topic)
	require.NoError(t, err)
	return messages
}

func within[T any](t *testing.T, patience time.Duration, c <-chan T) T {
	t.Helper()
	select {
	case value, open := <-c:
		require.True(t, open, "the channel was closed")
		return value
	case <-time.After(patience):
		require.FailNow(t, "nothing arrived")
		panic("unreachable")
	}
}

func next[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	return within(t, brokertest.Patience, c)
}

func none[T any](t *testing.T, c <-chan T) {
	t.Helper()
	select {
	case value := <-c:
		require.Failf(t, "something arrived", "%+v", value)
	case <-time.After(quiet):
	}
}

func acked(t *testing.T, messages <-chan *message.Message) *message.Message {
	t.Helper()
	msg := next(t, messages)
	msg.Ack()
	return msg
}

// ackAll acks messages until n different ones have come.
func ackAll(t *testing.T, messages <-chan *message.Message, n int) {
	t.Helper()
	for seen := map[string]bool{}; len(seen) < n; {
		msg := within(t, heldPatience, messages)
		seen[msg.UUID] = msg.Ack()
	}
}

// onTime is strict about earliness. The benchmark measures lateness; here it
// only has to be far below what a wrong route would give.
func onTime(t *testing.T, start time.Time, wait time.Duration) {
	t.Helper()
	elapsed := time.Since(start)
	require.GreaterOrEqual(t, elapsed, wait, "early")
	require.Less(t, elapsed, wait+15*time.Second, "late")
}

// try is one call of a handler.
type try struct {
	*message.Message
	attempt int
	at      time.Time
}

func retries(t *testing.T, config retry.Config) message.HandlerMiddleware {
	t.Helper()
	middleware, err := retry.New(config)
	require.NoError(t, err)
	return middleware
}

func schedule(t *testing.T, waits ...time.Duration) message.HandlerMiddleware {
	return retries(t, retry.Config{Schedule: waits})
}

func run(t *testing.T, router *message.Router) {
	t.Helper()
	stopped := make(chan error, 1)
	go func() { stopped <- router.Run(context.Background()) }()
	select {
	case <-router.Running():
	case err := <-stopped:
		require.NoError(t, err)
	}
	t.Cleanup(func() { _ = router.Close() })
}

// handle runs a handler behind middleware, outermost first, and reports each try.
func handle(t *testing.T, sub message.Subscriber, topic string, handler func(try) error, middleware ...message.HandlerMiddleware) <-chan try {
	t.Helper()
	tries := make(chan try, 10_000)
	router := message.NewDefaultRouter(watermill.NopLogger{})
	router.AddMiddleware(middleware...)
	router.AddConsumerHandler("worker", topic, sub, func(msg *message.Message) error {
		this := try{Message: msg.Copy(), attempt: retry.Attempt(msg.Context()), at: time.Now()}
		tries <- this
		this.Message = msg
		return handler(this)
	})
	run(t, router)
	return tries
}

func alwaysFail(try) error { return errBoom }

func failFirst(n int) func(try) error {
	return func(this try) error {
		if this.attempt <= n {
			return errBoom
		}
		return nil
	}
}

// expectTries checks the attempt numbers of the next tries, and returns them.
func expectTries(t *testing.T, tries <-chan try, attempts ...int) (seen []try) {
	t.Helper()
	for _, attempt := range attempts {
		seen = append(seen, next(t, tries))
		require.Equal(t, attempt, seen[len(seen)-1].attempt)
	}
	return seen
}
