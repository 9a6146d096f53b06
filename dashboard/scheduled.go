package dashboard

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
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

// IsSearch is false of the list of all keys, which no one button cancels.
func (l keyList) IsSearch() bool {
	return l.Get("topic")+l.Get("search")+l.Get("exchange")+l.Get("recurring") != ""
}

// On is the address of a page that takes the list's own parameters.
func (l keyList) On(page string) string { return withQuery(page, url.Values(l)) }

// after is the address of the list with a banner that says what was done.
func (l keyList) after(to links, done url.Values) string {
	maps.Copy(done, url.Values(l))
	return withQuery(to.Page("scheduled"), done)
}

// whatWasDone reads the parameters that after was given. It words the banner
// itself, so that no link can make the dashboard say something else.
func whatWasDone(query url.Values) string {
	for _, action := range []keyAction{cancelKey, moveKey, runKey} {
		if key := query.Get(action.Path); key != "" {
			return action.Did + " " + key + "."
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

// bounded is the context of a request's look at the keys.
func (d *Dashboard) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, 2*d.config.Broker.Timeout, millpond.ErrTimeout)
}

func (d *Dashboard) showScheduled(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := d.bounded(r.Context())
	defer cancel()
	to := linksFrom(r)
	p := scheduledPage{List: keyListOf(r.URL.Query()), Done: whatWasDone(r.URL.Query())}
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
