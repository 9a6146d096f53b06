package tests

import (
	"context"
	"errors"
	"net/url"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
)

// bury makes a queue with n dead letters. The odd ones are an hour old, and timed out.
func (w *world) bury(n int) (queue string, dead *millpond.DeadLetters, uuids []string) {
	queue = w.Name("q")
	dead = w.deadLetters()
	require.NoError(w.t, w.sub(w.queues()).SubscribeInitialize(queue))
	var letters []millpond.DeadLetter
	for i, msg := range many(n, 0) {
		letter := millpond.DeadLetter{Cause: "failed", Reason: "refused", At: time.Now(), Delivery: amqp091.Delivery{
			RoutingKey: queue, Body: msg.Payload, Headers: amqp091.Table{amqp.DefaultMessageUUIDHeaderKey: msg.UUID},
		}}
		if i%2 == 1 {
			letter.Reason = "Timed out"
			letter.At = time.Now().Add(-time.Hour)
		}
		letters = append(letters, letter)
		uuids = append(uuids, msg.UUID)
	}
	require.NoError(w.t, dead.Add(w.t.Context(), queue, letters...))
	return queue, dead, uuids
}

func uuidsOf(letters []millpond.DeadLetter) (uuids []string) {
	for _, letter := range letters {
		uuids = append(uuids, letter.UUID())
	}
	return uuids
}

func TestListingKeepsTheOrderHoweverItEnds(t *testing.T) {
	w := ladder(t)
	queue, dead, uuids := w.bury(3000)
	for range 2 {
		require.Equal(t, uuids[:5], uuidsOf(list(t, dead, queue, millpond.DeadLetterFilter{Limit: 5})))
		ctx, cancel := context.WithCancel(t.Context())
		var last error
		for _, last = range dead.List(ctx, queue, millpond.DeadLetterFilter{}) {
			cancel()
		}
		cancel()
		require.ErrorIs(t, last, context.Canceled)
		for range dead.List(t.Context(), queue, millpond.DeadLetterFilter{}) {
			break
		}
		require.Equal(t, uuids, uuidsOf(list(t, dead, queue, millpond.DeadLetterFilter{})))
	}
}

func TestListingUsesUpNoDeliveryLimit(t *testing.T) {
	w := ladder(t)
	queue, dead, uuids := w.bury(2)
	for range 30 {
		require.Equal(t, uuids, uuidsOf(list(t, dead, queue, millpond.DeadLetterFilter{})))
	}

	// Nor does the count follow a letter that an operator copies elsewhere.
	letter, other := next(t, w.raw(millpond.DeadLetterQueue(queue))), w.Name("other")
	tries := handle(t, w.sub(amqp.NewDurableQueueConfig(w.URL)), other, failFirst(0), schedule(t, ms))
	w.rawPublish("", other, amqp091.Publishing{Headers: letter.Headers})
	assert.Equal(t, uuids[0], next(t, tries).UUID)
}

func TestCloseDoesNotWaitForAListing(t *testing.T) {
	w := ladder(t)
	queue, dead, _ := w.bury(50)
	for range dead.List(t.Context(), queue, millpond.DeadLetterFilter{}) {
		require.NoError(t, dead.Close())
	}
	w.awaitDead(queue, 50)
}

func TestAPresetAdoptsADeadLetterQueueThatExists(t *testing.T) {
	w := ladder(t)
	queue := w.Name("q")
	letters := subscribe(t, w.sub(amqp.NewDurableQueueConfig(w.URL)), millpond.DeadLetterQueue(queue))
	handle(t, w.sub(w.queues()), queue, alwaysFail, schedule(t, ms))
	require.NoError(t, w.pub(w.queues()).Publish(queue, plain("m")))
	assert.Equal(t, "m", acked(t, letters).UUID)
}

func TestFiltersSelectWhatIsListedRequeuedAndPurged(t *testing.T) {
	w := ladder(t)
	queue, dead, id := w.bury(6)
	listed := func(filter millpond.DeadLetterFilter) []string { return uuidsOf(list(t, dead, queue, filter)) }
	assert.Equal(t, []string{id[1], id[3], id[5]}, listed(millpond.DeadLetterFilter{Reason: "timed OUT"}))
	assert.Equal(t, []string{id[1], id[3]}, listed(millpond.DeadLetterFilter{OlderThan: 30 * time.Minute, Limit: 2}))
	assert.Equal(t, []string{id[4]}, listed(millpond.DeadLetterFilter{NewerThan: 30 * time.Minute, UUIDs: []string{id[5], id[4]}}))
	assert.Empty(t, listed(millpond.DeadLetterFilter{Cause: "expired"}))

	n, err := dead.Requeue(t.Context(), queue, millpond.RequeueParams{Filter: millpond.DeadLetterFilter{UUIDs: id[2:3]}})
	require.NoError(t, err)
	assert.Equal(t, 1, n)
	assert.Equal(t, id[2], acked(t, subscribe(t, w.sub(w.queues()), queue)).UUID)
	n, err = dead.Purge(t.Context(), queue, millpond.DeadLetterFilter{Reason: "timed out"})
	require.NoError(t, err)
	assert.Equal(t, 3, n)
	assert.Equal(t, []string{id[0], id[4]}, listed(millpond.DeadLetterFilter{}))

	n, err = dead.Count(t.Context(), queue)
	require.NoError(t, err)
	assert.Equal(t, 2, n)
	_, err = dead.Count(t.Context(), w.Name("typo"))
	assert.ErrorIs(t, err, millpond.ErrMissing)
}

