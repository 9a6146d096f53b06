// Package components_test runs Watermill's own components on top of millpond,
// on a real broker and on each backend.
package components_test

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/observe"
)

const wait = 400 * time.Millisecond

var errNotYet = errors.New("not yet")

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

// app is a Watermill program: a router, and a publisher on a shared connection.
type app struct {
	*brokertest.Env
	t       *testing.T
	options []millpond.Option
	pub     *millpond.Publisher
	router  *message.Router
	// scheduled gets each message that was made to wait. That shows that one
	// was not, where the clock of a loaded machine cannot.
	scheduled chan observe.Scheduled
}

func onEachBackend(t *testing.T, test func(*testing.T, *app)) {
	t.Parallel()
	t.Run("ladder", func(t *testing.T) {
		t.Parallel()
		test(t, newApp(t, brokertest.New(t)))
	})
	t.Run("plugin", func(t *testing.T) {
		t.Parallel()
		test(t, newApp(t, brokertest.Plugin(t), millpond.WithPlugin()))
	})
}

func newApp(t *testing.T, env *brokertest.Env, options ...millpond.Option) *app {
	t.Helper()
	config := millpond.NewPubSubConfig(env.URL, "")
	connection, err := millpond.NewConnection(config.Connection, nil, millpond.WithTimeout(brokertest.Patience))
	require.NoError(t, err)
	t.Cleanup(func() { _ = connection.Close() })

	a := &app{Env: env, t: t, scheduled: make(chan observe.Scheduled, 64)}
	a.options = append([]millpond.Option{
		millpond.WithPrefix(env.Prefix), millpond.WithConnection(connection),
		millpond.WithHooks(observe.Hooks{Scheduled: func(s observe.Scheduled) { a.scheduled <- s }}),
	}, options...)
	a.pub, err = millpond.NewPublisher(config, nil, a.options...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = a.pub.Close() })
	a.router, err = message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	return a
}

// subscriber reads the queue "<topic>_<group>".
func (a *app) subscriber(group string) *millpond.Subscriber {
	a.t.Helper()
	sub, err := millpond.NewSubscriber(millpond.NewPubSubConfig(a.URL, group), nil, a.options...)
	require.NoError(a.t, err)
	a.t.Cleanup(func() { _ = sub.Close() })
	return sub
}

func (a *app) retryAfter(schedule ...time.Duration) {
	a.t.Helper()
	retries, err := retry.New(retry.Config{Schedule: schedule})
	require.NoError(a.t, err)
	a.router.AddMiddleware(retries)
}

// run runs the router until the test ends.
func (a *app) run() {
	a.t.Helper()
	ended := make(chan error, 1)
	go func() { ended <- a.router.Run(a.t.Context()) }()
	select {
	case <-a.router.Running():
		a.t.Cleanup(func() { assert.NoError(a.t, brokertest.Receive(a.t, ended)) })
	case err := <-ended:
		a.t.Fatalf("the router did not start: %v", err)
	}
}

// waited lists the topics of the messages that were made to wait, once there are n.
func (a *app) waited(n int) (topics []string) {
	a.t.Helper()
	for len(topics) < n || len(a.scheduled) > 0 {
		topics = append(topics, brokertest.Receive(a.t, a.scheduled).Topic)
	}
	return topics
}

// call is one run of a handler.
type call[T any] struct {
	value   T
	at      time.Time
	attempt int
}

type calls[T any] chan call[T]

func newCalls[T any]() calls[T] { return make(calls[T], 64) }

// failing returns a handler that records its calls, and fails its first attempts.
func (c calls[T]) failing(attempts int) func(context.Context, T) error {
	return func(ctx context.Context, value T) error {
		attempt := retry.Attempt(ctx)
		c <- call[T]{value: value, at: time.Now(), attempt: attempt}
		if attempt <= attempts {
			return errNotYet
		}
		return nil
	}
}

// collect adds a handler that records a topic's messages.
func (a *app) collect(topic string) calls[*message.Message] {
	c := newCalls[*message.Message]()
	a.router.AddConsumerHandler("collect", topic, a.subscriber("collect"), func(msg *message.Message) error {
		return c.failing(0)(msg.Context(), msg.Copy())
	})
	return c
}

func assertNotEarly(t *testing.T, from, at time.Time, wait time.Duration) {
	t.Helper()
	assert.GreaterOrEqual(t, at.Sub(from), wait, "early")
}
