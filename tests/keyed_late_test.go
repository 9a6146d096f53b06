package tests

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/internal/wire"
	sched "github.com/millpond-go/millpond/schedule"
)

// These tests are of requests that a dispatcher reads long after they were made.

// idlePublisher never dispatches. It has made the topic's inbox, so its next call is quick.
func (w *world) idlePublisher(topic string) *millpond.Publisher {
	pub := w.pub(w.queues(), millpond.WithoutDispatching())
	require.NoError(w.t, pub.Publish(topic, ruled("first", time.Hour, sched.Latest("first")), sched.Cancellation("first")))
	return pub
}

// singleRequest is what a program in another language sends to a work queue's inbox.
func (w *world) singleRequest(topic, key, rule string, due time.Time, p amqp091.Publishing) {
	p.Headers = amqp091.Table{
		"x-millpond-request": time.Now().String(), "x-millpond-rule": rule, "x-millpond-topic": topic, "x-millpond-schedule-key": key, "x-millpond-key": topic,
	}
	if !due.IsZero() {
		p.Headers["x-millpond-due"] = due.UnixMilli()
	}
	w.rawPublish(w.Prefix+".v1.keyed", w.inbox(topic).Name(), p)
}

func TestAKeyIsFreeAfterItsDueTimeThoughNoDispatcherRan(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	idle := w.idlePublisher(topic)
	var want []string
	for i := range 3 {
		latest, first := fmt.Sprint("latest ", i), fmt.Sprint("first ", i)
		require.NoError(t, idle.Publish(topic, ruled(latest, 100*ms, sched.Latest("l")), ruled(first, 100*ms, sched.First("f"))))
		want = append(want, latest, first)
		time.Sleep(150 * ms)
	}
	cancelKey(t, w.pub(w.queues()), topic, "starts a dispatcher")
	assert.ElementsMatch(t, want, bodies(t, deliveries, 6))
	none(t, deliveries)
}

func TestAKeyIsFreeAfterItsDueTimeThoughItsRungWasPurged(t *testing.T) {
	w := managed(t)
	deliveries := w.bareQueue("t")
	pub := w.pub(w.queues(), millpond.WithoutNativeDelay())
	cancelKey(t, pub, "t", "starts a dispatcher")
	require.NoError(t, pub.Publish("t", ruled("purged", 4*time.Second, sched.First("k"))))
	due := lookUp(t, pub, "t", "k").Due
	ch := w.Channel()
	w.Eventually("the message is purged", func() bool {
		purged := 0
		for _, rung := range w.Queues(".rung.") {
			n, err := ch.QueuePurge(rung, false)
			require.NoError(t, err)
			purged += n
		}
		return purged > 0
	})
	time.Sleep(time.Until(due) + 10*ms)
	require.NoError(t, pub.Publish("t", ruled("new", 0, sched.First("k"))))
	assert.Equal(t, []string{"new"}, bodies(t, deliveries, 1))
}

func TestCancellationsInALateOutboxStopTheMessagesBeforeThem(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	forwarder := w.pub(w.queues())
	require.NoError(t, forwarder.Publish(topic, ruled("warm", 100*ms, sched.Latest("warm"))))
	bodies(t, deliveries, 1)

	var outbox []*message.Message
	for i := range 11 {
		outbox = append(outbox, ruled(fmt.Sprint(i), 500*ms, sched.Latest(fmt.Sprint(i))))
	}
	for i := range 10 {
		outbox = append(outbox, sched.Cancellation(fmt.Sprint(i)))
	}
	time.Sleep(2 * time.Second) // Watermill's stamp is cut to the second.
	for _, msg := range outbox {
		require.NoError(t, forwarder.Publish(topic, msg))
	}
	assert.Equal(t, []string{"10"}, bodies(t, deliveries, 1))
	none(t, deliveries)
}

func TestACancelBeatsTheTickOfAScheduleThatAnotherLanguagePublishedAgain(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	idle := w.idlePublisher(topic)
	tick := time.Now().Add(3 * time.Second)
	for range 2 {
		w.singleRequest(topic, "k", "every 1h", tick, amqp091.Publishing{})
	}
	require.NoError(t, idle.Publish(topic, sched.Cancellation("k")))
	time.Sleep(time.Until(tick))
	assert.Empty(t, pendingKeys(t, w.pub(w.queues()), topic, ""))
	none(t, deliveries)
}

func TestTheMessagesOfAMissingNewestChunkAreDeliveredAndThatIsReported(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	first := w.pub(w.queues())
	require.NoError(t, first.Publish(topic, ruled("warm", 2*time.Second, sched.Latest("warm"))))
	bodies(t, deliveries, 1)
	require.NoError(t, first.Publish(topic, ruled("in the lost chunk", 2*time.Second, sched.Latest("lost"))))
	lookUp(t, first, topic, "lost")
	require.NoError(t, first.Close())

	ch := w.Channel()
	chunks, err := ch.Consume(w.inbox(topic).Index(), "", false, false, false, false, nil)
	require.NoError(t, err)
	newest := next(t, chunks)
	for !bytes.Contains(newest.Body, []byte("in the lost chunk")) {
		newest = next(t, chunks)
	}
	require.NoError(t, newest.Ack(false))
	none(t, chunks)
	require.NoError(t, ch.Close())

	faults, reporting := dispatchFaults()
	cancelKey(t, w.pub(w.queues(), reporting), topic, "starts a dispatcher")
	assert.Equal(t, []string{"in the lost chunk"}, bodies(t, deliveries, 1))
	assert.ErrorContains(t, next(t, faults), "newest chunk is missing")
}

