package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/dashboard"
	"github.com/millpond-go/millpond/internal/dev/brokertest"
	"github.com/millpond-go/millpond/schedule"
)

// stick gives a topic a key, and a dispatcher that never answers.
func (s site) stick(topic string) {
	require.NoError(s.t, s.publisher(millpond.WithoutDispatching()).Publish(topic, keyed(time.Hour, schedule.Latest("k"))))
	for _, part := range []string{".inbox.", ".index."} {
		_, err := s.Channel().Consume(s.Queues(part + topic + ".")[0], "", false, false, false, false, nil)
		require.NoError(s.t, err)
	}
}

// onExchange publishes to the topic exchange "events".
func (s site) onExchange() *millpond.Publisher {
	publisher, err := millpond.NewPublisher(millpond.NewTopicConfig(s.URL, "events", "billing"), nil)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { _ = publisher.Close() })
	return publisher
}

func TestKeysAreCountedSortedByDueTimeAndFoundByAnyPart(t *testing.T) {
	s := newSite(t)
	publisher := s.publisher()
	var orders []*message.Message
	for i := range 60 {
		orders = append(orders, keyed(time.Duration(100-i)*time.Minute, schedule.Latest(fmt.Sprintf("order-%02d", i))))
	}
	require.NoError(t, publisher.Publish("timeouts", orders...))
	require.NoError(t, publisher.Publish("reports", keyed(6*time.Hour, schedule.Every("sales\n&more", 6*time.Hour))))
	require.NoError(t, s.onExchange().Publish("timeouts", keyed(10*time.Minute, schedule.Latest("Caf\u00e9-ORDER"))))

	all := s.get("scheduled").shows("1 to 50 of 62, soonest first")
	assert.Regexp(t, "Caf\u00e9-ORDER timeouts on exchange events .* order-59 .* order-58 ", all.text)
	assert.Regexp(t, "order-00 .* sales.* 51 to 62 of 62", all.follow("Next").text)
	s.get("scheduled?search=DER-1").shows("1 to 10 of 10,")
	s.get("scheduled?search=" + url.QueryEscape(" CAFE\u0301-or")).shows("1 to 1 of 1,")
	recurring := s.get("scheduled?recurring=on").shows("every 6h then in 12 h , in 18 h , in 24 h")
	assert.NotContains(t, recurring.text, "order-")
	assert.Contains(t, recurring.follow("Cancel").confirm().text, "No key was found")
}

func TestACancelLeadsBackToTheSameSearchAndPage(t *testing.T) {
	s := newSite(t)
	publisher := s.publisher()
	var orders []*message.Message
	for i := range 52 {
		orders = append(orders, keyed(time.Duration(100+i)*time.Minute, schedule.Latest(fmt.Sprintf("order-%02d", i))))
	}
	require.NoError(t, publisher.Publish("timeouts", append(orders, keyed(time.Hour, schedule.Latest("other")))...))

	question := s.get("scheduled?search=order&page=2").shows("51 to 52 of 52").follow("Cancel")
	assert.Contains(t, question.follow("Keep it").text, "51 to 52 of 52")
	after := question.confirm()
	assert.Regexp(t, "Cancelled order-50.* 51 to 51 of 51", after.text)
	assert.Contains(t, question.confirm().text, "Cancelled order-50", "a double click")
	_, err := publisher.Lookup(t.Context(), "timeouts", "order-50")
	assert.ErrorIs(t, err, schedule.ErrNotFound)
	assert.Regexp(t, "Cancelled order-51.* 1 to 50 of 50", after.follow("Cancel").confirm().text, "the page is gone")
}

func TestAKeyThatIsUnderTwoExchangesIsCancelledWhereItWasChosen(t *testing.T) {
	s := newSite(t)
	queue := s.publisher()
	require.NoError(t, queue.Publish("orders", keyed(2*time.Hour, schedule.Latest("k"))))
	require.NoError(t, s.onExchange().Publish("orders", keyed(time.Hour, schedule.Latest("k"))))
	question := s.get("scheduled").shows("of 2,").follow("Cancel")
	assert.Contains(t, question.text, "Exchange events")
	assert.NotContains(t, question.confirm().shows("of 1,").text, "on exchange")
	_, err := queue.Lookup(t.Context(), "orders", "k")
	assert.NoError(t, err)
}

func TestAKeyWithNoDispatcherIsUnseenAndLookingReleasesNothing(t *testing.T) {
	s := newSite(t)
	s.declare("orders")
	require.NoError(t, s.publisher(millpond.WithoutDispatching()).Publish("orders", keyed(0, schedule.Latest("k"))))
	overview := s.get("").shows("No dispatcher")
	assert.Contains(t, overview.text, "Keyed unknown")
	assert.NotContains(t, overview.text, ".inbox.", "no hashed name")
	const why = `Could not see the keys of queue "orders": no program dispatches them`
	s.get("scheduled").shows(why).shows("No key was found in what could be seen")
	s.get("scheduled/cancel?topic=orders&key=k").shows(why).shows("k may still be pending")
	assert.Equal(t, 1, s.Ready(s.Queues(".inbox.orders.")[0]))
	assert.Equal(t, 0, s.Ready("orders"))
}

func TestWithoutTheManagementAPIOtherExchangesAreUnseen(t *testing.T) {
	s := newSite(t, withoutAPI)
	require.NoError(t, s.publisher().Publish("orders", keyed(time.Hour, schedule.Latest("here"))))
	require.NoError(t, s.onExchange().Publish("orders", keyed(time.Hour, schedule.Latest("there"))))
	s.get("scheduled?topic=orders").shows("of 1 or more").shows("Could not see the keys under other exchanges")
	s.get("scheduled/cancel?topic=orders&key=there").shows("there may still be pending")
	found := s.get("scheduled?topic=orders&exchange=events").shows("there orders on exchange events")
	assert.NotContains(t, found.text, "Could not see")
	assert.Contains(t, found.follow("Cancel").confirm().text, "Cancelled there")
}

func TestAStuckDispatcherHidesOnlyItsOwnKeys(t *testing.T) {
	s := newSite(t)
	s.stick("payments")
	require.NoError(t, s.publisher().Publish("orders", keyed(time.Hour, schedule.Latest("order-1"))))
	p := s.get("scheduled?topic=orders").shows("order-1 orders")
	assert.Contains(t, p.text, `the keys of queue "payments": their dispatcher does not answer`)
	assert.Contains(t, p.follow("Cancel").confirm().text, "Cancelled order-1")
}

func TestAFailedCancelSaysThatItIsNotTriedAgain(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.publisher().Publish("orders", keyed(time.Hour, schedule.Latest("k"))))
	proxy := brokertest.NewProxy(t, s.URL)
	s = s.with(func(c *dashboard.Config) { c.Broker.Connection.AmqpURI = proxy.URL })
	question := s.get("scheduled").shows("of 1,").follow("Cancel")
	back := proxy.Away()
	failed := question.confirm()
	assert.Equal(t, http.StatusServiceUnavailable, failed.status)
	assert.Contains(t, failed.text, "it is not tried again")
	assert.NotContains(t, failed.text, "This page keeps trying")
	back()
	assert.Contains(t, failed.follow("Look at the key again").shows("Cancel 1 message?").confirm().text, "Cancelled k")
}
