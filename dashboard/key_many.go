package dashboard

import (
	"context"
	"crypto/rand"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

// The keys of a question stay in memory until it is answered, which these bound.
const (
	mostChosenKeys = 50_000
	keptChoices    = 8
)

// cancelManyPage is the question before a selection or a search is cancelled.
type cancelManyPage struct {
	List listing
	// Choice is the key of Found in Dashboard.chosenKeys.
	Choice string
	Found  admin.Found
	// Named is the first page of them, which covers any selection.
	Named []admin.Pending
	// Gone counts the selected keys that are no longer as they were shown.
	Gone int
}

// chooseKeys finds the ticked messages, or with no ids all that the list's search does.
func (d *Dashboard) chooseKeys(ctx context.Context, list listing, ids []string) (admin.Found, error) {
	ctx, cancel := d.withTimeout(ctx)
	defer cancel()
	params := searchOf(list)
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

func (d *Dashboard) askCancelMany(r *request) error {
	list := keyListing(r.query)
	r.back = backToKeys(r, list)
	ids := r.query[idParam]
	if r.query.Has(tickedParam) && len(ids) == 0 {
		return newNotice(http.StatusBadRequest, "No key is selected", "Tick the keys first.")
	}
	choice := rand.Text()
	found, err := d.chosenKeys.getOrStart(choice, func(ctx context.Context) (admin.Found, error) { return d.chooseKeys(ctx, list, ids) }).result(r.Context())
	switch {
	case err != nil:
		return err
	case found.Total > mostChosenKeys:
		return newNotice(http.StatusBadRequest, "That is "+counted(found.Total, "key"),
			"A page cancels up to "+number(mostChosenKeys)+". Narrow the search, or run `millpond scheduled cancel TOPIC --prefix START`.")
	}
	return render(r, view{Template: "key-many", Title: "Cancel keys"}, cancelManyPage{
		List: list, Choice: choice, Found: found, Named: found.Keys[:min(found.Total, pageSize)], Gone: max(len(ids)-found.Total, 0),
	})
}

func (d *Dashboard) cancelMany(r *request) error {
	list := keyListing(r.query)
	r.back = backToKeys(r, list)
	choice := d.chosenKeys.get(r.PostFormValue("choice"))
	return d.once(r, func(ctx context.Context) (string, error) {
		if choice == nil || !choice.isDone() || choice.err != nil {
			return "", newNotice(http.StatusConflict, "Choose the keys again", "This question is no longer known here, so nothing was done.")
		}
		keys := choice.value.Keys
		n, err := d.admin.CancelEach(ctx, keys)
		d.fullStatus.invalidate()
		d.config.Logger.Info("Cancelled keys", watermill.LogFields{"count": n, "agreed": len(keys), "from": r.RemoteAddr, "error": wording.ErrorText(err)})
		if err != nil {
			failure := explain(err)
			failure.Text += " Some of the keys may have been cancelled, and the rest are not tried again. The list shows what is left."
			return "", failure
		}
		return afterChange(r, list, url.Values{"cancelled": {strconv.Itoa(n)}, "of": {strconv.Itoa(len(keys))}}), nil
	})
}