func TestATickThatIsDueRunsThoughADeployReplacesItsSchedule(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	idle := w.idlePublisher(topic)
	tick := time.Now().UTC().Add(3 * time.Second).Truncate(time.Second)
	daily := fmt.Sprintf("%d %d %d", tick.Second(), tick.Minute(), tick.Hour())
	require.NoError(t, idle.Publish(topic, ruled("today", 0, sched.Cron("k", daily+" * * *", nil))))
	time.Sleep(time.Until(tick) + 10*ms)
	require.NoError(t, idle.Publish(topic, ruled("tomorrow", 0, sched.Cron("k", daily+" * 1-12 *", nil))))
	assert.Equal(t, tick.Add(day), lookUp(t, w.pub(w.queues()), topic, "k").Due.UTC())
	assert.Equal(t, []string{"today"}, bodies(t, deliveries, 1))
}

func TestReplicasThatDisagreeOnAnIntervalStillGetTicks(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	pub := w.pub(w.queues())
	require.NoError(t, pub.Publish(topic, ruled("m", 0, sched.Every("k", 5*time.Hour))))
	beat := lookUp(t, pub, topic, "k").Due
	require.NoError(t, pub.Publish(topic, ruled("m", 0, sched.Every("k", 6*time.Hour))))
	assert.Equal(t, beat.Add(time.Hour), lookUp(t, pub, topic, "k").Due)

	for turn, ticks := 0, 0; ticks < 2; turn++ {
		require.NoError(t, pub.Publish(topic, ruled("m", 0, sched.Every("k", time.Duration(5+turn%2)*100*ms))))
		select {
		case <-deliveries:
			ticks++
		case <-time.After(200 * ms):
			require.Less(t, turn, 200, "it never ticks")
		}
	}
}

func TestAScheduleWhoseDelayRanOutInAnOutboxTicksAtOnceAndKeepsItsBeat(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	deliveries := w.bareQueue(topic)
	start := time.Now()
	msg := ruled("m", 200*ms, sched.Every("k", 30*day))
	time.Sleep(1500 * ms)
	pub := w.pub(w.queues())
	require.NoError(t, pub.Publish(topic, msg))
	assert.Equal(t, []string{"m"}, bodies(t, deliveries, 1))
	assert.WithinRange(t, lookUp(t, pub, topic, "k").Due, start.Add(30*day+200*ms), start.Add(30*day+1300*ms))
}

func TestAnOutageAcrossTicksGivesOneRunThoughEachExpires(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	const every = time.Hour
	msg := plain("m")
	// This is a schedule of which three ticks were missed, the last a minute ago.
	delay.Message(msg, delay.Until(time.Now().Add(-2*every-time.Minute)))
	sched.Message(msg, sched.Every("k", every))
	msg.Metadata.Set("_millpond_made", fmt.Sprint(time.Now().Add(-3*every).UnixMilli()))
	millpond.ExpireAfter(msg, every)
	require.NoError(t, w.idlePublisher(topic).Publish(topic, msg))
	messages := subscribe(t, w.sub(w.queues()), topic)
	acked(t, messages)
	none(t, messages)
}

func TestATickOfAScheduleThatWasPublishedAgainWithADelayIsForwardedAtOnce(t *testing.T) {
	w := ladder(t)
	topic, onward := w.Name("t"), w.Name("onward")
	sub, pub := w.sub(w.queues()), w.pub(w.queues())
	ticks, forwarded := subscribe(t, sub, topic), subscribe(t, sub, onward)
	require.NoError(t, pub.Publish(topic, ruled("m", 0, sched.Every("k", 300*ms))))
	require.NoError(t, pub.Publish(topic, ruled("again", time.Hour, sched.Every("k", 300*ms))))
	tick := acked(t, ticks)
	for string(tick.Payload) != "payload of again" {
		tick = acked(t, ticks)
	}
	require.NoError(t, pub.Publish(onward, tick.Copy()))
	assert.Equal(t, tick.UUID, acked(t, forwarded).UUID)
}

func TestAScheduleInAZoneThatTheDispatcherLacksLivesOn(t *testing.T) {
	w := ladder(t)
	topic := w.Name("t")
	faults, reporting := dispatchFaults()
	pub := w.pub(w.queues(), reporting)
	cancelKey(t, pub, topic, "starts a dispatcher")
	// No publisher in this process can know more zones than its dispatcher does.
	const foreign = "cron Mars/Olympus_Mons * * * * * *"
	request := &keyed.Message{Op: keyed.Repeat, Topic: topic, Key: "k", ID: 1, Rule: foreign, Due: time.Now().UnixMilli(), To: plan.Destination{Mode: plan.Hold, Key: topic}}
	w.rawPublish(w.Prefix+".v1.keyed", w.inbox(topic).Name(), keyed.Bundle{ID: 1, Items: []keyed.Item{request}}.Publishing(wire.Record{}))
	assert.ErrorContains(t, next(t, faults), "Olympus_Mons")
	entry := lookUp(t, pub, topic, "k")
	assert.Equal(t, foreign, entry.Repeats)
	assert.Equal(t, sched.Held, entry.State)
}
