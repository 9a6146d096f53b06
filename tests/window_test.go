package tests

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/transport"
	"github.com/millpond-go/millpond/middleware/retry"
)

func classicWithPrefetch(url string) amqp.Config {
	config := amqp.NewDurableQueueConfig(url)
	config.Consume.Qos.PrefetchCount = 256
	return config
}

// onQueueTypes runs a test on a quorum queue and on a classic one, both with a prefetch of 256.
func onQueueTypes(t *testing.T, test func(t *testing.T, w *world, config amqp.Config)) {
	t.Parallel()
	for name, configure := range map[string]func(string) amqp.Config{"quorum": millpond.NewQueueConfig, "classic": classicWithPrefetch} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			test(t, w, configure(w.URL))
		})
	}
}

func TestReplicasShareABacklogOfSlowWork(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		queue := w.backlog(config, many(200, 0))
		var replicas []<-chan try
		for range 4 {
			replicas = append(replicas, handle(t, w.sub(config), queue, func(try) error { time.Sleep(600 * ms); return nil }))
		}
		for _, tries := range replicas {
			expectTries(t, tries, 1, 1, 1, 1, 1, 1)
		}
		started := 4 * 6
		ready := w.Ready(queue)
		for _, tries := range replicas {
			started += len(tries)
		}
		assert.LessOrEqual(t, 200-ready-started, 4, "messages wait in a replica")
	})
}

func TestNothingWaitsBehindALongJobWhileAnotherReplicaIsIdle(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		messages := many(600, 0)
		messages[300] = plain("long")
		queue, started := w.backlog(config, messages), make(chan bool, 1)
		var handled tally
		handler := func(this try) error {
			if this.UUID == "long" {
				started <- true
				<-this.Context().Done()
			}
			handled.add(this.UUID)
			return nil
		}
		handle(t, w.sub(config), queue, handler)
		next(t, started)
		handle(t, w.sub(config), queue, handler)
		w.awaitTally(&handled, 599)
		_, total := handled.sizes()
		assert.Equal(t, 599, total)
	})
}

func TestLongJobsAmongQuickOnesKeepTheOrder(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		messages := many(600, 0)
		out := subscribe(t, w.sub(config), w.backlog(config, messages))
		for i, want := range messages {
			msg := next(t, out)
			require.Equal(t, want.UUID, msg.UUID)
			if i == 260 || i == 400 {
				time.Sleep(2 * time.Second)
			}
			msg.Ack()
		}
	})
}

func TestAnExclusiveConsumerKeepsItsQueueThroughALongJob(t *testing.T) {
	w := ladder(t)
	config := classicWithPrefetch(w.URL)
	config.Consume.Exclusive = true
	queue := w.backlog(config, many(10, 0))
	out := subscribe(t, w.sub(config), queue)
	long := next(t, out)
	time.Sleep(2 * time.Second) // Any other consumer would now give back what waits.
	long.Ack()
	acked(t, out)
	assert.Zero(t, w.Ready(queue), "the consumer was replaced, so another could have come in between")
	_, err := w.sub(config).Subscribe(t.Context(), queue)
	assert.ErrorContains(t, err, "exclusive")
}

func TestTheWindowGrowsToThePrefetchAndNoFurther(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		config.Consume.Qos.PrefetchCount = 24
		queue := w.backlog(config, many(2000, 0))
		messages := subscribe(t, w.sub(config, millpond.WithConcurrency(4)), queue)
		most := 0
		for handled := 0; handled < 1900; handled += 100 {
			for range 100 {
				acked(t, messages)
			}
			most = max(most, 2000-handled-100-w.Ready(queue))
		}
		assert.Greater(t, most, 8)
		assert.LessOrEqual(t, most, 24)
	})
}

func TestLargePayloadsAreHeldWithinABoundInBytes(t *testing.T) {
	w := ladder(t)
	messages := many(380, 0)
	for _, msg := range messages[300:] {
		msg.Payload = make([]byte, 1<<20)
	}
	config := classicWithPrefetch(w.URL)
	queue := w.backlog(config, messages[:300])
	out := subscribe(t, w.sub(config), queue)
	ackAll(t, out, 300) // The window has grown on small ones.
	require.NoError(t, w.pub(config).Publish(queue, messages[300:]...))
	for i, want := range messages[300:] {
		msg := next(t, out)
		require.Equal(t, want.UUID, msg.UUID)
		require.Len(t, msg.Payload, 1<<20)
		if i%20 == 0 && i < 40 {
			w.Eventually("a bounded window", func() bool { return 80-i-w.Ready(queue) <= 33 })
		}
		msg.Ack()
	}
}

// impatient is a quorum queue whose consumers time out after 3 s.
func (w *world) impatient(configure func(string) amqp.Config) amqp.Config {
	if !w.AtLeast(3, 12) {
		w.t.Skip("a queue's own consumer timeout needs RabbitMQ 3.12")
	}
	config := configure(w.URL)
	config.Queue.Arguments["x-consumer-timeout"] = int64(3000)
	return config
}

