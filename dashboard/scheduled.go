package dashboard

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/keyed"
)

const (
	// laterTicks is how many times after the next one a recurring schedule shows.
	laterTicks = 3
	// A search reads every key of its scope, which is work for the dispatchers.
	// A page that has read more than fewKeys does not refresh by itself.
	fewKeys = 50_000
)

// keyList is a place in the list of keys: its search form, and the page number.
// Every page that is reached from the list carries it, to lead back there.
type keyList url.Values

// listParam has the keyList in the address of such a page.
const listParam = "list"

func keyListOf(query url.Values) keyList {
	list := keyList{}
	for _, name := range []string{"topic", "search", "exchange", "recurring", "page"} {
		if value := strings.TrimSpace(query.Get(name)); value != "" {
			list[name] = []string{value}
		}
	}
	return list
}

// Get returns a field of the form.
func (l keyList) Get(name string) string { return url.Values(l).Get(name) }

// address is that of the list, with one more parameter if name is not empty.
func (l keyList) address(to links, name, value string) string {
	query := maps.Clone(url.Values(l))
	if name != "" {
		query.Set(name, value)
	}
	return withQuery(to.Page("scheduled"), query)
}

// params never makes a page a dispatcher, since looking must change nothing.
func (l keyList) params() admin.SearchParams {
	return admin.SearchParams{
		Scope: admin.Scope{Topic: l.Get("topic"), Exchange: l.Get("exchange"), OnlyDispatched: true},
		Text:  l.Get("search"), Recurring: l.Get("recurring") != "",
		Offset: (pageNumber(url.Values(l)) - 1) * pageSize, Limit: pageSize,
	}
}

type scheduledPage struct {
	List keyList
	// Done says what was done on the way to this page.
	Done  string
	Found admin.Found
	Rows  []keyRow
	pager
	// Failure is why there is no list.
	Failure *notice
}

type keyRow struct {
	admin.Pending
	Later   []time.Time
	Overdue bool
	// Query names the key to the pages about it.
	Query url.Values
}

func newKeyRow(pending admin.Pending, from keyList) keyRow {
	ticks := pending.Ticks(1 + laterTicks)
	query := url.Values{"topic": {pending.Topic}, "key": {pending.Key}, "inbox": {pending.Inbox}}
	if len(from) > 0 {
		query.Set(listParam, url.Values(from).Encode())
	}
	return keyRow{Pending: pending, Later: ticks[min(len(ticks), 1):], Overdue: time.Since(pending.Due) > keyed.OverdueAfter, Query: query}
}

// On is the address of a page about the key.
func (k keyRow) On(page string) string { return withQuery(page, k.Query) }

// bounded is the context of a request's look at the keys.
func (d *Dashboard) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 2*d.config.Broker.Timeout, millpond.ErrTimeout)
}

func (d *Dashboard) showScheduled(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := d.bounded(r.Context())
	defer cancel()
	to := linksFrom(r)
	p := scheduledPage{List: keyListOf(r.URL.Query()), Done: r.URL.Query().Get("cancelled")}
	v := view{Template: "scheduled", Title: "Scheduled", Section: scheduledSection}
	params := p.List.params()
	var err error
	p.Found, err = d.admin.Search(ctx, params)
	switch {
	case err != nil:
		failure := explain(err)
		p.Failure = &failure
		v.status = failure.status
		v.Refresh = failure.refresh
	case len(p.Found.Keys) == 0 && p.Found.Total > 0: // The page's last key has gone.
		query := r.URL.Query()
		query.Set("page", strconv.Itoa((p.Found.Total-1)/pageSize+1))
		redirect(w, withQuery(to.Page("scheduled"), query))
		return
	case p.Found.Read <= fewKeys:
		v.Refresh = refreshKeys
	}
	p.pager = newPager(to.Page("scheduled"), url.Values(p.List), p.Found.Total-params.Offset)
	for _, pending := range p.Found.Keys {
		p.Rows = append(p.Rows, newKeyRow(pending, p.List))
	}
	render(d, w, r, v, p)
}
