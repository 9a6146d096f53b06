package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/schedule"
)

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

// keyPage is a page about one key.
type keyPage struct {
	keyRow
	// Back is the list.
	Back string
}

func (d *Dashboard) askCancel(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := d.bounded(r.Context())
	defer cancel()
	k := keyOf(r)
	pending, err := d.admin.Find(ctx, k.scope, k.key)
	if err != nil {
		d.showKeyError(w, r, err)
		return
	}
	render(d, w, r, view{Template: "cancel", Title: "Cancel " + k.key, Section: scheduledSection},
		keyPage{keyRow: newKeyRow(pending, k.list), Back: k.list.address(linksFrom(r), "", "")})
}

func (d *Dashboard) cancel(w http.ResponseWriter, r *http.Request) {
	k := keyOf(r)
	k.scope.OnlyDispatched = false // A cancel must not fail because the dispatcher has just gone.
	address, err := d.once(r, func(ctx context.Context) (string, error) {
		ctx, cancel := d.bounded(ctx)
		defer cancel()
		cancelled, err := d.admin.Cancel(ctx, k.scope, k.key)
		d.withKeys.forget()
		d.config.Logger.Info("Asked to cancel a key", watermill.LogFields{
			"topic": k.scope.Topic, "key": k.key, "cancelled": cancelled, "from": r.RemoteAddr, "error": errorText(err),
		})
		if err == nil && !cancelled {
			err = schedule.ErrNotFound
		}
		return k.list.address(linksFrom(r), "cancelled", k.key), err
	})
	if err != nil {
		d.showKeyError(w, r, err)
		return
	}
	redirect(w, address)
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
	case errors.Is(err, admin.ErrAmbiguous):
		n = notice{
			status: http.StatusConflict, Icon: "search", Heading: "This key is pending under several exchanges",
			Text: "Choose it from the list, which shows the exchange of each.",
		}
	case errors.As(err, &unseen):
		n = notice{
			status: http.StatusServiceUnavailable, refresh: refreshIdle, Icon: "alert", Heading: k.key + " may still be pending",
			Text: "Nothing was changed. " + "Could not see " + strings.Join(unseen.Unseen, " Nor "),
		}
	case r.Method == http.MethodPost:
		n.Text += " It is not known whether this took effect, and it is not tried again. Look at the key again to see."
	}
	if r.Method == http.MethodPost && n.status >= http.StatusInternalServerError {
		n.Links = []link{{"Look at the key again", withQuery(linksFrom(r).Page("scheduled/cancel"), r.URL.Query())}}
	}
	n.Links = append(n.Links, link{"Back to the list", k.list.address(linksFrom(r), "", "")})
	d.showNotice(w, r, scheduledSection, n)
}
