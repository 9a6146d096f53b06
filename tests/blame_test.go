package tests

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
)

// withLimit is a preset with another delivery limit.
func withLimit(n int64) func(string) amqp.Config {
	return func(url string) amqp.Config {
		config := millpond.NewQueueConfig(url)
		config.Queue.Arguments["x-delivery-limit"] = n
		return config
	}
}

// singleActive is the same with a single active consumer.
func singleActive(limit int64) func(string) amqp.Config {
	return func(url string) amqp.Config {
		config := withLimit(limit)(url)
		config.Queue.Arguments["x-single-active-consumer"] = true
		return config
	}
}

// bareQuorum has no dead-letter exchange, and the broker's own delivery limit.
func bareQuorum(url string) amqp.Config {
	config := amqp.NewDurableQueueConfig(url)
	config.Queue.Arguments = amqp091.Table{"x-queue-type": "quorum"}
	config.Consume.Qos.PrefetchCount = 256
	return config
}

// tally counts how often each message was handled.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *tally) add(uuid string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[uuid]++
}

func (c *tally) sizes() (different, total int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.counts {
		total += n
	}
	return len(c.counts), total
}

func (w *world) awaitTally(c *tally, n int) {
	w.t.Helper()
	require.EventuallyWithT(w.t, func(t *assert.CollectT) {
		different, _ := c.sizes()
		assert.Equal(t, n, different)
	}, heldPatience, 20*ms)
}

// backlog makes a queue that holds these messages.
func (w *world) backlog(config amqp.Config, messages []*message.Message) (queue string) {
	queue = w.Name("q")
	require.NoError(w.t, w.sub(config).SubscribeInitialize(queue))
	require.NoError(w.t, w.pub(config).Publish(queue, messages...))
	return queue
}

// live runs a replica until it is given the killer or ctx ends. The broker sees
// a cut connection, as it does of a dead process.
func live(ctx context.Context, w *world, configure func(string) amqp.Config, queue string, concurrency int, handled *tally) {
	proxy := brokertest.NewProxy(w.t, w.URL)
	sub, err := millpond.NewSubscriber(configure(proxy.URL), nil, w.with([]millpond.Option{millpond.WithConcurrency(concurrency)})...)
	if !assert.NoError(w.t, err) {
		return
	}
	defer sub.Close()
	messages, err := sub.Subscribe(ctx, queue)
	if !assert.NoError(w.t, err) {
		return
	}
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for msg := range messages {
		handlers.Go(func() {
			if msg.UUID != "killer" {
				time.Sleep(2 * ms)
				handled.add(msg.UUID)
				msg.Ack()
				return
			}
			time.Sleep(20 * ms)
			proxy.Away()
			<-msg.Context().Done()
			msg.Nack()
			_ = sub.Close()
		})
	}
}

func TestAMessageThatKillsItsProcessIsTheOnlyDeadLetter(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		configure             func(string) amqp.Config
		replicas, concurrency int
	}{
		"a preset":                 {millpond.NewQueueConfig, 2, 1},
		"one replica":              {withLimit(5), 1, 1},
		"a limit of 1":             {withLimit(1), 2, 8},
		"a limit of 3":             {withLimit(3), 4, 32},
		"a limit of 3, in order":   {withLimit(3), 3, 1},
		"a bare quorum queue":      {bareQuorum, 2, 8},
		"a single active consumer": {singleActive(6), 2, 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			messages := many(200, 0)
			messages[5] = plain("killer")
			queue := w.backlog(row.configure(w.URL), messages)
			ctx, stop := context.WithCancel(t.Context())
			var replicas sync.WaitGroup
			defer replicas.Wait()
			defer stop()
			var handled tally
			for range row.replicas {
				replicas.Go(func() {
					for ctx.Err() == nil {
						live(ctx, w, row.configure, queue, row.concurrency, &handled)
					}
				})
			}
			w.awaitTally(&handled, 199)
			require.True(t, brokertest.Within(heldPatience, func() bool { return w.Ready(millpond.DeadLetterQueue(queue)) > 0 }))
			letter := w.awaitDead(queue, 1)[0]
			assert.Equal(t, []string{"killer", "delivery_limit"}, []string{letter.UUID(), letter.Cause})
		})
	}
}

func TestAWindowOfMessagesThatAreMovedAsTheirChannelClosesComesOnce(t *testing.T) {
	w := ladder(t)
	config := singleActive(6)(w.URL)
	queue := w.backlog(config, many(250, 0))
	for range 3 { // They can then afford no more returns.
		ch := w.Channel()
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		require.NoError(t, err)
		for range 250 {
			next(t, deliveries)
		}
		require.NoError(t, ch.Close())
		w.AwaitReady(queue, 250)
	}
	messages := subscribe(t, w.sub(config), queue)
	different := map[string]bool{}
	for range 250 {
		different[acked(t, messages).UUID] = true
	}
	assert.Len(t, different, 250)
	none(t, messages)
}

