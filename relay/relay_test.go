package relay_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/middleware/retry"
	"github.com/millpond-go/millpond/millpondtest"
	"github.com/millpond-go/millpond/relay"
)

// These tests use the in-memory broker. tests/components has those on RabbitMQ.

type target struct {
	down  atomic.Bool
	taken atomic.Int32
}

func (p *target) Publish(string, ...*message.Message) error {
	if p.down.Load() {
		return errors.New("down")
	}
	p.taken.Add(1)
	return nil
}

func (p *target) Close() error { return nil }

func newRelay(t *testing.T) (*relay.Relay, *millpondtest.Broker) {
	t.Helper()
	broker := millpondtest.NewBroker(t)
	r, err := relay.New(relay.Config{Publisher: broker.Publisher(), Subscriber: broker.Subscriber(millpondtest.SubscriberConfig{}), Topic: "waiting"})
	require.NoError(t, err)
	return r, broker
}

func run(t *testing.T, r *relay.Relay, to *target) {
	t.Helper()
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	_, err = r.AddHandler(router, to, retry.Config{})
	require.NoError(t, err)
	go func() { assert.NoError(t, router.Run(t.Context())) }()
	<-router.Running()
}

func TestAnOutageLongerThanThePolicyEndsInDeadLettersThatCanBeRequeued(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, broker := newRelay(t)
		to := &target{}
		to.down.Store(true)
		run(t, r, to)
		require.NoError(t, r.Publish("orders", message.NewMessage("1", nil)))

		time.Sleep(24 * time.Hour)
		dead := broker.DeadLetters("waiting")
		require.Len(t, dead, 1)
		assert.Equal(t, `relay: forward to "orders": down`, dead[0].Reason)

		to.down.Store(false)
		broker.Requeue("waiting")
		synctest.Wait()
		assert.EqualValues(t, 1, to.taken.Load())
	})
}

func TestAMessageThatBypassedTheRelayIsADeadLetterAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, broker := newRelay(t)
		to := &target{}
		run(t, r, to)
		require.NoError(t, broker.Publisher().Publish("waiting", message.NewMessage("1", nil)))

		synctest.Wait()
		dead := broker.DeadLetters("waiting")
		require.Len(t, dead, 1)
		assert.Contains(t, dead[0].Reason, "publish it through the Relay")
		assert.Zero(t, to.taken.Load())
	})
}

func TestBadMessagesAreRefusedAndNoneOfTheCallIsStored(t *testing.T) {
	r, broker := newRelay(t)
	good, bad := message.NewMessage("good", nil), message.NewMessage("bad", nil)
	delay.Message(good, delay.For(time.Hour))
	bad.Metadata.Set(delay.DelayedForKey, "soon")

	assert.ErrorIs(t, r.Publish("", good), millpond.ErrInvalidMessage)
	assert.ErrorIs(t, r.Publish("orders", good, nil), millpond.ErrInvalidMessage)
	assert.ErrorIs(t, r.Publish("orders", good, bad), millpond.ErrInvalidDelay)
	require.NoError(t, r.Close())
	assert.ErrorIs(t, r.Publish("orders", good), millpond.ErrClosed)
	assert.Empty(t, broker.Scheduled("waiting"))
}

func TestBadSettingsAreRefused(t *testing.T) {
	_, err := relay.New(relay.Config{})
	for _, field := range []string{"Publisher", "Subscriber", "Topic"} {
		assert.ErrorContains(t, err, field)
	}

	r, _ := newRelay(t)
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	require.NoError(t, err)
	_, err = r.AddHandler(router, nil, retry.Config{})
	assert.ErrorContains(t, err, "target")
	_, err = r.AddHandler(router, &target{}, retry.Config{Multiplier: 0.5})
	assert.ErrorContains(t, err, "Multiplier")
	assert.Empty(t, router.Handlers())
}
