package components_test

import (
	"maps"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/relay"
)

type published struct {
	topic string
	msg   *message.Message
}

// target is another Pub/Sub, which is down for a message's first attempts.
type target struct {
	calls    calls[published]
	failures int
}

func (p target) Publish(topic string, messages ...*message.Message) error {
	return p.calls.failing(p.failures)(messages[0].Context(), published{topic, messages[0].Copy()})
}

func (target) Close() error { return nil }

func (a *app) relay(failures int, policy retry.Config) (*relay.Relay, calls[published]) {
	a.t.Helper()
	r, err := relay.New(relay.Config{Publisher: a.pub, Subscriber: a.subscriber("relay"), Topic: a.Name("waiting")})
	require.NoError(a.t, err)
	to := target{calls: newCalls[published](), failures: failures}
	_, err = r.AddHandler(a.router, to, policy)
	require.NoError(a.t, err)
	return r, to.calls
}

func TestTheRelayForwardsAMessageWholeWhenItIsDue(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		r, forwarded := a.relay(0, retry.Config{})
		a.run()

		for way, setDelay := range waysToDelay {
			msg, began := message.NewMessage(way, []byte{0, 0xff, 'x'}), time.Now()
			msg.Metadata.Set("tenant", "a")
			setDelay(msg, delay.For(wait))
			before := maps.Clone(msg.Metadata)
			require.NoError(t, r.Publish("topic of "+way, msg))
			assert.Equal(t, before, msg.Metadata, "the caller's message")

			got := brokertest.Receive(t, forwarded)
			assertNotEarly(t, began, got.at, wait)
			assert.Equal(t, "topic of "+way, got.value.topic)
			assert.Equal(t, way, got.value.msg.UUID)
			assert.Equal(t, msg.Payload, got.value.msg.Payload)
			delete(got.value.msg.Metadata, delay.DelayedForKey)
			delete(got.value.msg.Metadata, delay.DelayedUntilKey)
			assert.Equal(t, message.Metadata{"tenant": "a"}, got.value.msg.Metadata)
		}
	})
}

func TestTheRelayKeepsWhatIsPublishedBeforeItsHandlerRuns(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		r, forwarded := a.relay(0, retry.Config{})
		msg := message.NewMessage("1", []byte("payload"))
		require.NoError(t, r.Publish("orders", msg))
		a.run()
		assert.True(t, msg.Equals(brokertest.Receive(t, forwarded).value.msg))
	})
}

func TestTheRelayWaitsForATargetThatIsDown(t *testing.T) {
	onEachBackend(t, func(t *testing.T, a *app) {
		r, forwarded := a.relay(2, retry.Config{Schedule: []time.Duration{wait, wait}})
		a.run()

		msg := message.NewMessage("1", []byte("payload"))
		require.NoError(t, r.Publish("orders", msg))
		first, _, taken := brokertest.Receive(t, forwarded), brokertest.Receive(t, forwarded), brokertest.Receive(t, forwarded)
		assertNotEarly(t, first.at, taken.at, 2*wait)
		assert.Equal(t, 3, taken.attempt)
		assert.Equal(t, "orders", taken.value.topic)
		assert.True(t, msg.Equals(taken.value.msg))
	})
}
