package dashboard

import (
	"context"
	"crypto/rand"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/admin"
)

// The keys of a question stay in memory until it is answered, which these bound.
const (
	mostChosenKeys = 50_000
	keptChoices    = 8
)

// namedKeys is how many keys a question lists. It covers any selection.
const namedKeys = pageSize

var errChoiceForgotten = errors.New("this question is no longer known here, so nothing was done")

// cancelManyPage is the question before a selection or a search is cancelled.
type cancelManyPage struct {
	List keyList
	// Choice is the key of Found in Dashboard.chosenKeys.
	Choice string
	Found  admin.Found
	Named  []admin.Pending
	// Gone counts the selected keys that are no longer as they were shown.
	Gone int
}

// chooseKeys finds the ticked messages, or with no ids all that the list's search does.
func (d *Dashboard) chooseKeys(ctx context.Context, list keyList, ids []string) (admin.Found, error) {
	ctx, cancel := d.bounded(ctx)
	defer cancel()
	params := list.params()
	params.Limit = mostChosenKeys
	if len(ids) == 0 {
		params.Offset = 0
		return d.admin.Search(ctx, params)
	}
	// Keys before the ticked ones have come and gone since their page was shown.
	params.Offset = max(params.Offset-mostChosenKeys/2, 0)
	found, err := d.admin.Search(ctx, params)
	found.Keys = slices.Clone(slices.DeleteFunc(found.Keys, func(p admin.Pending) bool { return !slices.Contains(ids, keyRow{Pending: p}.ID()) }))
	found.Total = len(found.Keys)
	return found, err
}

func (d *Dashboard) askCancelMany(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	ids := query["id"]
	p := cancelManyPage{List: keyListOf(query), Choice: rand.Text()}
	n := notice{status: http.StatusBadRequest, Icon: "search", Heading: "No key is selected", Text: "Tick the keys first."}
	if len(ids) > 0 || !query.Has("selection") {
		var err error
		p.Found, err = d.chosenKeys.find(p.Choice, func(ctx context.Context) (admin.Found, error) { return d.chooseKeys(ctx, p.List, ids) }).result(r.Context())
		switch {
		case err != nil:
			n = explain(err)
		case p.Found.Total > mostChosenKeys:
			n.Heading = "That is " + counted(p.Found.Total, "key")
			n.Text = "A page cancels up to " + number(mostChosenKeys) + ". Narrow the search, or run `millpond scheduled cancel TOPIC --prefix START`."
		default:
			p.Named = p.Found.Keys[:min(p.Found.Total, namedKeys)]
			p.Gone = max(len(ids)-p.Found.Total, 0)
			render(d, w, r, view{Template: "key-many", Title: "Cancel keys", Section: scheduledSection}, p)
			return
		}
	}
	n.Links = []link{{"Back to the list", p.List.On(linksFrom(r).Page("scheduled"))}}
	d.showNotice(w, r, scheduledSection, n)
}

func (d *Dashboard) cancelMany(w http.ResponseWriter, r *http.Request) {
	list := keyListOf(r.URL.Query())
	choice := d.chosenKeys.get(r.PostFormValue("choice"))
	address, err := d.once(r, func(ctx context.Context) (string, error) {
		if choice == nil {
			return "", errChoiceForgotten
		}
		found, err := choice.result(ctx)
		if err != nil {
			return "", err
		}
		n, err := d.admin.CancelEach(ctx, found.Keys)
		d.withKeys.forget()
		d.config.Logger.Info("Cancelled keys", watermill.LogFields{"count": n, "agreed": len(found.Keys), "from": r.RemoteAddr, "error": errorText(err)})
		return list.after(linksFrom(r), url.Values{"cancelled": {strconv.Itoa(n)}, "of": {strconv.Itoa(len(found.Keys))}}), err
	})
	if err == nil {
		redirect(w, address)
		return
	}
	n := explain(err)
	n.Text += " Some of the keys may have been cancelled, and the rest are not tried again. The list shows what is left."
	if errors.Is(err, errChoiceForgotten) {
		n = notice{status: http.StatusConflict, Icon: "search", Heading: "Choose the keys again", Text: sentence(err.Error()) + "."}
	}
	n.Links = []link{{"Back to the list", list.On(linksFrom(r).Page("scheduled"))}}
	d.showNotice(w, r, scheduledSection, n)
}
