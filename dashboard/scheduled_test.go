package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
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

var cancelLink = regexp.MustCompile(`href="([^"]*scheduled/cancel\?[^"]*)"`)

// cancelFirst opens the question about the list's first key.
func (p page) cancelFirst() page {
	p.site.t.Helper()
	link := cancelLink.FindStringSubmatch(p.html)
	require.NotNil(p.site.t, link, p.text)
	return p.site.send(http.MethodGet, p.resolve(link[1]), nil)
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
	assert.Contains(t, recurring.cancelFirst().confirm().text, "No key was found")
}

func TestACancelLeadsBackToTheSameSearchAndPage(t *testing.T) {
	s := newSite(t)
	publisher := s.publisher()
	var orders []*message.Message
	for i := range 52 {
		orders = append(orders, keyed(time.Duration(100+i)*time.Minute, schedule.Latest(fmt.Sprintf("order-%02d", i))))
	}
	require.NoError(t, publisher.Publish("timeouts", append(orders, keyed(time.Hour, schedule.Latest("other")))...))

	question := s.get("scheduled?search=order&page=2").shows("51 to 52 of 52").cancelFirst()
	assert.Contains(t, question.follow("Keep it").text, "51 to 52 of 52")
	after := question.confirm()
	assert.Regexp(t, "Cancelled order-50.* 51 to 51 of 51", after.text)
	assert.Contains(t, question.confirm().text, "Cancelled order-50", "a double click")
	_, err := publisher.Lookup(t.Context(), "timeouts", "order-50")
	assert.ErrorIs(t, err, schedule.ErrNotFound)
	assert.Regexp(t, "Cancelled order-51.* 1 to 50 of 50", after.cancelFirst().confirm().text, "the page is gone")
}

func TestAKeyThatIsUnderTwoExchangesIsCancelledWhereItWasChosen(t *testing.T) {
	s := newSite(t)
	queue := s.publisher()
	require.NoError(t, queue.Publish("orders", keyed(2*time.Hour, schedule.Latest("k"))))
	require.NoError(t, s.onExchange().Publish("orders", keyed(time.Hour, schedule.Latest("k"))))
	question := s.get("scheduled").shows("of 2,").cancelFirst()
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
	assert.Contains(t, found.cancelFirst().confirm().text, "Cancelled there")
}

func TestAStuckDispatcherHidesOnlyItsOwnKeys(t *testing.T) {
	s := newSite(t)
	s.stick("payments")
	require.NoError(t, s.publisher().Publish("orders", keyed(time.Hour, schedule.Latest("order-1"))))
	p := s.get("scheduled?topic=orders").shows("order-1 orders")
	assert.Contains(t, p.text, `the keys of queue "payments": their dispatcher does not answer`)
	assert.Contains(t, p.cancelFirst().confirm().text, "Cancelled order-1")
}

func TestAFailedCancelSaysThatItIsNotTriedAgain(t *testing.T) {
	s := newSite(t)
	require.NoError(t, s.publisher().Publish("orders", keyed(time.Hour, schedule.Latest("k"))))
	proxy := brokertest.NewProxy(t, s.URL)
	s = s.with(func(c *dashboard.Config) { c.Broker.Connection.AmqpURI = proxy.URL })
	question := s.get("scheduled").shows("of 1,").cancelFirst()
	back := proxy.Away()
	failed := question.confirm()
	assert.Equal(t, http.StatusServiceUnavailable, failed.status)
	assert.Contains(t, failed.text, "it is not tried again")
	assert.NotContains(t, failed.text, "This page keeps trying")
	back()
	assert.Contains(t, failed.follow("Look at the key again").follow("Cancel").confirm().text, "Cancelled k")
}

func TestAQuestionThatWasLeftOpenTouchesNoMessageThatHasTakenTheKey(t *testing.T) {
	s := newSite(t)
	s.declare("orders")
	publisher := s.publisher()
	publish := func() {
		msg := keyed(time.Hour, schedule.Latest("k"))
		msg.UUID = "the same each time"
		require.NoError(t, publisher.Publish("orders", msg))
	}
	publish()
	for _, action := range []string{"cancel", "run", "move"} {
		question := s.get("scheduled/" + action + "?topic=orders&key=k").shows("1 message")
		publish()
		assert.Contains(t, question.post(url.Values{"due": {"5 days"}}).text, "k has changed since you were asked", action)
		entry, err := publisher.Lookup(t.Context(), "orders", "k")
		require.NoError(t, err, action)
		assert.WithinDuration(t, time.Now().Add(time.Hour), entry.Due, 10*time.Minute)
	}
}