func TestSlowHandlersNeverMeetTheConsumerTimeout(t *testing.T) {
	w := ladder(t)
	config := w.impatient(bareQuorum)
	queue := w.backlog(config, many(150, 0))
	var handled tally
	handle(t, w.sub(config, millpond.WithConcurrency(4)), queue, func(this try) error {
		if this.UUID >= "m000070" { // By now the window is wide open.
			time.Sleep(300 * ms)
		}
		handled.add(this.UUID)
		return nil
	})
	w.awaitTally(&handled, 150)
	_, total := handled.sizes()
	assert.Equal(t, 150, total)
	assert.LessOrEqual(t, w.Ready(millpond.DeadLetterQueue(queue)), 0)
}

func TestAnExclusiveConsumerHoldsLessAfterAConsumerTimeout(t *testing.T) {
	w := ladder(t)
	if w.AtLeast(4, 3) {
		t.Skip("from RabbitMQ 4.3 a classic queue has no consumer timeout")
	}
	config := w.impatient(func(url string) amqp.Config {
		config := classicWithPrefetch(url)
		config.Queue.Arguments = map[string]any{}
		config.Consume.Exclusive = true
		return config
	})
	queue := w.backlog(config, many(200, 0))
	handle(t, w.sub(config), queue, func(try) error { time.Sleep(300 * ms); return nil })
	w.AwaitReady(queue, 0)
	ch := w.Channel()
	w.Eventually("a consumer with a small window", func() bool {
		state, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
		return err == nil && state.Consumers == 1 && state.Messages > 100
	})
}

// trickle publishes a message every half second until the test ends.
func (w *world) trickle(config amqp.Config, queue string) {
	pub := w.pub(config)
	var running sync.WaitGroup
	w.t.Cleanup(running.Wait)
	running.Go(func() {
		for transport.Sleep(w.t.Context(), 500*ms) {
			assert.NoError(w.t, pub.Publish(queue, plain("trickle")))
		}
	})
}

func TestOutlastingTheConsumerTimeoutIsAFailedAttempt(t *testing.T) {
	t.Parallel()
	for attempts, middleware := range map[int][]message.HandlerMiddleware{2: {schedule(t, 10*ms)}, 3: nil} {
		t.Run(fmt.Sprintf("%d middleware", len(middleware)), func(t *testing.T) {
			w := ladder(t)
			config := w.impatient(millpond.NewQueueConfig)
			messages := many(100, 0)
			messages[50] = plain("endless")
			queue := w.backlog(config, messages)
			if w.AtLeast(4, 3) {
				w.trickle(config, queue) // RabbitMQ 4.3.5 can miss a timeout for as long as a queue is quiet.
			}
			var handled, told tally
			handle(t, w.sub(config), queue, func(this try) error {
				switch this.UUID {
				case "endless":
					<-this.Context().Done()
					told.add(strconv.Itoa(this.attempt))
				case "trickle":
				default:
					handled.add(this.UUID)
				}
				return nil
			}, middleware...)
			w.awaitTally(&handled, 99)
			w.awaitTally(&told, attempts)
			letter := w.awaitDead(queue, 1)[0]
			assert.Equal(t, []string{"endless", "failed"}, []string{letter.UUID(), letter.Cause})
			assert.Contains(t, letter.Reason, retry.ErrConsumerTimeout.Error())
			assert.Equal(t, attempts, letter.Attempts)
			_, total := handled.sizes()
			assert.Equal(t, 99, total)
		})
	}
}

func TestWorkStopsOnMessagesOfAQueueThatWasDeleted(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		queue := w.backlog(config, many(100, 0))
		messages := subscribe(t, w.sub(config), queue)
		ackAll(t, messages, 50)
		inHand := next(t, messages)
		w.deleteQueue(queue)
		require.Eventually(t, func() bool { return inHand.Context().Err() != nil }, heldPatience, 10*ms)
		assert.NotErrorIs(t, context.Cause(inHand.Context()), context.Canceled, "it should say why")
		inHand.Ack()

		w.AwaitReady(queue, 0)
		require.NoError(t, w.pub(config).Publish(queue, plain("new")))
		assert.Equal(t, "new", acked(t, messages).UUID)
	})
}

// A classic queue has no consumer during a long job, so the broker says nothing.
func TestALongJobStopsWhenItsQueueIsDeleted(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		queue := w.backlog(config, many(60, 0))
		messages := subscribe(t, w.sub(config), queue)
		ackAll(t, messages, 20)
		long := next(t, messages)
		w.AwaitReady(queue, 39) // The rest were given back.
		w.deleteQueue(queue)
		w.Eventually("the job is told to stop", func() bool { return long.Context().Err() != nil })
		assert.NotErrorIs(t, context.Cause(long.Context()), context.Canceled, "it should say why")
		long.Ack()

		w.AwaitReady(queue, 0)
		require.NoError(t, w.pub(config).Publish(queue, plain("new")))
		assert.Equal(t, "new", acked(t, messages).UUID)
	})
}

