package tests

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/observe"
)

func TestWorkThatSucceedsWhileARouterClosesIsNotRunAgain(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		work       time.Duration
		middleware bool
	}{
		"within the grace":                     {work: 500 * ms},
		"within it, with retries":              {work: 500 * ms, middleware: true},
		"past it, with retries to say it goes": {work: 5 * time.Second, middleware: true},
	} {
		t.Run(name, func(t *testing.T) {
			onBackends(t, func(t *testing.T, b backend) {
				var retried atomic.Int32
				router, started := message.NewDefaultRouter(watermill.NopLogger{}), make(chan bool, 8)
				if row.middleware {
					router.AddMiddleware(retries(t, retry.Config{OnRetryHook: func(int, time.Duration) { retried.Add(1) }}))
				}
				router.AddConsumerHandler("worker", b.topic, b.sub("g", 8), func(msg *message.Message) error {
					started <- true
					<-msg.Context().Done()
					time.Sleep(row.work)
					return nil
				})
				run(t, router)
				b.publish(t, many(8, 0)...)
				for range 8 {
					next(t, started)
				}
				require.NoError(t, router.Close())

				b.publish(t, plain("after"))
				assert.Equal(t, "after", acked(t, subscribe(t, b.sub("g", 1), b.topic)).UUID)
				assert.Zero(t, retried.Load())
			})
		})
	}
}

func TestAnOutputIsPublishedThoughAnIdleHandlerHasClosedThePublisher(t *testing.T) {
	w := ladder(t)
	in, out, pub := w.Name("in"), w.Name("out"), w.pub(w.queues())
	outputs := subscribe(t, w.sub(w.queues()), out)
	router, started := message.NewDefaultRouter(watermill.NopLogger{}), make(chan bool, 1)
	router.AddHandler("idle", w.Name("idle"), w.sub(w.queues()), out, pub, message.PassthroughHandler)
	router.AddHandler("busy", in, w.sub(w.queues()), out, pub, func(msg *message.Message) ([]*message.Message, error) {
		started <- true
		<-msg.Context().Done()
		time.Sleep(500 * ms)
		return []*message.Message{plain("output")}, nil
	})
	run(t, router)
	require.NoError(t, pub.Publish(in, plain("input")))
	next(t, started)
	require.NoError(t, router.Close())
	assert.Equal(t, "output", acked(t, outputs).UUID)
	assert.Zero(t, w.Ready(in))
}

func TestCloseIsPromptWithNothingInHandAndBoundedWithSomething(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		idle := b.sub("g", 1)
		subscribe(t, idle, b.topic)
		start := time.Now()
		require.NoError(t, idle.Close())
		assert.Less(t, time.Since(start), 2900*ms, "it sat out the grace")

		stuck := b.sub("g", 1)
		messages := subscribe(t, stuck, b.topic)
		b.publish(t, plain("m"))
		inHand := next(t, messages)
		require.NoError(t, stuck.Close())
		assert.Error(t, inHand.Context().Err())
		assert.Equal(t, "m", acked(t, subscribe(t, b.sub("g", 1), b.topic)).UUID)
	})
}

func TestADrainLetsHandlersFinishAndTakesNoMore(t *testing.T) {
	w := ladder(t)
	queue, sub, finish := w.Name("q"), w.sub(w.queues(), millpond.WithConcurrency(2)), make(chan struct{})
	tries := handle(t, sub, queue, func(this try) error {
		<-finish
		assert.NoError(t, this.Context().Err())
		if this.UUID == "m000000" {
			return retry.Permanent(errBoom)
		}
		return nil
	}, schedule(t, time.Hour))
	require.NoError(t, w.pub(w.queues()).Publish(queue, many(10, 0)...))
	expectTries(t, tries, 1, 1)

	impatient, cancel := context.WithTimeout(t.Context(), 100*ms)
	defer cancel()
	require.ErrorIs(t, sub.Drain(impatient), context.DeadlineExceeded)
	assert.ErrorIs(t, sub.Ready(), millpond.ErrDraining)
	_, err := sub.Subscribe(t.Context(), queue)
	assert.ErrorIs(t, err, millpond.ErrDraining)

	close(finish)
	require.NoError(t, sub.Drain(t.Context()))
	w.AwaitReady(queue, 8)
	assert.Equal(t, "m000000", w.awaitDead(queue, 1)[0].UUID())
	assert.Empty(t, tries)
}

func TestCloseReturnsFromAHookAndBehindABlockedOne(t *testing.T) {
	t.Parallel()
	for name, hooks := range map[string]func(do func()) observe.Hooks{
		"Delivered":    func(do func()) observe.Hooks { return observe.Hooks{Delivered: func(observe.Delivered) { do() }} },
		"Retried":      func(do func()) observe.Hooks { return observe.Hooks{Retried: func(observe.Retried) { do() }} },
		"DeadLettered": func(do func()) observe.Hooks { return observe.Hooks{DeadLettered: func(observe.DeadLettered) { do() }} },
		"Scheduled":    func(do func()) observe.Hooks { return observe.Hooks{Scheduled: func(observe.Scheduled) { do() }} },
		"Connection": func(do func()) observe.Hooks {
			return observe.Hooks{Connection: func(c observe.Connection) {
				if c.State == observe.Closed {
					do()
				}
			}}
		},
	} {
		for _, fromHook := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s, from the hook %t", name, fromHook), func(t *testing.T) {
				w := ladder(t)
				called, closed := make(chan bool, 10), make(chan bool, 10)
				var closeBoth func()
				option := millpond.WithHooks(hooks(func() {
					called <- true
					if fromHook {
						closeBoth()
					} else {
						<-t.Context().Done()
					}
				}))
				queue, pub, sub := w.Name("q"), w.pub(w.queues(), option), w.sub(w.queues(), option)
				closeBoth = func() { closed <- pub.Close() == nil && sub.Close() == nil }
				handle(t, sub, queue, alwaysFail, schedule(t, 10*ms))
				go func() { _ = pub.Publish(queue, delayed("m", 10*ms)) }()
				if name != "Connection" {
					next(t, called)
				}
				if !fromHook || name == "Connection" {
					go closeBoth()
				}
				assert.True(t, next(t, closed))
			})
		}
	}
}

func TestABurstOfAcksJustBeforeACloseIsNotLost(t *testing.T) {
	const n = 200
	w := ladder(t)
	queue := w.backlog(w.queues(), many(n, 0))
	sub := w.sub(w.queues(), millpond.WithConcurrency(n))
	messages := subscribe(t, sub, queue)
	var inHand []*message.Message
	for range n {
		inHand = append(inHand, next(t, messages))
	}
	closed := make(chan error)
	go func() { closed <- sub.Close() }()
	<-inHand[0].Context().Done()
	time.Sleep(quiet) // The consumer is cancelled meanwhile.
	for _, msg := range inHand[1:] {
		msg.Ack()
	}
	time.Sleep(2 * ms) // The oldest is last, so each of the others needs a frame of its own.
	inHand[0].Ack()
	require.NoError(t, next(t, closed))
	none(t, w.raw(queue))
}
