package tests

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/plan"
)

var manyLetters = flag.Int("letters", 4000, "how many dead letters the test of first pages has")

var everyLetter = millpond.DeadLetterFilter{}

func (w *world) deadLettersOn(config amqp.Config, options ...millpond.Option) *millpond.DeadLetters {
	dead, err := millpond.NewDeadLetters(config, nil, w.with(options)...)
	require.NoError(w.t, err)
	w.t.Cleanup(func() { _ = dead.Close() })
	return dead
}

func tryList(ctx context.Context, dead *millpond.DeadLetters, queue string, filter millpond.DeadLetterFilter) (uuids []string, err error) {
	for letter, err := range dead.List(ctx, queue, filter) {
		if err != nil {
			return uuids, err
		}
		uuids = append(uuids, letter.UUID())
	}
	return uuids, nil
}

func TestReadersWhoStartTogetherEachSeeAllTheLettersInOrder(t *testing.T) {
	w := ladder(t)
	queue, shared, uuids := w.bury(600)
	var readers errgroup.Group
	for i, dead := range []*millpond.DeadLetters{shared, shared, w.deadLetters(), w.deadLetters()} {
		readers.Go(func() error {
			for _, limit := range []int{0, 1 + 7*i} {
				got, err := tryList(t.Context(), dead, queue, millpond.DeadLetterFilter{Limit: limit})
				if err != nil {
					return err
				}
				assert.Equal(t, uuids[:cmp.Or(limit, len(uuids))], got)
			}
			n, err := dead.Count(t.Context(), queue)
			assert.Equal(t, len(uuids), n)
			return err
		})
	}
	require.NoError(t, readers.Wait())
}

func TestASlowReaderHoldsNothingBack(t *testing.T) {
	w := ladder(t)
	queue, dead, uuids := w.bury(1000)
	var seen []string
	for letter, err := range dead.List(t.Context(), queue, everyLetter) {
		require.NoError(t, err)
		seen = append(seen, letter.UUID())
		if len(seen) == 500 {
			n, err := w.deadLetters().Requeue(t.Context(), queue, millpond.RequeueParams{})
			require.NoError(t, err)
			require.Equal(t, 1000, n)
		}
	}
	assert.Equal(t, uuids, seen)
}

func TestLettersThatSomeoneElseHoldsAreAnErrorAndNotASilentPart(t *testing.T) {
	w := ladder(t)
	queue, patient, uuids := w.bury(10)
	ch := w.Channel()
	_, found, err := ch.Get(millpond.DeadLetterQueue(queue), false)
	require.NoError(t, err)
	require.True(t, found)

	dead := w.deadLettersOn(w.queues(), millpond.WithTimeout(3*time.Second))
	var calls errgroup.Group
	for _, call := range []func() (int, error){
		func() (int, error) { return dead.Count(t.Context(), queue) },
		func() (int, error) { return dead.Purge(t.Context(), queue, everyLetter) },
		func() (int, error) {
			return millpond.ExportDeadLetters(io.Discard, dead.List(t.Context(), queue, everyLetter))
		},
	} {
		calls.Go(func() error {
			n, err := call()
			assert.ErrorIs(t, err, millpond.ErrBusy)
			assert.Zero(t, n)
			return nil
		})
	}
	_ = calls.Wait()
	require.NoError(t, ch.Close())
	assert.Equal(t, uuids, uuidsOf(list(t, patient, queue, everyLetter)))
}

func TestAUserWhoMayOnlyReadListsDeadLetters(t *testing.T) {
	w := managed(t)
	queue, _, uuids := w.bury(20)
	address := w.User("reader", rabbithole.Permissions{Configure: "^$", Write: "^$", Read: `\.dead$`})
	assert.Equal(t, uuids, uuidsOf(list(t, w.deadLettersOn(millpond.NewQueueConfig(address)), queue, everyLetter)))
}