// RabbitMQ 3 keeps a consumer that gets nothing, if its queue comes back too soon.
func TestASubscriptionGoesOnIfItsQueueIsDeclaredJustAfterItsDeletion(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		queue, sub, pub, ch := w.Name("q"), w.sub(config), w.pub(config), w.Channel()
		messages := subscribe(t, sub, queue)
		for range 3 {
			_, err := ch.QueueDelete(queue, false, false, false)
			require.NoError(t, err)
			require.NoError(t, sub.SubscribeInitialize(queue))
			require.NoError(t, pub.Publish(queue, plain("new")))
			assert.Equal(t, "new", acked(t, messages).UUID)
		}
	})
}

func TestAMessageThatIsNotDueYetHoldsNoOtherUp(t *testing.T) {
	t.Parallel()
	autoDelete := func(url string) amqp.Config {
		config := amqp.NewDurableQueueConfig(url)
		config.Queue.AutoDelete = true
		return config
	}
	for name, configure := range map[string]func(string) amqp.Config{
		"a preset": millpond.NewQueueConfig, "a prefetch of 1": amqp.NewDurableQueueConfig, "auto-delete": autoDelete,
	} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			queue, config, ch := w.Name("q"), configure(w.URL), w.Channel()
			messages := subscribe(t, w.sub(config), queue)
			var order []string
			// The second round has nothing to declare, and so is not at the mercy of a busy machine.
			for range 2 {
				// It is what a subscriber sees whose clock is behind.
				due := time.UnixMilli(time.Now().Add(990 * ms).UnixMilli())
				require.NoError(t, ch.Publish("", queue, false, false, amqp091.Publishing{
					Body: []byte("delayed"), Headers: amqp091.Table{"x-millpond-due": due.UnixMilli()},
				}))
				require.NoError(t, ch.Publish("", queue, false, false, amqp091.Publishing{Body: []byte("plain")}))
				order = nil
				for range 2 {
					msg := acked(t, messages)
					order = append(order, string(msg.Payload))
					require.True(t, string(msg.Payload) == "plain" || !time.Now().Before(due), "early")
				}
			}
			assert.Equal(t, []string{"plain", "delayed"}, order)
		})
	}
}

func TestASingleActiveConsumerKeepsItsPlaceWhileItIsQuick(t *testing.T) {
	w := ladder(t)
	queue, config := w.Name("q"), w.queues()
	config.Queue.Arguments["x-single-active-consumer"] = true
	active, standby := subscribe(t, w.sub(config), queue), subscribe(t, w.sub(config), queue)
	messages := many(300, 0)
	var publishing sync.WaitGroup
	defer publishing.Wait()
	pub := w.pub(config)
	publishing.Go(func() { assert.NoError(t, pub.Publish(queue, messages...)) })
	for _, want := range messages {
		require.Equal(t, want.UUID, acked(t, active).UUID)
	}
	none(t, standby)
}

func TestAShutdownDuringALongJobKeepsTheOrder(t *testing.T) {
	onQueueTypes(t, func(t *testing.T, w *world, config amqp.Config) {
		messages := many(60, 0)
		queue, sub := w.backlog(config, messages), w.sub(config)
		out := subscribe(t, sub, queue)
		ackAll(t, out, 20)
		long := next(t, out)
		w.AwaitReady(queue, 39) // The rest were given back.
		context.AfterFunc(long.Context(), func() { long.Nack() })
		require.NoError(t, sub.Close())

		out = subscribe(t, w.sub(config), queue)
		for _, want := range messages[20:] {
			require.Equal(t, want.UUID, acked(t, out).UUID)
		}
	})
}

func TestTheWindowStaysBoundedWhenQuickWorkTurnsSlowAmongReplicas(t *testing.T) {
	w := ladder(t)
	queue := w.backlog(w.queues(), many(900, 0))
	idle := w.Channel()
	require.NoError(t, idle.Qos(1, 0, false))
	_, err := idle.Consume(queue, "", false, false, false, false, nil)
	require.NoError(t, err)
	out := subscribe(t, w.sub(w.queues(), millpond.WithConcurrency(9)), queue)
	ackAll(t, out, 300)
	var inHand []*message.Message
	for range 9 {
		inHand = append(inHand, next(t, out))
	}
	w.AwaitReady(queue, 900-300-9-1)
	for done := 1; done <= 20; done++ {
		time.Sleep(100 * ms)
		require.GreaterOrEqual(t, w.Ready(queue), 900-300-done-256, "past the prefetch")
		inHand[0].Ack()
		inHand = append(inHand[1:], next(t, out))
	}
	for _, msg := range inHand {
		msg.Ack()
	}
}

func TestAnIdleExpiryNeverDeletesAQueueDuringALongJob(t *testing.T) {
	w := managed(t)
	config := classicWithPrefetch(w.URL)
	queue := w.backlog(config, many(50, 0))
	out := subscribe(t, w.sub(config, millpond.WithoutDeclare()), queue)
	w.Policy("expiry", "^q-", rabbithole.PolicyDefinition{"expires": 15_000})
	ackAll(t, out, 10)
	long := next(t, out)
	time.Sleep(19 * time.Second)
	long.Ack()
	for range 39 {
		acked(t, out)
	}
}
