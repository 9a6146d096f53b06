package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/millpond-go/millpond"
)

// purge deletes letters as another operator would.
func (s site) purge(queue string, uuids ...string) {
	n, err := s.store().Purge(s.t.Context(), queue, millpond.DeadLetterFilter{UUIDs: uuids})
	require.NoError(s.t, err)
	require.Equal(s.t, len(uuids), n)
}

func TestExportFirstSavesTheVeryLettersThatThePurgeDeletes(t *testing.T) {
	s := newSite(t)
	s.declare("orders")
	// One letter leaves the filter's window every 100 ms.
	letters, _ := many(600)
	for i := range letters {
		letters[i].At = time.Now().Add(time.Duration(i)*100*time.Millisecond - 2*time.Minute)
	}
	s.bury("orders", letters...)
	question := s.get("dead/orders/purge?newer-than=2+minutes")
	s.bury("orders", letter("late", "why"))
	time.Sleep(300 * time.Millisecond)

	export := question.follow("export first")
	question.confirm()
	left := s.stored("orders")
	assert.Contains(t, left, "late")
	assert.Equal(t, len(letters)+1-len(left), strings.Count(export.html, "\n"))
	assert.Greater(t, strings.Count(export.html, "\n"), 100)
	for _, uuid := range left {
		assert.NotContains(t, export.html, `"`+uuid+`"`)
	}
	assert.Equal(t, http.StatusConflict, question.follow("export first").status, "once they have gone")
}

func TestAQuestionNamesItsLettersAndIsVoidOnceOneHasGone(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(60)
	s.bury("orders", letters...)
	question := s.get("dead/orders/purge")
	assert.Regexp(t, "m00000 .* order 0: timeout .* m00049 .* and 10 more", question.text)

	s.purge("orders", uuids[0])
	refused := question.confirm()
	assert.Contains(t, refused.text, "Purged 0 of 60 dead letters of orders These are no longer the letters that you were asked about")
	assert.Equal(t, uuids[1:], s.stored("orders"))
	assert.Contains(t, refused.follow("Try again").text, "Purge 59 dead letters")
}

func TestALargeQueueIsReadAgainForAQuestionAnExportAndANewLetter(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(1001)
	s.bury("orders", letters...)
	s.bury("other", letter("new", "why"))
	list := s.get("dead/orders")
	_, ids := list.listed()
	assert.Contains(t, list.follow(uuids[0]).text, "as read")

	for moved, err := range s.store().List(t.Context(), "other", millpond.DeadLetterFilter{}) {
		require.NoError(t, err)
		s.bury("orders", moved)
		assert.Contains(t, s.get("dead/orders/letters/"+moved.ID()).text, "body of new")
	}

	s.purge("orders", uuids[0])
	both := url.Values{"id": ids[:2]}.Encode()
	assert.Contains(t, s.get("dead/orders/purge?"+both).text, "Purge 1 dead letter of orders? You selected 2, of which 1 is no longer in the queue")
	partial := s.get("dead/orders/export?" + both)
	assert.Contains(t, partial.text, "1 of the 2 selected letters can no longer be exported")
	assert.Equal(t, 1, strings.Count(partial.follow("Export the rest").html, "\n"))
	for _, gone := range []string{"id=" + ids[0], "uuid=" + uuids[0]} {
		assert.Contains(t, s.get("dead/orders/export?"+gone).text, "There is nothing to export")
	}
}

func TestAPacedRequeueShowsUntilItIsStoppedAndNoOtherActionJoinsIt(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(10)
	s.bury("orders", letters...)
	running := s.get("dead/orders/requeue").post(url.Values{"spread": {"6 h"}}).shows("Requeuing: 1 of 10")
	list := s.get("dead/orders")
	assert.Contains(t, list.text, "Requeuing 10 dead letters of orders over 6 h, 1 so far")
	assert.Equal(t, uuids[1:], list.uuids())

	second := list.follow("Requeue all").confirm()
	assert.Contains(t, second.text, "Requeued 0 of 9 dead letters of orders Another action is at work on some of these letters")
	assert.Contains(t, running.confirm().text, "Requeued 1 of 10 dead letters of orders It was stopped")
	assert.Equal(t, uuids[1:], s.stored("orders"))
	assert.Equal(t, 1, s.Ready("orders"))
	assert.NotContains(t, s.get("dead/orders").text, "Requeuing")
}

func TestTheFilterTheOrderAndThePageOutlastALetterAndAnAction(t *testing.T) {
	s := newSite(t)
	letters, uuids := many(52)
	s.bury("orders", append(letters, letter("other", "no stock"))...)
	second := s.get("dead/orders?reason=timeout").follow("Show the newest").follow("Older")
	require.Equal(t, []string{uuids[1], uuids[0]}, second.uuids())
	assert.Equal(t, second.url, second.follow(uuids[1]).follow("orders").url)
	assert.Equal(t, second.url, second.follow("Purge").follow("Cancel").url)

	second = second.follow(uuids[1]).follow("Purge").confirm().follow("Back to the queue")
	require.Equal(t, uuids[:1], second.uuids())
	first := second.follow(uuids[0]).follow("Requeue").confirm().follow("Back to the queue")
	assert.Equal(t, "order=newest&reason=timeout", first.url.RawQuery, "the page before one that is now empty")
	assert.Equal(t, uuids[51], first.uuids()[0])
}

func TestLettersAreCountedByStatusAndByRoutingKey(t *testing.T) {
	s := newSite(t)
	var letters []millpond.DeadLetter
	for i, reason := range []string{"tenant acme: charge\nstatus 503", "tenant globex: charge\nstatus 503", "tenant acme: charge\nstatus 401"} {
		letters = append(letters, letter(string(rune('a'+i)), reason))
		letters[i].Delivery.RoutingKey = []string{"paid", "late"}[i%2]
	}
	s.bury("orders", letters...)
	list := s.get("dead/orders")
	assert.Regexp(t, `2 tenant \*: charge; status 503 .* 1 tenant acme: charge; status 401 .* Routing keys 2 paid 1 late`, list.text)
	assert.Equal(t, []string{"a", "b"}, list.follow("tenant *").uuids())
	assert.Equal(t, []string{"a", "c"}, list.follow("paid").uuids())
}

func TestARequeueToADeletedQueueSaysWhatToDo(t *testing.T) {
	s := newSite(t)
	s.bury("orders", letter("a", "why"))
	_, err := s.Channel().QueueDelete("orders", false, false, false)
	require.NoError(t, err)
	failed := s.get("dead/orders/requeue").confirm()
	assert.Contains(t, failed.text, "There is no queue named orders. Start its subscriber")
	assert.NotContains(t, failed.text, "NOT_FOUND")
}
