package dashboard

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/schedule"
)

// outcomeUnknown ends the notice of a change that has failed.
const outcomeUnknown = " It is not known whether this took effect, and it is not tried again."

// keyRequest is the key that a page is about, and the list from which it was reached.
type keyRequest struct {
	scope admin.Scope
	key   string
	list  keyList
}

// keyOf takes the names as they are, since they come from a link and not from a keyboard.
func keyOf(r *http.Request) keyRequest {
	query := r.URL.Query()
	list, _ := url.ParseQuery(query.Get(listParam)) // What cannot be read leads back to the whole list.
	return keyRequest{
		scope: admin.Scope{Topic: query.Get("topic"), Exchange: query.Get("exchange"), Inbox: query.Get("inbox"), OnlyDispatched: true},
		key:   query.Get("key"), list: keyListOf(list),
	}
}

// keyPage is a page about one key: its message in full, or a question.
type keyPage struct {
	keyRow
	// Back is the list.
	Back   string
	Action keyAction

	// Metadata and Payload are empty if NotKept says why.
	Metadata []fact
	Payload  payload
	NotKept  string
}

func newKeyPage(r *http.Request, pending admin.Pending) keyPage {
	list := keyOf(r).list
	return keyPage{keyRow: newKeyRow(pending, list), Back: list.On(linksFrom(r).Page("scheduled"))}
}

func (d *Dashboard) showKey(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := d.bounded(r.Context())
	defer cancel()
	k := keyOf(r)
	pending, delivery, err := d.admin.Peek(ctx, k.scope, k.key)
	p := newKeyPage(r, pending)
	switch {
	case errors.Is(err, schedule.ErrNotKept), errors.Is(err, errors.ErrUnsupported):
		p.NotKept = errorText(errors.Unwrap(err))
	case err != nil:
		d.showKeyError(w, r, err)
		return
	default:
		// What the Marshaler cannot read is shown as a dead letter's would be: raw.
		content := millpond.DeadLetter{Delivery: delivery}
		if msg, err := (millpond.Marshaler{Base: d.config.Marshaler}).Unmarshal(delivery); err == nil {
			content.Message = msg
		}
		p.Payload = layOut(content.Payload())
		for _, f := range metadataOf(content, "") {
			p.Metadata = append(p.Metadata, fact{Name: f.Name, Value: f.Value})
		}
	}
	render(d, w, r, view{Template: "key", Title: k.key, Section: scheduledSection}, p)
}

func (d *Dashboard) showKeyError(w http.ResponseWriter, r *http.Request, err error) {
	k := keyOf(r)
	n := explain(err)
	var unseen *admin.UnseenError
	switch {
	case errors.Is(err, schedule.ErrNotFound):
		n = notice{
			status: http.StatusNotFound, Icon: "search", Heading: "Nothing is pending under " + k.key,
			Text: "Its message has been released or cancelled already.",
		}
	case errors.Is(err, admin.ErrReplaced):
		n = notice{
			status: http.StatusConflict, Icon: "search", Heading: k.key + " has changed since you were asked",
			Text: "Its message has been replaced or moved, so nothing was done.",
		}
	case errors.Is(err, schedule.ErrNotKept), errors.Is(err, errors.ErrUnsupported):
		n = notice{status: http.StatusConflict, Icon: "alert", Heading: "That cannot be done to " + k.key, Text: sentence(errorText(errors.Unwrap(err))) + "."}
	case errors.Is(err, admin.ErrAmbiguous):
		n = notice{
			status: http.StatusBadRequest, Icon: "search", Heading: "This key is pending under several exchanges",
			Text: "Choose it from the list, which shows the exchange of each.",
		}
	case errors.As(err, &unseen):
		n = notice{
			status: http.StatusServiceUnavailable, refresh: refreshIdle, Icon: "alert", Heading: k.key + " may still be pending",
			Text: "Nothing was changed. " + "Could not see " + strings.Join(unseen.Unseen, " Nor "),
		}
	case r.Method == http.MethodPost && n.status != http.StatusBadRequest:
		n.Text += outcomeUnknown
	}
	if r.Method == http.MethodPost && n.status != http.StatusNotFound {
		n.Links = []link{{"Look at the key again", withQuery(linksFrom(r).Page("scheduled/key"), r.URL.Query())}}
	}
	n.Links = append(n.Links, link{"Back to the list", k.list.On(linksFrom(r).Page("scheduled"))})
	d.showNotice(w, r, scheduledSection, n)
}
