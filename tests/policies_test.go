package tests

import (
	"cmp"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/observe"
	sched "github.com/millpond-go/millpond/schedule"
)

var dropHead = rabbithole.PolicyDefinition{"overflow": "drop-head"}

func (w *world) setShield() {
	shield := plan.Prefix(w.Prefix).Shield(w.Vhost)
	w.Must(w.API.PutPolicy(w.Vhost, shield.Name, rabbithole.Policy{
		Pattern: shield.Pattern, ApplyTo: shield.ApplyTo, Priority: shield.Priority, Definition: rabbithole.PolicyDefinition(shield.Definition),
	}))
}

// upkeepErrors returns an option that collects what the Error hook hears of upkeep.
func upkeepErrors() (millpond.Option, <-chan error) {
	errs := make(chan error, 1000)
	return millpond.WithHooks(observe.Hooks{Error: func(e observe.Error) {
		if e.Operation == observe.Upkeep {
			errs <- e.Err
		}
	}}), errs
}

func TestDropHeadWithNoShieldRefusesNewDelaysAndNothingElse(t *testing.T) {
	w := managed(t).onRungs()
	w.Policy("all", ".*", dropHead)
	hook, errs := upkeepErrors()
	tries := handle(t, w.sub(w.queues(), hook), "t", failFirst(1), schedule(t, 10*ms))
	pub := w.pub(w.queues())

	keyed := delayed("keyed", time.Hour)
	sched.Message(keyed, sched.Latest("k"))
	for _, err := range []error{pub.Publish("t", plain("beside"), delayed("m", time.Hour)), pub.Publish("t", keyed)} {
		assert.ErrorIs(t, err, millpond.ErrUnshielded)
		assert.ErrorContains(t, err, "millpond repair --shield")
	}
	assert.Empty(t, w.Queues(".rung."))

	require.NoError(t, pub.Publish("t", plain("retried")))
	assert.Equal(t, "retried", expectTries(t, tries, 1, 2)[1].UUID)
	assert.ErrorIs(t, next(t, errs), millpond.ErrUnshielded)
	assert.NoError(t, w.pub(w.queues(), millpond.WithDiscardUnroutable()).Publish("t", delayed("m", time.Hour)))

	w.setShield()
	w.Eventually("delays to be accepted", func() bool { return pub.Publish("t", delayed("m", time.Hour)) == nil })
}

func TestARunningPublisherNoticesDropHeadAndTellsEveryClientOfItsConnection(t *testing.T) {
	w := managed(t)
	shared := w.connection()
	firstHook, first := upkeepErrors()
	secondHook, second := upkeepErrors()
	pub := w.pub(w.queues(), shared, firstHook)
	w.sub(w.queues(), shared, secondHook)
	require.NoError(t, pub.Publish("t", delayed("m", time.Hour)))
	strict := w.pub(w.queues(), millpond.WithoutDeclare())

	w.Policy("all", ".*", dropHead)
	for _, pub := range []*millpond.Publisher{pub, strict} {
		w.Eventually("delays to be refused", func() bool {
			return errors.Is(pub.Publish("t", delayed("m", time.Hour)), millpond.ErrUnshielded)
		})
	}
	assert.ErrorIs(t, next(t, first), millpond.ErrUnshielded)
	assert.ErrorIs(t, next(t, second), millpond.ErrUnshielded)
}

func TestHarmlessPoliciesAreNotTakenForDropHead(t *testing.T) {
	t.Parallel()
	for name, definition := range map[string]rabbithole.PolicyDefinition{
		"ttl": {"message-ttl": 1}, "length": {"max-length": 1000}, "reject": {"max-length": 1000, "overflow": "reject-publish"},
	} {
		t.Run(name, func(t *testing.T) {
			w := managed(t)
			w.Policy("all", ".*", definition)
			for range 3 {
				assert.NoError(t, w.pub(w.queues()).Publish("t", delayed("m", time.Hour)))
			}
		})
	}
}

func TestCallsThatFailUseUpNoLanes(t *testing.T) {
	w := managed(t).onRungs()
	pub := w.pub(millpond.NewTopicConfig(w.URL, "events", "g"), millpond.WithMaxDestinations(1))
	for _, key := range []string{"a", "b", "c"} {
		huge := delayed("huge", time.Hour)
		huge.Metadata.Set("huge", strings.Repeat("x", 200<<10))
		assert.ErrorIs(t, pub.Publish(key, delayed("m", time.Hour), huge), millpond.ErrInvalidMessage)
		assert.ErrorIs(t, pub.Publish(key, delayed("m", time.Hour), delayed("long", 4000*day)), millpond.ErrDelayTooLong)
	}
	require.NoError(t, pub.Publish("good", delayed("m", time.Hour)))
	lanes := w.Queues(".lane.")
	require.Len(t, lanes, 1)
	assert.Contains(t, lanes[0], "events.good")
}