func TestFirstPagesAfterAFullListingKeepTheOrder(t *testing.T) {
	w := ladder(t)
	queue, dead, uuids := w.bury(*manyLetters)
	timed := func(what string, do func()) {
		began := time.Now()
		do()
		t.Logf("%s: %s", what, time.Since(began))
	}
	listAll := func() { require.Equal(t, uuids, uuidsOf(list(t, dead, queue, everyLetter))) }
	timed("all", listAll)
	for range 2 {
		timed("first page", func() {
			require.Equal(t, uuids[:50], uuidsOf(list(t, dead, queue, millpond.DeadLetterFilter{Limit: 50})))
		})
	}
	timed("close", func() { require.NoError(t, dead.Close()) })

	dead = w.deadLetters()
	var snapshot *millpond.DeadLetterSnapshot
	page := func(filter millpond.DeadLetterFilter) (got []string) {
		for letter, err := range snapshot.List(t.Context(), filter) {
			require.NoError(t, err)
			got = append(got, letter.UUID())
		}
		return got
	}
	timed("first page of a snapshot", func() {
		var err error
		snapshot, err = dead.Snapshot(t.Context(), queue)
		require.NoError(t, err)
		require.Equal(t, len(uuids), snapshot.Progress().Total)
		require.Equal(t, uuids[:50], page(millpond.DeadLetterFilter{Limit: 50}))
	})
	defer snapshot.Close()

	timed("purge of every second letter", func() {
		n, err := dead.Purge(t.Context(), queue, millpond.DeadLetterFilter{Reason: "timed out"})
		require.NoError(t, err)
		require.Equal(t, len(uuids)/2, n)
	})
	timed("filter on the snapshot", func() { uuids = page(millpond.DeadLetterFilter{Reason: "refused"}) })
	require.Len(t, uuids, *manyLetters/2)
	timed("the rest", listAll)
}

func TestLettersWithPrioritiesAreListedOldestFirst(t *testing.T) {
	w := ladder(t)
	queue, dead, _ := w.bury(0)
	var uuids []string
	for i, priority := range []uint8{0, 1, 9, 0, 5, 9, 0} {
		uuids = append(uuids, strconv.Itoa(i))
		require.NoError(t, dead.Add(t.Context(), queue, millpond.DeadLetter{
			At:       time.Now().Add(time.Duration(i) * time.Second),
			Delivery: amqp091.Delivery{Priority: priority, Headers: amqp091.Table{amqp.DefaultMessageUUIDHeaderKey: uuids[i]}},
		}))
	}
	assert.Equal(t, uuids[:2], uuidsOf(list(t, dead, queue, millpond.DeadLetterFilter{Limit: 2})))
	assert.Equal(t, uuids, uuidsOf(list(t, dead, queue, everyLetter)))
	_, err := dead.Purge(t.Context(), queue, millpond.DeadLetterFilter{Limit: 3})
	require.NoError(t, err)
	assert.Equal(t, uuids[3:], uuidsOf(list(t, dead, queue, everyLetter)))
}

func TestARequeueIntoAFullQueueCountsWhatArrivedAndDuplicatesNothing(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"quorum", "classic"} {
		t.Run(kind, func(t *testing.T) {
			w := ladder(t)
			queue, dead, uuids := w.bury(1200)
			w.deleteQueue(queue)
			_, err := w.Channel().QueueDeclare(queue, true, false, false, false, amqp091.Table{
				"x-queue-type": kind, "x-max-length": int64(200), "x-overflow": "reject-publish",
			})
			require.NoError(t, err)

			moved := 0
			for range 2 {
				n, err := dead.Requeue(t.Context(), queue, millpond.RequeueParams{})
				require.ErrorIs(t, err, millpond.ErrRejected)
				moved += n
				w.AwaitReady(queue, moved)
			}
			arrived := w.raw(queue)
			all := uuidsOf(list(t, dead, queue, everyLetter))
			require.True(t, slices.IsSorted(all))
			for range moved {
				all = append(all, fmt.Sprint(next(t, arrived).Headers[amqp.DefaultMessageUUIDHeaderKey]))
			}
			slices.Sort(all)
			assert.Equal(t, uuids, all)
		})
	}
}

// stalledDisk is a backup whose every sync waits for a condition.
type stalledDisk struct{ await func() }

func (stalledDisk) Write(p []byte) (int, error) { return len(p), nil }

func (d stalledDisk) Sync() error {
	d.await()
	return nil
}

