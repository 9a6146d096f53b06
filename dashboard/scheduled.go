package dashboard

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/schedule"
)

const (
	// laterTicks is how many times after the next one a recurring schedule shows.
	laterTicks = 3
	// A search reads every key of its scope, which is work for the dispatchers.
	// A page that has read more than fewKeys does not refresh by itself.
	fewKeys = 50_000
)

// keyListing reads a place in the list of keys.
func keyListing(query url.Values) listing {
	return listingOf(query, "topic", "search", "exchange", "recurring")
}

// listParam has that listing in the address of a page about one key.
const listParam = "list"

func backToKeys(r *request, list listing) []link {
	return []link{{"Back to the list", list.On(r.to.Page("scheduled"))}}
}

// afterChange is the address of the list with a banner that says what was done.
func afterChange(r *request, list listing, done url.Values) string {
	return withQuery(r.to.Page("scheduled"), done, url.Values(list))
}

// whatWasDone reads the parameters that afterChange was given. It words the banner
// itself, so that no link can make the dashboard say something else.
func whatWasDone(query url.Values) string {
	for _, a := range []action{cancelKey, moveKey, runKey} {
		if key := query.Get(a.Path); key != "" {
			return a.Did + " " + key + "."
		}
	}
	cancelled, _ := strconv.Atoi(query.Get("cancelled"))
	asked, _ := strconv.Atoi(query.Get("of"))
	switch {
	case asked <= 0 || cancelled < 0:
		return ""
	case cancelled < asked:
		return "Cancelled " + number(cancelled) + " of " + counted(asked, "key") + ". The rest had been released, cancelled or replaced meanwhile."
	}
	return "Cancelled " + counted(cancelled, "key") + "."
}

// searchOf is the search for a listing's page. It never stands in as dispatcher, since looking must change nothing.
func searchOf(l listing) admin.SearchParams {
	return admin.SearchParams{
		Scope: admin.Scope{Topic: l.Get("topic"), Exchange: l.Get("exchange"), OnlyDispatched: true},
		Text:  l.Get("search"), Recurring: l.Get("recurring") != "",
		Offset: l.skipped(), Limit: pageSize,
	}
}

// scheduledPage is one page of the list of keys.
type scheduledPage struct {
	List listing
	// Done says what was done on the way to this page.
	Done  string
	Found admin.Found
	Rows  []keyRow
	pager
	// Failure is why there is no list.
	Failure *notice
}

// keyRow is a pending key as the pages show it.
type keyRow struct {
	admin.Pending
	// Later has the ticks after the next one.
	Later   []time.Time
	Overdue bool
	// Query names the key to the pages about it.
	Query url.Values
}

func newKeyRow(pending admin.Pending, from listing) keyRow {
	ticks := pending.Ticks(1 + laterTicks)
	query := url.Values{"topic": {pending.Topic}, "key": {pending.Key}, "inbox": {pending.Inbox}}
	if len(from) > 0 {
		query.Set(listParam, url.Values(from).Encode())
	}
	overdue := pending.State == schedule.Waiting && pending.Behind == 0 && time.Since(pending.Due) > keyed.OverdueAfter
	return keyRow{Pending: pending, Later: ticks[min(len(ticks), 1):], Overdue: overdue, Query: query}
}

// On is the address of a page about the key.
func (k keyRow) On(page string) string { return withQuery(page, k.Query) }

// ID names the very message in a selection.
func (k keyRow) ID() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{k.Inbox, k.Topic, k.Key, k.Version()}))
	return hex.EncodeToString(sum[:10])
}

// withTimeout bounds a call on keys. Half of its time may go to the management API.
func (d *Dashboard) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 2*d.config.Broker.Timeout, millpond.ErrTimeout)
}

func (d *Dashboard) showScheduled(r *request) error {
	ctx, cancel := d.withTimeout(r.Context())
	defer cancel()
	list := keyListing(r.query)
	found, err := d.admin.Search(ctx, searchOf(list))
	p := scheduledPage{List: list, Done: whatWasDone(r.query), Found: found, pager: list.pager(r.to.Page("scheduled"), found.Total-list.skipped())}
	v := view{Template: "scheduled", Title: "Scheduled"}
	switch {
	case err != nil:
		failure := explain(err)
		p.Failure = &failure
		v.status = failure.status
		v.Refresh = failure.refresh
	case len(found.Keys) == 0 && found.Total > 0: // The page's last key has gone. The banner comes along.
		return redirect(r.w, listing(r.query).pageOf(found.Total).On(r.to.Page("scheduled")))
	case found.Read <= fewKeys:
		v.Refresh = refreshKeys
	}
	for _, pending := range found.Keys {
		p.Rows = append(p.Rows, newKeyRow(pending, list))
	}
	return render(r, v, p)
}
