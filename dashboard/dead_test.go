package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

func TestFiltersSelectAsTheCommandsDo(t *testing.T) {
	s := newSite(t)
	a := letter("a", "GET /orders/17:\nconnection refused")
	a.Delivery.RoutingKey = "tenant.7.placed"
	a.At = time.Now().Add(-3 * time.Hour)
	b := letter("b", "GET /orders/4711:\nconnection refused")
	b.Handler = "bill"
	b.Delivery.Headers["tenant"] = "a=b"
	c := letter("c", "no stock")
	c.Cause = millpond.CauseExpired
	s.bury("orders", a, b, c)

	for query, want := range map[string][]string{
		"":                                 {"a", "b", "c"},
		"reason=REFUSED&uuid=&cause=":      {"a", "b"},
		"routing-key=tenant.7.%23":         {"a"},
		"handler=+bill+":                   {"b"},
		"metadata=tenant%3Da%3Db":          {"b"},
		"payload=of+C":                     {"c"},
		"cause=expired":                    {"c"},
		"uuid=a&uuid=c":                    {"a", "c"},
		"older-than=2+h":                   {"a"},
		"newer-than=90+min&reason=refused": {"b"},
	} {
		assert.Equal(t, want, s.get("dead/orders?"+query).uuids(), query)
	}
	assert.Contains(t, s.get("dead/orders?handler=none").text, "No letter matches")
	for query, want := range map[string]string{
		"older-than=soon": `"soon" is not a duration`, "newer-than=0": "would select everything", "metadata=tenant": "key=value",
		"cause=bad": "use one of failed", "group=%21": "choose the group again", "reason=a&reason=b": "given twice",
	} {
		for _, path := range []string{"dead/orders?", "dead/orders/purge?"} {
			p := s.get(path + query)
			assert.Equal(t, http.StatusBadRequest, p.status, query)
			assert.Contains(t, p.text, want)
		}
	}
	assert.Equal(t, []string{"a", "b"}, s.get("dead/orders").follow("GET /orders/*").uuids(), "a group of reasons")
	assert.Equal(t, []string{"b"}, s.get("dead/orders").follow("b").follow("a=b").uuids(), "a letter's metadata")
}

func TestALetterShowsJSONLaidOutAndBinaryAsHex(t *testing.T) {
	s := newSite(t)
	asJSON := letter("json", "why")
	asJSON.Delivery.Body = []byte(`{"id":12345678901234567890,"tags":[]}`)
	binary := letter("binary", "why")
	binary.Delivery.Body = []byte("\xff\x00ok")
	s.bury("orders", asJSON, binary)

	list := s.get("dead/orders")
	assert.Contains(t, list.follow("json").html, "{\n  <span class=\"json-key\">&#34;id&#34;</span>: <span class=\"json-literal\">12345678901234567890</span>,\n")
	assert.Contains(t, list.follow("binary").text, "00000000 ff 00 6f 6b |..ok|")
	assert.Equal(t, http.StatusNotFound, s.get("dead/orders/letters/gone").status)
}

func TestBrowsingALargeQueueLeavesEveryLetterInOrderForAnotherReader(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(1500)
	s.bury("orders", letters...)

	s.send(http.MethodGet, s.home+"dead/orders", nil)
	assert.Equal(t, uuids, s.stored("orders"), "while the page is still reading")
	first := s.get("dead/orders")
	assert.Contains(t, first.text, "1,500 order *: timeout")
	assert.Equal(t, uuids[:50], first.uuids())
	assert.Equal(t, uuids[50:100], first.follow("Newer").uuids())
	assert.Equal(t, uuids[1450:], s.get("dead/orders?page=30").uuids())
	assert.Equal(t, uuids[1450:], s.get("dead/orders?page=99999999999").uuids(), "beyond the end")
	assert.Equal(t, uuids, s.stored("orders"))

	s.bury("orders", letter("late", "why"))
	assert.Contains(t, s.get("dead/orders").text, "1,500 dead letters, as read")
	assert.Contains(t, first.follow("Read again").text, "1,501 dead letters")
	assert.Contains(t, first.follow("order *").follow("Purge").confirm().text, "Purged 1,500 dead letters")
	assert.Equal(t, []string{"late"}, s.get("dead/orders").uuids())
}

func TestASmallQueueIsAlwaysShownAsItIsNow(t *testing.T) {
	s := newSite(t)
	s.declare("orders")
	assert.Contains(t, s.get("dead/orders").text, "No dead letters")
	s.bury("orders", letter("a", "why"))
	assert.Equal(t, []string{"a"}, s.get("dead/orders.dead").uuids())
	assert.Contains(t, s.get("dead/ordres").shows("Did you mean orders?").text, "There is no queue named ordres")
}