func TestAConsumerTimeoutIsNamedAndLosesNothing(t *testing.T) {
	w := managed(t)
	w.Policy("hurry", `\.dead$`, rabbithole.PolicyDefinition{"consumer-timeout": 1000})
	queue, dead, _ := w.bury(5)
	n, err := dead.PurgeWithBackup(t.Context(), queue, everyLetter, stalledDisk{await: func() {
		// A broker with default settings looks for timeouts once a minute.
		require.Eventually(t, func() bool { return w.Ready(millpond.DeadLetterQueue(queue)) == 5 }, 90*time.Second, 100*ms)
	}})
	assert.Regexp(t, "timed out|consumer timeout", err)
	assert.NotErrorIs(t, err, millpond.ErrNotConnected)
	assert.Zero(t, n)
	w.awaitDead(queue, 5)
}

func TestADelayedRetryPolicyHidesNoDeadLetter(t *testing.T) {
	w := managed(t)
	if !w.AtLeast(4, 3) {
		t.Skip("needs RabbitMQ 4.3")
	}
	w.Policy("patient", ".*", rabbithole.PolicyDefinition{"delayed-retry-type": "all", "delayed-retry-min": 15_000})
	queue, dead, uuids := w.bury(20)
	for range 2 {
		assert.Equal(t, uuids, uuidsOf(list(t, dead, queue, everyLetter)))
	}

	// A queue from before the broker's upgrade lacks the argument that keeps the policy off.
	old := w.Name("old")
	_, err := w.Channel().QueueDeclare(millpond.DeadLetterQueue(old), true, false, false, false, amqp091.Table{"x-queue-type": "quorum"})
	require.NoError(t, err)
	w.rawPublish("", millpond.DeadLetterQueue(old), amqp091.Publishing{})
	impatient := w.deadLettersOn(w.queues(), millpond.WithTimeout(2*time.Second))
	_, err = tryList(t.Context(), impatient, old, everyLetter)
	assert.ErrorContains(t, err, "delayed-retry-type")

	w.rawPublish("", millpond.DeadLetterQueue(old), amqp091.Publishing{})
	_, err = tryList(t.Context(), impatient, old, everyLetter)
	assert.ErrorIs(t, err, millpond.ErrBusy, "a later reader does not take the new letter for all")
	_, err = impatient.Count(t.Context(), old)
	assert.ErrorContains(t, err, "millpond repair")

	w.Must(w.API.DeletePolicy(w.Vhost, "patient"))
	w.AwaitReady(millpond.DeadLetterQueue(old), 2)
	require.Eventually(t, func() bool { // The broker's statistics lag.
		w.repair()
		n, err := impatient.Count(t.Context(), old)
		return err == nil && n == 2
	}, heldPatience, time.Second)
	assert.Len(t, list(t, dead, old, everyLetter), 2)
}

func TestAMarkThatAKilledReaderLeftUnboundStopsNoOne(t *testing.T) {
	w := managed(t)
	if !w.AtLeast(4, 3) {
		t.Skip("needs RabbitMQ 4.3")
	}
	queue, _, uuids := w.bury(3)
	mark := plan.Prefix(w.Prefix).Hidden(millpond.DeadLetterQueue(queue))
	require.NoError(t, w.Channel().ExchangeDeclare(mark, "direct", true, true, false, false, nil))
	impatient := w.deadLettersOn(w.queues(), millpond.WithTimeout(2*time.Second))
	assert.Equal(t, uuids, uuidsOf(list(t, impatient, queue, everyLetter)))
}

func TestDeadLettersInAClassicQueueKeepTheirOrderToo(t *testing.T) {
	w := ladder(t)
	_, err := w.Channel().QueueDeclare(millpond.DeadLetterQueue(w.Name("q")), true, false, false, false, amqp091.Table{"x-queue-type": "classic"})
	require.NoError(t, err)
	queue, dead, uuids := w.bury(200)
	assert.Equal(t, uuids, uuidsOf(list(t, dead, queue, everyLetter)))
	n, err := dead.Purge(t.Context(), queue, millpond.DeadLetterFilter{UUIDs: uuids[50:150]})
	require.NoError(t, err)
	assert.Equal(t, 100, n)
	assert.Equal(t, slices.Concat(uuids[:50], uuids[150:]), uuidsOf(list(t, dead, queue, everyLetter)))
}

func TestAReaderKeepsWithinAVeryLowChannelMax(t *testing.T) {
	w := ladder(t)
	queue, _, uuids := w.bury(7000)
	dead := w.deadLettersOn(millpond.NewQueueConfig(withChannelMax(w.URL, 3)))
	assert.Equal(t, uuids, uuidsOf(list(t, dead, queue, everyLetter)))
}
