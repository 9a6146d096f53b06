package tests

import (
	"context"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill-amqp/v2/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	sched "github.com/millpond-go/millpond/schedule"
)

func TestDelaysArriveInOrderOfDueTimeAfterThePublisherHasGone(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages := subscribe(t, b.sub("g", 1), b.topic)
		b.publish(t, delayed("warm-up", 300*ms), delayed("warm-up", 2*time.Second))
		acked(t, messages)
		acked(t, messages)

		start := time.Now()
		b.publish(t, delayed("24h", day), delayed("2s", 2*time.Second), delayed("300ms", 300*ms))
		require.Equal(t, "300ms", acked(t, messages).UUID)
		onTime(t, start, 300*ms)
		time.Sleep(time.Until(start.Add(1900 * ms)))
		later := time.Now()
		b.publish(t, delayed("2s later", 2*time.Second))
		require.NoError(t, b.pub.Close())

		require.Equal(t, "2s", acked(t, messages).UUID)
		onTime(t, start, 2*time.Second)
		require.Equal(t, "2s later", acked(t, messages).UUID)
		onTime(t, later, 2*time.Second)
		none(t, messages)
	})
}

func TestEveryWayOfGivingADelayIsHonoured(t *testing.T) {
	const wait = 1200 * ms
	ways := map[string]func(*message.Message){
		"For":      func(m *message.Message) { delay.Message(m, delay.For(wait)) },
		"Until":    func(m *message.Message) { delay.Message(m, delay.Until(time.Now().Add(wait))) },
		"context":  func(m *message.Message) { m.SetContext(delay.WithContext(context.Background(), delay.For(wait))) },
		"for only": func(m *message.Message) { m.Metadata[delay.DelayedForKey] = " 1.2s\n" },
		"until only": func(m *message.Message) {
			m.Metadata[delay.DelayedUntilKey] = time.Now().Add(wait).Format(time.RFC3339)
		},
		"x-delay": func(m *message.Message) { m.Metadata["x-delay"] = "1200" },
		"cancelled context over spent metadata": func(m *message.Message) {
			delay.Message(m, delay.Until(time.Now().Add(-time.Hour)))
			ctx, cancel := context.WithCancel(delay.WithContext(context.Background(), delay.For(wait)))
			cancel()
			m.SetContext(ctx)
		},
		"metadata over context": func(m *message.Message) {
			delay.Message(m, delay.For(wait))
			m.SetContext(delay.WithContext(context.Background(), delay.For(time.Hour)))
		},
		"after an hour in an outbox": func(m *message.Message) {
			delay.Message(m, delay.For(wait))
			m.Metadata[delay.DelayedForKey] = (time.Hour + wait).String()
		},
	}
	onBackends(t, func(t *testing.T, b backend) {
		messages, start := subscribe(t, b.sub("g", 1), b.topic), time.Now()
		for name, way := range ways {
			msg := plain(name)
			way(msg)
			before := maps.Clone(msg.Metadata)
			b.publish(t, msg)
			assert.Equal(t, before, msg.Metadata, "Publish changed the caller's message")
		}
		var last *message.Message
		for range ways {
			last = acked(t, messages)
			onTime(t, start, wait)
			assert.Subset(t, []string{delay.DelayedForKey, delay.DelayedUntilKey}, keys(last.Metadata), last.UUID)
		}
	})
}

func keys(metadata message.Metadata) []string {
	all := []string{}
	for key := range metadata {
		all = append(all, key)
	}
	return all
}

func TestMixedDelaysAreNeverEarly(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages := subscribe(t, b.sub("g", 1), b.topic)
		random, due := rand.New(rand.NewPCG(1, 2)), map[string]time.Time{}
		for i := range 200 {
			wait, id := 10*ms+time.Duration(random.Int64N(int64(2500*ms))), strconv.Itoa(i)
			due[id] = time.Now().Add(wait)
			b.publish(t, delayed(id, wait))
		}
		for len(due) > 0 {
			id := acked(t, messages).UUID
			require.Contains(t, due, id)
			require.False(t, time.Now().Before(due[id]))
			delete(due, id)
		}
	})
}

func TestASpentDelayDoesNotWaitAgain(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages := subscribe(t, b.sub("g", 1), b.topic)
		b.publish(t, delayed("once", time.Second))
		forwarded, past := acked(t, messages).Copy(), plain("past")
		delay.Message(past, delay.Until(time.Now().Add(-time.Minute)))

		// Only undelayed messages stay ahead of the plain one.
		b.publish(t, forwarded, past, delayed("zero", 0), plain("plain"))
		for _, want := range []string{"once", "past", "zero", "plain"} {
			assert.Equal(t, want, acked(t, messages).UUID)
		}
	})
}

