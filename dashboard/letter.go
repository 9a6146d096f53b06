package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/internal/wire"
)

// letterPage is one dead letter in full.
type letterPage struct {
	Queue  string
	Letter millpond.DeadLetter
	// Only selects this letter.
	Only            criteria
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
	c := d.copies.use(queueOf(r))
	defer c.release()
	if !d.awaitCopy(w, r, c) {
		return
	}
	defer c.shown.Store(true)
	address := linksFrom(r).Queue(c.queue)
	id := r.PathValue("id")
	for letter, err := range c.opening.value.List(r.Context(), millpond.DeadLetterFilter{IDs: []string{id}, Limit: 1}) {
		switch {
		case r.Context().Err() != nil: // The visitor has gone, and the copy is as good as before.
		case err != nil:
			d.showQueueError(w, r, c, err)
		default:
			render(d, w, r, view{Template: "letter", Title: "Dead letter " + cmp.Or(letter.UUID(), id), Section: deadSection}, letterPage{
				Queue: c.queue, Letter: letter, Only: criteria{idParam: {id}},
				Facts: factsOf(letter, address), Metadata: metadataOf(letter, address), Payload: layOut(letter.Payload()),
			})
		}
		return
	}
	d.showNotice(w, r, deadSection, notice{
		status: http.StatusNotFound, Icon: "search", Heading: "This letter is no longer here", Text: "It has been requeued or purged.",
		Links: []link{{"Dead letters of " + c.queue, address}},
	})
}

func factsOf(l millpond.DeadLetter, address string) []fact {
	d := l.Delivery
	facts := []fact{
		{"Handler", l.Handler, criteria{"handler": {l.Handler}}.On(address)},
		{"Routing key", d.RoutingKey, criteria{"routing-key": {d.RoutingKey}}.On(address)},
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
			f.Address = criteria{metadataParam: {pair}}.On(address)
		}
		facts = append(facts, f)
	}
	return facts
}