func TestARequeueEndsEvenIfTheMessagesFailAgainAtOnce(t *testing.T) {
	w := ladder(t)
	queue, dead, _ := w.bury(1000)
	handle(t, w.sub(w.queues()), queue, alwaysFail, retries(t, retry.Config{MaxRetries: -1}))
	n, err := dead.Requeue(t.Context(), queue, millpond.RequeueParams{})
	require.NoError(t, err)
	assert.Equal(t, 1000, n)
	for _, letter := range w.awaitDead(queue, 1000) {
		require.Equal(t, "boom", letter.Reason)
	}
}

func TestARequeueToADeletedQueueLosesNothing(t *testing.T) {
	w := ladder(t)
	queue, dead, _ := w.bury(3)
	w.deleteQueue(queue)
	_, err := dead.Requeue(t.Context(), queue, millpond.RequeueParams{})
	assert.ErrorIs(t, err, millpond.ErrMissing)
	w.awaitDead(queue, 3)
}

func TestASpreadRequeueArrivesOverItsPeriod(t *testing.T) {
	w := ladder(t)
	queue, dead, _ := w.bury(100)
	deliveries, start := w.raw(queue), time.Now()
	_, err := dead.Requeue(t.Context(), queue, millpond.RequeueParams{Spread: 2 * time.Second})
	require.NoError(t, err)
	dueTimes := map[string]bool{}
	for range 100 {
		due, _ := next(t, deliveries).Headers["x-millpond-due"].(string)
		dueTimes[due] = true
	}
	onTime(t, start, 1500*ms)
	assert.Greater(t, len(dueTimes), 40)
}

func TestAPacedRequeueThatIsStoppedLeavesTheRestAsDeadLetters(t *testing.T) {
	w := ladder(t)
	queue, dead, uuids := w.bury(200)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ctx = millpond.ReportProgress(ctx, func(p millpond.Progress) {
		if p.Step == "requeuing" && p.Done > 1 {
			stop()
		}
	})
	n, err := dead.Requeue(ctx, queue, millpond.RequeueParams{Pace: 2 * time.Minute})
	require.ErrorIs(t, err, context.Canceled)
	require.Greater(t, n, 1)
	w.AwaitReady(queue, n)
	assert.Equal(t, uuids[n:], uuidsOf(list(t, dead, queue, everyLetter)))
}

func TestAPacedRequeueTakesItsPeriodAndOnlyWhatMatchedAtItsStart(t *testing.T) {
	w := ladder(t)
	queue, dead, uuids := w.bury(60)
	var arrived bool
	ctx := millpond.ReportProgress(t.Context(), func(p millpond.Progress) {
		if p.Step == "requeuing" && !arrived {
			arrived = true
			assert.NoError(t, dead.Add(t.Context(), queue, millpond.DeadLetter{Reason: "refused later"}))
			_, err := dead.Purge(t.Context(), queue, millpond.DeadLetterFilter{UUIDs: uuids[10:11]})
			assert.NoError(t, err)
		}
	})
	start := time.Now()
	n, err := dead.Requeue(ctx, queue, millpond.RequeueParams{Filter: millpond.DeadLetterFilter{Reason: "refused"}, Pace: time.Second})
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(start), time.Second)
	assert.Equal(t, 29, n)
	w.AwaitReady(queue, 29)
	assert.Len(t, list(t, dead, queue, everyLetter), 31)
}

func TestADeadLetterThatAnOperatorCopiesBackHasAFreshBudget(t *testing.T) {
	t.Parallel()
	for name, byBroker := range map[string]bool{"ours": false, "the broker's": true} {
		t.Run(name, func(t *testing.T) {
			w := ladder(t)
			queue, config := w.Name("q"), w.queues()
			config.Consume.NoRequeueOnNack = true
			policy := schedule(t, 10*ms)
			// The broker dead-letters a second attempt that is nacked with no middleware.
			choose := func(next message.HandlerFunc) message.HandlerFunc {
				return func(msg *message.Message) ([]*message.Message, error) {
					if byBroker && retry.Attempt(msg.Context()) == 2 {
						return next(msg)
					}
					return policy(next)(msg)
				}
			}
			tries := handle(t, w.sub(config), queue, alwaysFail, choose)
			require.NoError(t, w.pub(config).Publish(queue, plain("m")))
			expectTries(t, tries, 1, 2)
			letter := next(t, w.raw(millpond.DeadLetterQueue(queue)))
			w.rawPublish("", queue, amqp091.Publishing{Headers: letter.Headers, Body: letter.Body})
			expectTries(t, tries, 1, 2)
		})
	}
}