// outlastExpiry returns once a queue that nothing has used since this call is gone.
func (w *world) outlastExpiry() {
	_, err := w.Channel().QueueDeclare("canary", true, false, false, false, amqp091.Table{plan.ArgQueueType: "quorum"})
	require.NoError(w.t, err)
	require.True(w.t, brokertest.Within(heldPatience, func() bool { return len(w.Queues("canary")) == 0 }), "the canary did not expire")
	time.Sleep(6 * time.Second) // Each queue looks at its own lease every 5 s.
}

func TestASubscriberKeepsWhatOtherProgramsLeftFromExpiring(t *testing.T) {
	t.Parallel()
	expiring := func(t *testing.T) *world {
		w := managed(t).onRungs()
		w.Hurry()
		w.Policy("all", ".*", rabbithole.PolicyDefinition{"expires": 12_000})
		return w
	}
	t.Run("that came later", func(t *testing.T) {
		w := expiring(t)
		failing := w.sub(w.queues())
		tries := handle(t, failing, "t", alwaysFail, schedule(t, 10*ms))
		subscribe(t, w.sub(w.queues()), "other")
		pub := w.pub(w.queues(), millpond.WithFixedDelays(90*time.Minute))
		require.NoError(t, pub.Publish("elsewhere", delayed("rung", time.Hour), delayed("fixed", 90*time.Minute), delayed("held", 10*ms)))
		require.NoError(t, pub.Publish("t", plain("dead")))
		expectTries(t, tries, 1, 2)
		w.AwaitReady("t.dead", 1)
		keyed := delayed("keyed", 3*time.Hour)
		sched.Message(keyed, sched.Latest("k"))
		require.NoError(t, pub.Publish("keys", keyed))
		_, err := pub.Lookup(t.Context(), "keys", "k")
		require.NoError(t, err)
		require.NoError(t, errors.Join(pub.Close(), failing.Close()))
		lanes := w.Queues(".lane.elsewhere.")
		require.Len(t, lanes, 2)

		w.outlastExpiry()
		assert.Equal(t, 1, w.Ready(w.rung("1h")))
		assert.Equal(t, lanes, w.Queues(".lane.elsewhere."))
		assert.Equal(t, 1, w.Ready("t.dead"))
		_, err = w.pub(w.queues()).Lookup(t.Context(), "keys", "k")
		assert.NoError(t, err)
	})
	t.Run("on a vhost with no delays", func(t *testing.T) {
		w := expiring(t)
		subscribe(t, w.sub(w.queues()), "t")
		w.rawPublish("t.dead", "", amqp091.Publishing{})
		w.outlastExpiry()
		assert.Equal(t, 1, w.Ready("t.dead"))
		assert.Equal(t, w.Queues(".renewers."), w.Queues(w.Prefix), "no ladder")
	})
	t.Run("while it had nothing to do", func(t *testing.T) {
		w := expiring(t)
		subscribe(t, w.sub(w.queues()), "t")
		time.Sleep(quiet)
		pub := w.pub(w.queues())
		require.NoError(t, pub.Publish("t", delayed("m", time.Hour)))
		require.NoError(t, pub.Close())
		w.outlastExpiry()
		assert.Equal(t, 1, w.Ready(w.rung("1h")))
	})
	noAPI := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(noAPI.Close)
	for name, managementURL := range map[string]string{"that repair has listed": "", "that repair has guessed": noAPI.URL} {
		t.Run(name, func(t *testing.T) {
			w := expiring(t)
			lane := w.declareRoute(time.Hour, "elsewhere").Lane().Name()
			w.rawPublish(w.Prefix+".v1.entry", "1h", amqp091.Publishing{})
			subscribe(t, w.sub(w.queues()), "t")
			w.ManagementURL = cmp.Or(managementURL, w.ManagementURL)
			w.repair()
			w.outlastExpiry()
			assert.Equal(t, 1, w.Ready(w.rung("1h")))
			assert.Equal(t, managementURL == "", slices.Contains(w.Queues(".lane."), lane), "only the management API can find a lane")
		})
	}
}

// repair does what `millpond repair` does.
func (w *world) repair() {
	client, err := admin.NewClient(admin.Config{Connection: w.queues().Connection, ManagementURL: w.ManagementURL, Prefix: w.Prefix})
	if assert.NoError(w.t, err) {
		defer client.Close()
		_, err = client.Repair(w.t.Context(), admin.RepairParams{})
		assert.NoError(w.t, err)
	}
}

// declareRoute declares what a delay to a queue needs, and no more.
func (w *world) declareRoute(wait time.Duration, queue string) *plan.Route {
	config := plan.DefaultConfig()
	config.Prefix = plan.Prefix(w.Prefix)
	route, err := plan.NewPlanner(config).Route(wait, plan.Destination{Mode: plan.Hold, Key: queue}, false)
	require.NoError(w.t, err)
	ch := w.Channel()
	for _, hop := range route.Hops() {
		for _, o := range config.Prefix.HopObjects(hop) {
			require.NoError(w.t, declare.On(ch, o))
		}
	}
	return &route
}