func TestABadDelayFailsTheWholeCallAndNamesTheValue(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages := subscribe(t, b.sub("g", 1), b.topic)
		for key, value := range map[string]string{
			delay.DelayedForKey: "30 minutes", delay.DelayedUntilKey: "tomorrow", "x-delay": "soon", "_millpond_ttl": "-1s",
		} {
			bad := plain("bad")
			bad.Metadata[key] = value
			err := b.pub.Publish(b.topic, plain("good"), bad)
			assert.ErrorIs(t, err, millpond.ErrInvalidDelay)
			assert.ErrorContains(t, err, value)
		}
		for _, wait := range []time.Duration{25 * day, 50 * day, 180 * day, 3650 * day, 11 * 365 * day} {
			if wait <= b.longest {
				b.publish(t, delayed("long", wait))
				continue
			}
			err := b.pub.Publish(b.topic, plain("good"), delayed("too long", wait))
			assert.ErrorIs(t, err, millpond.ErrDelayTooLong)
			assert.Regexp(t, `\d+h.* limit of (3650|49\.7) days`, err)
		}
		assert.ErrorIs(t, b.pub.Publish(b.topic, plain("good"), nil), millpond.ErrInvalidMessage)
		none(t, messages)
	})
}

func TestAnExpiredMessageGoesToTheDeadLettersUnhandled(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		sub := b.sub("g", 1)
		undelayed, overdue, fresh := plain("undelayed"), delayed("overdue", 100*ms), delayed("fresh", 100*ms)
		millpond.ExpireAfter(undelayed, 50*ms)
		millpond.ExpireAfter(overdue, 50*ms)
		millpond.ExpireAfter(fresh, time.Minute)
		b.publish(t, undelayed, overdue, fresh)
		time.Sleep(300 * ms)

		messages := subscribe(t, sub, b.topic)
		got := acked(t, messages)
		assert.Equal(t, "fresh", got.UUID)
		assert.NotContains(t, got.Metadata, "_millpond_ttl")
		for _, letter := range b.dead("g", 2) {
			assert.Equal(t, "expired", letter.Cause)
		}
		require.Equal(t, 2, b.requeue("g"))
		assert.ElementsMatch(t, []string{"undelayed", "overdue"}, []string{acked(t, messages).UUID, acked(t, messages).UUID})
	})
}

func TestATimeToLiveCountsFromTheDueTime(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages, msg := subscribe(t, b.sub("g", 1), b.topic), delayed("m", 6*time.Second)
		millpond.ExpireAfter(msg, 5*time.Second)
		b.publish(t, msg)
		assert.Equal(t, "m", acked(t, messages).UUID)
	})
}

func TestConcurrencyBoundsTheMessagesInHand(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		messages := subscribe(t, b.sub("g", 3), b.topic)
		b.publish(t, many(5, 0)...)
		next(t, messages)
		second := next(t, messages)
		next(t, messages)
		none(t, messages)
		second.Ack()
		next(t, messages)
		none(t, messages)
	})
}

func TestPublishRefusesWhatTheBrokerWouldRefuseWhenItIsDue(t *testing.T) {
	w := managed(t)
	for name, c := range map[string]struct {
		set  func(*amqp091.Publishing)
		want error
	}{
		"amq.rabbitmq.reply-to": {func(p *amqp091.Publishing) { p.ReplyTo = "amq.rabbitmq.reply-to" }, millpond.ErrInvalidMessage},
		"315360000001":          {func(p *amqp091.Publishing) { p.Expiration = "315360000001" }, millpond.ErrInvalidMessage},
		"soon":                  {func(p *amqp091.Publishing) { p.Expiration = "soon" }, millpond.ErrInvalidDelay},
	} {
		config := w.queues()
		config.Marshaler = amqp.DefaultMarshaler{PostprocessPublishing: func(p amqp091.Publishing) amqp091.Publishing {
			if string(p.Body) == "payload of bad" {
				c.set(&p)
			}
			return p
		}}
		pub := w.pub(config)
		keyed := plain("bad")
		sched.Message(keyed, sched.Latest("k"))
		for _, bad := range []*message.Message{plain("bad"), delayed("bad", time.Hour), keyed} {
			err := pub.Publish("t", plain("neighbour"), bad)
			assert.ErrorIs(t, err, c.want)
			assert.ErrorContains(t, err, name)
		}
	}
	assert.Empty(t, w.Queues(""), "nothing was published")
}
