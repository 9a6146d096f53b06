package admin

import (
	"context"
	"os"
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
	"github.com/millpond-go/millpond/internal/declare"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/internal/plan"
	"github.com/millpond-go/millpond/schedule"
)

// Most of what needs a broker is tested through the built command, in cmd/millpond.

func TestMain(m *testing.M) { os.Exit(brokertest.Run(m)) }

func newClient(t *testing.T, url, management string, timeout time.Duration) *Client {
	client, err := NewClient(Config{Connection: amqp.ConnectionConfig{AmqpURI: url}, ManagementURL: management, Timeout: timeout})
	require.NoError(t, err)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestAFrozenBrokerCostsOneTimeoutAndNotOneForEachName(t *testing.T) {
	t.Parallel()
	env := brokertest.Managed(t)
	proxy := brokertest.NewProxy(t, env.URL)
	client := newClient(t, proxy.URL, env.ManagementURL, time.Second)
	var s *survey
	env.Eventually("a connection", func() bool {
		s, _ = client.newSurvey(t.Context())
		return s != nil
	})
	defer proxy.Stall()()
	// Some 430 names, 8 at a time, would take 54 s.
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	assert.Error(t, s.lookUpKnownNames(ctx, nil))
	assert.NoError(t, ctx.Err())
}

// newInbox declares an inbox, and returns it with a function that counts its dispatchers.
func newInbox(t *testing.T, env *brokertest.Env) (plan.Inbox, func() int) {
	client := newClient(t, env.URL, env.ManagementURL, 0)
	in := client.prefix.InboxOf(plan.Destination{Mode: plan.Hold, Key: "orders"})
	s, err := client.newSurvey(t.Context())
	require.NoError(t, err)
	require.NoError(t, declare.Objects(t.Context(), s.link, client.prefix, in.Objects()...))
	return in, func() int {
		q := &queueInfo{}
		q.Name = in.Name()
		require.NoError(t, s.count(t.Context(), q))
		return q.Consumers
	}
}

func TestAConsumerThatOnlyPassesByIsNoDispatcher(t *testing.T) {
	t.Parallel()
	env := brokertest.Managed(t)
	in, dispatchers := newInbox(t, env)

	ch := env.Channel()
	_, err := ch.Consume(in.Name(), "renewal", false, false, false, false, nil)
	require.NoError(t, err)
	time.AfterFunc(renewalLasts/10, func() { _ = ch.Cancel("renewal", false) })
	assert.Zero(t, dispatchers())
}

func TestAnInboxWithABacklogHasADispatcherOnlyIfItsIndexStaysHeld(t *testing.T) {
	t.Parallel()
	env := brokertest.Managed(t)
	in, dispatchers := newInbox(t, env)
	ch := env.Channel()
	require.NoError(t, ch.Qos(1, 0, false))
	for range 2 {
		require.NoError(t, ch.Publish("", in.Name(), false, false, amqp091.Publishing{}))
	}
	env.AwaitReady(in.Name(), 2)
	consume := func(queue, tag string) {
		_, err := ch.Consume(queue, tag, false, false, false, false, nil)
		require.NoError(t, err)
	}

	// A renewal stays on the inbox, and only passes by its empty index.
	consume(in.Name(), "stays")
	consume(in.Index(), "passes")
	time.AfterFunc(renewalLasts/10, func() { _ = ch.Cancel("passes", false) })
	assert.Zero(t, dispatchers())

	consume(in.Index(), "dispatcher")
	assert.Equal(t, 1, dispatchers())
}

func TestACountThatFollowsAPublishAtOnceIsExact(t *testing.T) {
	t.Parallel()
	env := brokertest.Managed(t)
	client := newClient(t, env.URL, env.ManagementURL, 0)
	publisher, err := millpond.NewPublisher(millpond.NewQueueConfig(env.URL), nil, millpond.WithoutDispatching())
	require.NoError(t, err)
	defer publisher.Close()
	var batch []*message.Message
	for i := range 40 {
		msg := message.NewMessage(strconv.Itoa(i), nil)
		delay.Message(msg, delay.For(time.Duration(2+i%4)*25*time.Hour))
		if i >= 10 {
			schedule.Message(msg, schedule.Latest(msg.UUID))
		}
		batch = append(batch, msg)
	}
	require.NoError(t, publisher.Publish("orders", batch...))
	// Standing in puts the carriers into rungs that do not exist yet when the vhost is surveyed.
	client.standIn = true
	status, err := client.Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 40, status.Waiting)
}
