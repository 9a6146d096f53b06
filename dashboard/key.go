package dashboard

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
	"github.com/millpond-go/millpond/schedule"
)

// keyRequest is the key that a page is about, and the list from which it was reached.
type keyRequest struct {
	scope admin.Scope
	key   string
	list  listing
}

// onKey reads the key for handle, and explains its failure. It takes the names
// as they are, since they come from a link and not from a keyboard.
func onKey(a action, handle func(*request, keyRequest, action) error) handler {
	return func(r *request) error {
		list, _ := url.ParseQuery(r.query.Get(listParam)) // What cannot be read leads back to the whole list.
		k := keyRequest{
			scope: admin.Scope{Topic: r.query.Get("topic"), Exchange: r.query.Get("exchange"), Inbox: r.query.Get("inbox")},
			key:   r.query.Get("key"), list: keyListing(list),
		}
		r.back = backToKeys(r, k.list)
		err := handle(r, k, a)
		if err == nil {
			return nil
		}
		n := k.explain(r, err)
		if r.Method == http.MethodPost && n.status != http.StatusNotFound && n.Links == nil {
			n.Links = []link{{"Look at the key again", withQuery(r.to.Page("scheduled/key"), r.query)}}
		}
		return n
	}
}

func (k keyRequest) explain(r *request, err error) notice {
	var unseen *admin.UnseenError
	switch {
	case errors.Is(err, schedule.ErrNotFound):
		return newNotice(http.StatusNotFound, "Nothing is pending under "+k.key, "Its message has been released or cancelled already.")
	case errors.Is(err, admin.ErrReplaced):
		return newNotice(http.StatusConflict, k.key+" has changed since you were asked", "Its message has been replaced or moved, so nothing was done.")
	case errors.Is(err, schedule.ErrNotKept), errors.Is(err, errors.ErrUnsupported):
		return newNotice(http.StatusConflict, "That cannot be done to "+k.key, sentence(wording.ErrorText(errors.Unwrap(err)))+".")
	case errors.Is(err, admin.ErrAmbiguous):
		return newNotice(http.StatusBadRequest, "This key is pending under several exchanges", "Choose it from the list, which shows the exchange of each.")
	case errors.As(err, &unseen):
		return unavailable(k.key+" may still be pending", "Nothing was changed. Could not see "+strings.Join(unseen.Unseen, " Nor "))
	}
	n := explain(err)
	if r.Method == http.MethodPost && n.status != http.StatusBadRequest {
		n.Text += " It is not known whether this took effect, and it is not tried again."
	}
	return n
}

// keyPage is a page about one key: its message in full, or the question before an action.
type keyPage struct {
	keyRow
	// Back is the list.
	Back   string
	Action action

	// Metadata and Payload are empty if NotKept says why.
	Metadata []fact
	Payload  payload
	NotKept  string
}

// showKey shows the key's message in full, or with an action the question before that.
func (d *Dashboard) showKey(r *request, k keyRequest, a action) error {
	v := view{Template: "key", Title: k.key}
	if a != (action{}) {
		v = view{Template: "key-question", Title: a.Verb + " " + k.key}
	}
	ctx, cancel := d.withTimeout(r.Context())
	defer cancel()
	k.scope.OnlyDispatched = true // Looking must change nothing.
	peeked, err := d.admin.Peek(ctx, k.scope, k.key)
	if err != nil {
		return err
	}
	// What the Marshaler cannot read is shown as a dead letter's would be: raw.
	content := millpond.DeadLetter{Delivery: peeked.Delivery}
	if peeked.NotKept == nil {
		if msg, err := (millpond.Marshaler{Base: d.config.Marshaler}).Unmarshal(peeked.Delivery); err == nil {
			content.Message = msg
		}
	}
	return render(r, v, keyPage{
		keyRow: newKeyRow(peeked.Pending, k.list), Back: k.list.On(r.to.Page("scheduled")), Action: a,
		Metadata: metadataOf(content, ""), Payload: layOut(content.Payload()), NotKept: wording.ErrorText(peeked.NotKept),
	})
}