func TestAScheduleThatTicksMeanwhileIsStillTheOneThatWasShown(t *testing.T) {
	s := newSite(t)
	s.declare("orders")
	require.NoError(t, s.publisher().Publish("orders", keyed(0, schedule.Every("k", 200*time.Millisecond))))
	question := s.get("scheduled/cancel?topic=orders&key=k").shows("Cancel 1 recurring schedule?")
	before := s.Ready("orders")
	s.Eventually("two more ticks", func() bool { return s.Ready("orders") >= before+2 })
	assert.Contains(t, question.confirm().text, "Cancelled k")
}

func TestAPendingMessageIsShownInFullMovedAndRun(t *testing.T) {
	s := newSite(t)
	s.declare("orders")
	publisher := s.publisher()
	msg := keyed(time.Hour, schedule.Latest("order-1"))
	msg.Payload = []byte(`{"note":"<b>gift</b>"}`)
	msg.Metadata.Set("tenant", "acme")
	large := keyed(2*time.Hour, schedule.Latest("large"))
	large.Payload = make([]byte, 64<<10)
	require.NoError(t, publisher.Publish("orders", msg, large))

	p := s.get("scheduled").shows("of 2,").follow("order-1").shows("tenant acme")
	assert.Contains(t, p.text, "<b>gift</b>")
	question := p.follow("Move")
	for typed, says := range map[string]string{"2001-01-31": "is in the past", "01/02/2033": "ambiguous", "soon": "not a date"} {
		assert.Contains(t, question.post(url.Values{"due": {typed}}).text, says)
	}
	year := time.Now().Year() + 2
	assert.Contains(t, question.post(url.Values{"due": {fmt.Sprint("31 Jan ", year, " 9am")}, "zone": {"Asia/Tokyo"}}).text, "Moved order-1")
	entry, err := publisher.Lookup(t.Context(), "orders", "order-1")
	require.NoError(t, err)
	assert.Equal(t, time.Date(year, 1, 31, 0, 0, 0, 0, time.UTC), entry.Due.UTC())

	assert.Contains(t, p.follow("Run now").confirm().text, "Released order-1")
	s.AwaitReady("orders", 1)

	p = s.get("scheduled").shows("of 1,").follow("large").shows("16 KiB")
	assert.NotContains(t, p.text, "Run now")
	assert.Contains(t, p.follow("Move").post(url.Values{"due": {"in 10 minutes"}}).text, "That cannot be done to large")
}

func TestASearchOrASelectionIsCancelledAsItWasShown(t *testing.T) {
	s := newSite(t)
	publisher := s.publisher()
	publish := func(keys ...string) {
		var batch []*message.Message
		for _, key := range keys {
			batch = append(batch, keyed(time.Hour, schedule.Latest(key)))
		}
		require.NoError(t, publisher.Publish("orders", batch...))
	}
	keys := []string{"other-1", "other-2"}
	for i := range 120 {
		keys = append(keys, fmt.Sprint(i, "-acme"))
	}
	publish(keys...)
	question := s.get("scheduled?search=ACME").shows("of 120,").follow("Cancel all 120").shows("Cancel 120 keys?")
	publish("7-acme", "new-acme")
	assert.Regexp(t, "Cancelled 119 of 120 keys.* 1 to 2 of 2,", question.confirm().text)
	assert.Contains(t, question.confirm().text, "Cancelled 119 of 120 keys", "a double click")

	id := regexp.MustCompile(`name="id" value="(\w+)" aria-label="Select other-2"`).FindStringSubmatch(s.get("scheduled").shows("of 4,").html)[1]
	assert.Contains(t, s.get("scheduled/cancel-many?selection=1").text, "No key is selected")
	after := s.get("scheduled/cancel-many?selection=1&id=" + id).shows("Cancel 1 key?").confirm()
	assert.Regexp(t, "Cancelled 1 key.* of 3,", after.text)
	assert.NotContains(t, after.text, "other-2")
}

func TestALineIsShownWithItsLengthAndCancelledWhole(t *testing.T) {
	s := newSite(t)
	s.declare("hooks")
	publisher := s.publisher()
	for range 5 {
		require.NoError(t, publisher.Publish("hooks", keyed(0, schedule.InOrder("acme"))))
	}
	s.AwaitReady("hooks", 1)
	overview := s.get("").shows("Longest lines acme hooks 1 out, 4 waiting").shows("Waiting 4 ")
	s.get("scheduled").shows("out 4 behind")
	question := overview.follow("acme").shows("the one that runs next").follow("Cancel").shows("Cancel 1 message and the 4 behind it?")
	assert.NotContains(t, question.confirm().shows("Cancelled acme").text, "behind")
}
