package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wire"
)

// letterPage is one dead letter in full.
type letterPage struct {
	// selection has this letter ticked.
	selection
	Letter          millpond.DeadLetter
	Age             snapshotAge
	Facts, Metadata []fact
	Payload         payload
}

// fact is a line of a letter's page.
type fact struct {
	Name, Value string
	// Address, if set, lists the letters that share it.
	Address string
}

func (d *Dashboard) showLetter(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	p := letterPage{selection: selection{Queue: queueOf(r), List: listingOf(r.URL.Query()), Ticked: []string{id}}}
	if d.readAgain(w, r, p.ownAddress(linksFrom(r))) {
		return
	}
	recent := d.snapshots.recent(p.Queue)
	defer recent.release()
	if d.showLetterFrom(w, r, recent, p) {
		return
	}
	// The letter may be newer than that snapshot.
	current := d.snapshots.current(p.Queue)
	defer current.release()
	if d.showLetterFrom(w, r, current, p) {
		return
	}
	current.shown.Store(true)
	d.showNotice(w, r, deadSection, notice{
		status: http.StatusNotFound, Icon: "search", Heading: "This letter is no longer here", Text: "It has been requeued or purged, or has expired.",
		Links: []link{{"Back to the queue", p.Back(linksFrom(r))}},
	})
}

func (p letterPage) ownAddress(to links) string {
	return to.Queue(p.Queue) + "/letters/" + url.PathEscape(p.Ticked[0])
}

// showLetterFrom answers the request, unless the letter is not in the snapshot.
func (d *Dashboard) showLetterFrom(w http.ResponseWriter, r *http.Request, c *cachedSnapshot, p letterPage) bool {
	if !d.awaitSnapshot(w, r, c) {
		return true
	}
	to := linksFrom(r)
	for letter, err := range c.opening.value.List(r.Context(), millpond.DeadLetterFilter{IDs: p.Ticked, Limit: 1}) {
		switch {
		case r.Context().Err() != nil: // The visitor has gone, and the snapshot is as good as before.
		case err != nil:
			d.showQueueError(w, r, c, err)
		default:
			c.shown.Store(true)
			p.Letter = letter
			p.Age = c.age(p.ownAddress(to), p.List)
			p.Facts = factsOf(letter, to.Queue(p.Queue))
			p.Metadata = metadataOf(letter, to.Queue(p.Queue))
			p.Payload = layOut(letter.Payload())
			render(d, w, r, view{Template: "letter", Title: "Dead letter " + cmp.Or(letter.UUID(), p.Ticked[0]), Section: deadSection}, p)
		}
		return true
	}
	return false
}

func factsOf(l millpond.DeadLetter, address string) []fact {
	d := l.Delivery
	facts := []fact{
		{"Handler", l.Handler, withQuery(address, url.Values{"handler": {l.Handler}})},
		{"Routing key", d.RoutingKey, withQuery(address, url.Values{"routing-key": {d.RoutingKey}})},
		{Name: "Exchange", Value: d.Exchange},
		{Name: "Topic", Value: l.Topic},
		{Name: "Subscriber", Value: l.Subscriber},
		{Name: "Content type", Value: d.ContentType},
		{Name: "Content encoding", Value: d.ContentEncoding},
		{Name: "Message id", Value: d.MessageId},
		{Name: "Correlation id", Value: d.CorrelationId},
		{Name: "Reply to", Value: d.ReplyTo},
		{Name: "Type", Value: d.Type},
		{Name: "App id", Value: d.AppId},
		{Name: "User id", Value: d.UserId},
		{Name: "Expiration", Value: d.Expiration},
	}
	if d.Priority > 0 {
		facts = append(facts, fact{Name: "Priority", Value: strconv.Itoa(int(d.Priority))})
	}
	if !d.Timestamp.IsZero() {
		facts = append(facts, fact{Name: "Timestamp", Value: d.Timestamp.UTC().Format(time.RFC3339)})
	}
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Value == "" })
}

// metadataOf falls back on the headers, which are all that an undecodable letter has.
func metadataOf(l millpond.DeadLetter, address string) (facts []fact) {
	const longestLinked = 200
	values := map[string]string{}
	if l.Message != nil {
		values = l.Message.Metadata
	} else {
		for name, value := range l.Delivery.Headers {
			values[name] = wire.Text(value)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		f := fact{Name: name, Value: values[name]}
		if pair := name + "=" + f.Value; len(pair) <= longestLinked {
			f.Address = withQuery(address, url.Values{metadataParam: {pair}})
		}
		facts = append(facts, f)
	}
	return facts
}
