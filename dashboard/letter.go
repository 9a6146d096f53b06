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

func (d *Dashboard) showLetter(r *request, recent *cachedSnapshot) error {
	s, _ := selectionOf(r, r.PathValue("id")) // The list's filter only leads back there.
	if found, err := d.showLetterFrom(r, recent, s); found {
		return err
	}
	// The letter may be newer than that snapshot.
	return d.withSnapshot(r, (*cachedSnapshot).isCurrent, func(r *request, current *cachedSnapshot) error {
		if found, err := d.showLetterFrom(r, current, s); found {
			return err
		}
		current.shown.Store(true)
		return newNotice(http.StatusNotFound, "This letter is no longer here", "It has been requeued or purged, or has expired.", s.back(r.to)...)
	})
}

// showLetterFrom returns false if the snapshot is known to lack the letter, and otherwise what a handler does.
func (d *Dashboard) showLetterFrom(r *request, c *cachedSnapshot, s selection) (bool, error) {
	for letter, err := range c.opening.value.List(r.Context(), millpond.DeadLetterFilter{IDs: s.Ticked, Limit: 1}) {
		switch {
		case r.Context().Err() != nil: // The visitor has gone, and the snapshot is as good as before.
			return true, r.Context().Err()
		case err != nil:
			return true, d.queueError(r, err)
		}
		c.shown.Store(true)
		list := r.to.Queue(s.Queue)
		return true, render(r, view{Template: "letter", Title: "Dead letter " + cmp.Or(letter.UUID(), s.Ticked[0])}, letterPage{
			selection: s, Letter: letter, Age: c.age(s.List),
			Facts: factsOf(letter, list), Metadata: metadataOf(letter, list), Payload: layOut(letter.Payload()),
		})
	}
	return false, nil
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

// metadataOf lists a letter's metadata, or its headers if it cannot be decoded.
// Each item links to the list at address, unless that is empty.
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
		if pair := name + "=" + f.Value; address != "" && len(pair) <= longestLinked {
			f.Address = withQuery(address, url.Values{metadataParam: {pair}})
		}
		facts = append(facts, f)
	}
	return facts
}