func TestActionsWorkOnOneLetterASelectionAndAFilter(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(8)
	letters[6].Reason = "no stock"
	s.bury("orders", letters...)
	list := s.get("dead/orders")
	_, ids := list.listed()

	assert.Contains(t, list.follow(uuids[0]).follow("Requeue").confirm().text, "Requeued 1 dead letter of orders")
	s.AwaitReady("orders", 1)
	selection := url.Values{"selection": {"1"}, "id": ids[1:3]}.Encode()
	assert.Equal(t, 2, strings.Count(s.get("dead/orders/export?"+selection).html, "\n"))
	question := s.get("dead/orders/purge?" + selection)
	assert.Contains(t, question.text, "Purge 2 dead letters of orders?")
	assert.Contains(t, question.confirm().text, "Purged 2 dead letters of orders")
	assert.Contains(t, s.get("dead/orders/purge?selection=1").text, "No letter is selected")

	matching := s.get("dead/orders?reason=timeout")
	export := matching.follow("Export")
	assert.Contains(t, export.header.Get("Content-Disposition"), "attachment")
	assert.Contains(t, matching.follow("Requeue matching").post(url.Values{"spread": {"300 ms"}}).settled().text, "Requeued 4 dead letters")
	assert.Equal(t, uuids[6:7], s.stored("orders"))
	s.AwaitReady("orders", 5)

	imported, err := s.store().Import(t.Context(), "orders", strings.NewReader(export.html), millpond.ImportParams{})
	require.NoError(t, err)
	assert.Equal(t, 4, imported)
}

func TestAPurgeDeletesOnlyTheLettersThatWereAskedAbout(t *testing.T) {
	s := newSite(t)
	s.bury("orders", letter("a", "why"), letter("b", "why"))
	question := s.get("dead/orders").follow("Purge")
	s.bury("orders", letter("c", "why"), letter("d", "why"))
	assert.Contains(t, question.confirm().text, "Purged 2 dead letters")
	assert.Equal(t, []string{"c", "d"}, s.stored("orders"))

	assert.Contains(t, question.confirm().text, "Purged 2 dead letters", "the same answer, sent again")
	assert.Equal(t, http.StatusBadRequest, s.send(http.MethodPost, s.home+"dead/orders/purge", nil).status, "no question was asked")
	assert.Equal(t, []string{"c", "d"}, s.stored("orders"))
}

func TestLongWorkShowsOnEveryPageAndCanBeStopped(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(3)
	s.bury("orders", letters...)
	question := s.get("dead/orders").follow("Purge")
	// The work lasts for as long as someone else holds a letter.
	other := s.Channel()
	s.Eventually("a letter is taken", func() bool {
		_, taken, err := other.Get("orders.dead", false)
		return err == nil && taken
	})

	running := question.post(url.Values{})
	assert.Contains(t, running.text, "Purging 3 dead letters of orders")
	assert.Contains(t, running.html, "<progress")
	assert.Equal(t, running.url, question.post(url.Values{}).url, "a double click")
	assert.Contains(t, s.send(http.MethodGet, s.home+"dead", nil).text, "Watch or stop it")
	assert.Contains(t, running.confirm().text, "Purged 0 of 3 dead letters of orders It was stopped")
	require.NoError(t, other.Close())
	assert.ElementsMatch(t, uuids, s.stored("orders"))
}

func TestARequeueIntoAFullQueueSaysHowFarItCame(t *testing.T) {
	s := newSite(t)
	s.declare("orders", amqp091.Table{"x-max-length": int64(2), "x-overflow": "reject-publish"})
	letters, _ := many(5)
	require.NoError(t, s.store().Add(t.Context(), "orders", letters...))
	assert.Contains(t, s.get("dead/orders").follow("Requeue all").confirm().text, "Requeued 2 of 5 dead letters of orders The queue is full")
	assert.Len(t, s.stored("orders"), 3)
}

func TestAnyQueueNameHasAPageThatItsLinksReach(t *testing.T) {
	s := newSite(t)
	names := []string{"a/b c?d#e%2F&f", "..", "/", "old.dead", "заказы"}
	for _, name := range names {
		s.bury(name, letter("of "+name, "why"))
	}
	queues := s.get("dead").shows("заказы")
	for _, name := range names {
		assert.Equal(t, []string{"of " + name}, queues.follow(name).uuids())
	}
	assert.Contains(t, queues.follow(names[0]).follow("Purge").confirm().follow("Back to the queue").text, "No dead letters")
}
