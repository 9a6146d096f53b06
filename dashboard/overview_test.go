package dashboard_test

import (
	"fmt"
	"net/http"
	"os"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/components/delay"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

func (s site) publisher(options ...millpond.Option) *millpond.Publisher {
	publisher, err := millpond.NewPublisher(millpond.NewQueueConfig(s.URL), nil, options...)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = publisher.Close() })
	return publisher
}

func delayed(wait time.Duration) *message.Message {
	msg := message.NewMessage(watermill.NewUUID(), nil)
	delay.Message(msg, delay.For(wait))
	return msg
}

func keyed(wait time.Duration, rule schedule.Rule) *message.Message {
	msg := delayed(wait)
	schedule.Message(msg, rule)
	return msg
}

func TestTheOverviewCountsAndNamesTheDispatcherAndTheCure(t *testing.T) {
	s := newSite(t)
	s.bury("orders", letter("a", "why"), letter("b", "why"))
	publisher := s.publisher(millpond.WithFixedDelays(90*time.Minute), millpond.WithoutNativeDelay())
	require.NoError(t, publisher.Publish("orders", delayed(30*time.Minute), delayed(20*time.Minute), delayed(90*time.Minute)))
	require.NoError(t, publisher.Publish("orders", keyed(72*time.Hour, schedule.Latest("k"))))
	require.NoError(t, publisher.Publish("gone", delayed(10*time.Millisecond), delayed(10*time.Millisecond)))

	// The counts and the findings come from separate looks at the broker.
	p := s.get("").shows(`held for queue "gone", which does not exist`).shows("Held 2 ").shows("Keyed 1 ").shows("Waiting 4 ")
	for _, text := range []string{
		"Parked 0 ", "Keyed 1 ", "Dead 2 ", "2 messages due within 1h", "1 message due within 6h", "1 message due within 7d",
		fmt.Sprintf("process %d", os.Getpid()), "Declare it",
	} {
		assert.Contains(t, p.text, text)
	}
}

func TestWithoutTheManagementAPIUnknownIsNotShownAsZero(t *testing.T) {
	s := newSite(t, withoutAPI)
	s.bury("orders", letter("a", "why"))
	require.NoError(t, s.publisher(millpond.WithoutNativeDelay()).Publish("orders", delayed(time.Hour), keyed(time.Hour, schedule.Latest("k"))))

	p := s.get("").shows("Waiting about 2")
	for _, text := range []string{"The management API is away", "Held unknown", "Keyed unknown", "Dead unknown", "Parked 0"} {
		assert.Contains(t, p.text, text)
	}
	assert.Equal(t, []string{"a"}, s.get("dead?queue=orders").uuids())
	assert.Contains(t, s.get("scheduled").text, "The management API is away")
	assert.Contains(t, s.get("scheduled?topic=orders").text, "k orders in 60 min")
	named := s.with(withoutAPI, func(c *dashboard.Config) { c.Queues = []string{"orders"} })
	named.get("").shows("Dead 1 or more")
}

func TestPagesComeBackWithTheBroker(t *testing.T) {
	s := newSite(t)
	s.bury("orders", letter("a", "why"))
	proxy := brokertest.NewProxy(t, s.URL)
	back := proxy.Away()
	s = s.with(func(c *dashboard.Config) { c.Broker.Connection.AmqpURI = proxy.URL })
	for range 2 {
		overview := s.get("").shows("The broker is away")
		letters := s.get("dead/orders").shows("The broker is away")
		back()
		overview.shows("Dead 1 ")
		letters.shows("body of a")
		back = proxy.Away()
	}
}

func TestAStuckDispatcherDoesNotHoldTheOverviewUp(t *testing.T) {
	s := newSite(t, func(c *dashboard.Config) { c.Broker.Timeout = time.Hour })
	s.bury("orders", letter("a", "why"))
	s.stick("orders")
	p := s.send(http.MethodGet, s.home, nil).shows("Its dispatcher has not answered")
	assert.Contains(t, p.text, "Keyed unknown")
	assert.Contains(t, p.text, "Dead 1 ")
}

func TestHeldMessagesAreNeverSummedUpAsNoProblems(t *testing.T) {
	s := newSite(t)
	s.declare("full", amqp091.Table{"x-max-length": 0, "x-overflow": "reject-publish"})
	publisher := s.publisher()
	require.NoError(t, publisher.Publish("full", delayed(time.Hour)))
	p := s.get("").shows("No problems found")
	require.NoError(t, publisher.Publish("full", delayed(10*time.Millisecond)))
	assert.NotContains(t, p.shows("Held 1 ").text, "No problems found", "before the next diagnosis")
	assert.NotContains(t, s.with().get("").shows(`1 message held for queue "full"`).text, "No problems found")
}

func TestEachKeyedMessageCountsOnceAtItsDueTimeUntilItIsCancelled(t *testing.T) {
	s := newSite(t)
	publisher := s.publisher()
	var orders []*message.Message
	for i := range 500 {
		orders = append(orders, keyed(time.Duration(2+i%2*70)*time.Hour, schedule.Latest(fmt.Sprint("order-", i))))
	}
	require.NoError(t, publisher.Publish("orders", append(orders, delayed(50*time.Hour), delayed(240*time.Hour))...))
	p := s.get("").shows("Waiting 502 ")
	for _, text := range []string{"250 messages due within 6h", "251 messages due within 7d", "1 message due within 30d", "orders 500 waiting"} {
		assert.Contains(t, p.text, text)
	}
	cancelled, err := publisher.CancelAll(t.Context(), "orders", "order-")
	require.NoError(t, err)
	require.Equal(t, 500, cancelled)
	assert.Contains(t, p.shows("Waiting 2 ").text, " 0 messages due within 6h")
}