func TestAShortOutageWithPlainNacksMakesNoDeadLetter(t *testing.T) {
	t.Parallel()
	inPlace := func(url string) amqp.Config {
		config := bareQuorum(url)
		config.Consume.Qos.PrefetchCount = 1
		return config
	}
	for name, configure := range map[string]func(string) amqp.Config{
		"a preset": millpond.NewQueueConfig, "a bare quorum queue": bareQuorum, "a prefetch of 1": inPlace, "a classic queue": amqp.NewDurableQueueConfig,
	} {
		for _, n := range []int{5, 300} {
			t.Run(fmt.Sprintf("%s with %d messages", name, n), func(t *testing.T) {
				w := ladder(t)
				queue := w.backlog(configure(w.URL), many(n, 0))
				var handled tally
				back := sync.OnceValue(func() time.Time { return time.Now().Add(2 * time.Second) })
				tries := handle(t, w.sub(configure(w.URL)), queue, func(this try) error {
					if time.Now().Before(back()) {
						return errBoom
					}
					handled.add(this.UUID)
					return nil
				})
				w.awaitTally(&handled, n)
				assert.LessOrEqual(t, len(tries), 10*n+200)
				assert.LessOrEqual(t, w.Ready(millpond.DeadLetterQueue(queue)), 0)
			})
		}
	}
}

func TestShortLivedWorkersHarmNoMessageAndKeepTheOrder(t *testing.T) {
	t.Parallel()
	for name, row := range map[string]struct {
		configure             func(string) amqp.Config
		messages, lives, each int
	}{
		"one message each, a limit of 3": {withLimit(3), 30, 25, 1},
		"a single active consumer":       {singleActive(100), 30, 8, 2},
		"twenty each":                    {millpond.NewQueueConfig, 400, 12, 20},
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			messages := many(row.messages, 0)
			queue := w.backlog(row.configure(w.URL), messages)
			for range row.lives {
				sub := w.sub(row.configure(w.URL))
				ctx, stop := context.WithCancel(t.Context())
				out, err := sub.Subscribe(ctx, queue)
				require.NoError(t, err)
				for range row.each {
					require.Equal(t, messages[0].UUID, acked(t, out).UUID)
					messages = messages[1:]
				}
				time.Sleep(20 * ms) // The window fills.
				stop()
				require.NoError(t, sub.Close())
				w.AwaitReady(queue, len(messages))
			}
			w.awaitDead(queue, 0)
		})
	}
}

func TestRestartsWithABacklogCostNoConcurrencyAndNoMessage(t *testing.T) {
	t.Parallel()
	const concurrency = 32
	restartOurs := func(w *world, config amqp.Config, queue string) {
		sub := w.sub(config, millpond.WithConcurrency(concurrency))
		messages := subscribe(w.t, sub, queue)
		for range concurrency {
			msg := next(w.t, messages)
			context.AfterFunc(msg.Context(), func() { msg.Nack() })
		}
		require.NoError(w.t, sub.Close())
	}
	restartBare := func(w *world, _ amqp.Config, queue string) {
		ch := w.Channel()
		deliveries, err := ch.Consume(queue, "", false, false, false, false, nil)
		require.NoError(w.t, err)
		for range 100 {
			next(w.t, deliveries)
		}
		require.NoError(w.t, ch.Close())
	}
	for name, row := range map[string]struct {
		configure func(string) amqp.Config
		restart   func(*world, amqp.Config, string)
	}{
		"a preset":           {millpond.NewQueueConfig, restartOurs},
		"a limit of 2":       {withLimit(2), restartOurs},
		"another's restarts": {millpond.NewQueueConfig, restartBare},
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			config := row.configure(w.URL)
			queue := w.backlog(config, many(100, 0))
			for range 8 {
				row.restart(w, config, queue)
				w.AwaitReady(queue, 100)
			}
			messages := subscribe(t, w.sub(config, millpond.WithConcurrency(concurrency)), queue)
			var inHand []*message.Message
			for range concurrency {
				inHand = append(inHand, next(t, messages))
			}
			for _, msg := range inHand {
				msg.Ack()
			}
			ackAll(t, messages, 100-concurrency)
			w.awaitDead(queue, 0)
		})
	}
}

func TestCutConnectionsAreNotHeldAgainstAMessage(t *testing.T) {
	w := ladder(t)
	configure, proxy := withLimit(3), brokertest.NewProxy(t, w.URL)
	queue := w.backlog(configure(w.URL), many(1, 0))
	var runs atomic.Int32
	done := make(chan bool, 1)
	handle(t, w.sub(configure(proxy.URL)), queue, func(this try) error {
		if runs.Add(1) > 8 {
			done <- true
			return nil
		}
		time.Sleep(100 * ms) // The ack of a message that it replaced has left.
		proxy.Cut()
		<-this.Context().Done()
		return context.Cause(this.Context())
	}, schedule(t, time.Hour))
	next(t, done)
	w.awaitDead(queue, 0)
}

func TestASubscriberOfDeadLettersLeavesTheirRecordAlone(t *testing.T) {
	w := ladder(t)
	queue, dead, _ := w.bury(1)
	for range 4 {
		list(t, dead, queue, millpond.DeadLetterFilter{})
	}
	sub := w.sub(w.queues(), millpond.WithConcurrency(2))
	letter := next(t, subscribe(t, sub, millpond.DeadLetterQueue(queue)))
	context.AfterFunc(letter.Context(), func() { letter.Nack() })
	require.NoError(t, sub.Close())
	assert.Equal(t, millpond.CauseFailed, w.awaitDead(queue, 1)[0].Cause)
}