func TestAnOrdinaryHandlerReadsDeadLetters(t *testing.T) {
	w := ladder(t)
	queue, config := w.Name("q"), amqp.NewDurableQueueConfig(w.URL)
	shared := deduplicator() // It has seen the message, and must not swallow its dead letter.
	handle(t, w.sub(config), queue, alwaysFail, shared, schedule(t, 10*ms))
	require.NoError(t, w.pub(config).Publish(queue, plain("m")))
	w.awaitDead(queue, 1)
	tries := handle(t, w.sub(config), millpond.DeadLetterQueue(queue), failFirst(1), shared, schedule(t, 10*ms))
	assert.Equal(t, message.Metadata{
		middleware.ReasonForPoisonedKey: "boom", middleware.PoisonedTopicKey: queue,
		middleware.PoisonedHandlerKey: "worker", middleware.PoisonedSubscriberKey: "millpond.Subscriber",
	}, expectTries(t, tries, 1, 2)[1].Metadata)
}

type picky struct{ amqp.DefaultMarshaler }

func (p picky) Unmarshal(d amqp091.Delivery) (*message.Message, error) {
	switch string(d.Body) {
	case "payload of refused":
		return nil, errors.New("not my kind")
	case "payload of panic":
		panic("oh no")
	}
	return p.DefaultMarshaler.Unmarshal(d)
}

func TestAMessageThatCannotBeDecodedBecomesOneDeadLetter(t *testing.T) {
	w := ladder(t)
	queue, config := w.Name("q"), amqp.NewDurableQueueConfig(w.URL)
	config.Marshaler = picky{}
	messages := subscribe(t, w.sub(config), queue)
	require.NoError(t, w.pub(config).Publish(queue, plain("refused"), plain("panic"), plain("fine")))
	assert.Equal(t, "fine", acked(t, messages).UUID)
	letters := w.awaitDead(queue, 2)
	assert.Equal(t, "payload of refused", string(letters[0].Delivery.Body))
	assert.Contains(t, letters[0].Reason, "not my kind")
	assert.Equal(t, "undecodable", letters[1].Cause)
	none(t, messages)
}

func TestAnotherUsersMessageIsRetriedAndKeptWhole(t *testing.T) {
	w := managed(t)
	address := w.User("sender", rabbithole.Permissions{Configure: ".*", Write: ".*", Read: ".*"})
	parsed, err := url.Parse(address)
	require.NoError(t, err)
	sender := withPublishing(millpond.NewQueueConfig(address), func(p *amqp091.Publishing) { p.UserId = parsed.User.Username() })
	tries := handle(t, w.sub(w.queues()), "q", alwaysFail, schedule(t, 10*ms))
	require.NoError(t, w.pub(sender).Publish("q", delayed("m", 10*ms)))
	expectTries(t, tries, 1, 2)
	assert.Equal(t, parsed.User.Username(), w.awaitDead("q", 1)[0].Delivery.UserId)
}

func TestACopyThatCannotBeMadeIsRedeliveredAfterAPause(t *testing.T) {
	w := managed(t)
	config := amqp.NewDurableQueueConfig(w.User("narrow", rabbithole.Permissions{Configure: "^q$", Write: "^q$", Read: "^q$"}))
	tries := handle(t, w.sub(config), "q", alwaysFail, schedule(t, 10*ms))
	require.NoError(t, w.pub(w.queues()).Publish("q", plain("m")))
	seen := expectTries(t, tries, 1, 1)
	assert.GreaterOrEqual(t, seen[1].at.Sub(seen[0].at), time.Second)
}

func TestJitterAddsNoQueuesBeyondSharedRungsAndOneLane(t *testing.T) {
	w := managed(t).onRungs()
	tries := handle(t, w.sub(w.queues()), "q", failFirst(1), retries(t, retry.Config{InitialInterval: 3 * time.Second, RandomizationFactor: 0.1}))
	require.NoError(t, w.pub(w.queues()).Publish("q", many(1000, 0)...))
	first := map[string]time.Time{}
	for range 2000 {
		if this := next(t, tries); this.attempt == 1 {
			first[this.UUID] = this.at
		} else {
			require.GreaterOrEqual(t, this.at.Sub(first[this.UUID]), 2700*ms)
		}
	}
	assert.Len(t, w.Queues(".lane."), 1)
	assert.Len(t, w.Queues(".rung."), 8)
}
