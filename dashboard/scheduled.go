package dashboard

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill"

	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/keyed"
	"github.com/millpond-go/millpond/schedule"
)

// laterTicks is how many times after the next one a recurring schedule shows.
const laterTicks = 3

// keySearch is the form of the scheduled page.
type keySearch struct {
	Topic, Prefix, Exchange string
	Recurring               bool
}

// scope never makes a page a dispatcher, since looking must change nothing.
func (s keySearch) scope() admin.Scope {
	return admin.Scope{Topic: s.Topic, Exchange: s.Exchange, OnlyDispatched: true}
}

type scheduledPage struct {
	Search keySearch
	// Cancelled is the key that was cancelled on the way to this page.
	Cancelled string
	Rows      []keyRow
	pager
	// Undispatched lists the inboxes whose keys cannot be seen.
	Undispatched []string
	// Failure is why there is no list.
	Failure *notice
}

type keyRow struct {
	schedule.Entry
	Later   []time.Time
	Overdue bool
	// Cancel is the address of the question.
	Cancel string
}

func newKeyRow(entry schedule.Entry, exchange string, to links) keyRow {
	query := url.Values{"topic": {entry.Topic}, "key": {entry.Key}}
	if exchange != "" {
		query.Set("exchange", exchange)
	}
	ticks := entry.Ticks(1 + laterTicks)
	return keyRow{
		Entry: entry, Later: ticks[min(len(ticks), 1):], Overdue: time.Since(entry.Due) > keyed.OverdueAfter,
		Cancel: withQuery(to.Page("scheduled/cancel"), query),
	}
}

func (d *Dashboard) showScheduled(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	deadline := time.Now().Add(shortPatience)
	counting := d.status.fresh()
	p := scheduledPage{Cancelled: query.Get("cancelled"), Search: keySearch{
		Topic: strings.TrimSpace(query.Get("topic")), Prefix: strings.TrimSpace(query.Get("prefix")),
		Exchange: strings.TrimSpace(query.Get("exchange")), Recurring: query.Has("recurring"),
	}}
	v := view{Template: "scheduled", Title: "Scheduled", Section: scheduledSection}
	if !p.Search.Recurring { // That search may read every key.
		v.Refresh = refreshKeys
	}
	entries, err := d.listKeys(r.Context(), p.Search, pageNumber(query))
	if err != nil {
		failure := explain(err)
		p.Failure = &failure
		v.status = failure.status
		v.Refresh = failure.refresh
	}
	query.Del("cancelled")
	p.pager = newPager(linksFrom(r).Page("scheduled"), query, len(entries))
	for _, entry := range entries[:min(len(entries), pageSize)] {
		p.Rows = append(p.Rows, newKeyRow(entry, p.Search.Exchange, linksFrom(r)))
	}
	if len(p.Rows) == 0 {
		deadline = time.Now().Add(patience) // An empty list must not pass for "none".
	}
	if err == nil && counting.await(r.Context(), deadline) {
		for _, inbox := range d.inboxRows(counting.value) {
			if inbox.Candidates == 0 {
				p.Undispatched = append(p.Undispatched, inbox.Name)
			}
		}
	}
	render(d, w, r, v, p)
}

// listKeys returns one entry more than a page has, if there is a next page.
func (d *Dashboard) listKeys(ctx context.Context, search keySearch, number int) (entries []schedule.Entry, err error) {
	skip := (number - 1) * pageSize
	for entry, err := range d.admin.Scheduled(ctx, search.scope(), search.Prefix) {
		switch {
		case err != nil:
			return nil, err
		case search.Recurring && entry.Repeats == "":
		case skip > 0:
			skip--
		default:
			entries = append(entries, entry)
		}
		if len(entries) > pageSize {
			break
		}
	}
	return entries, nil
}

// keyOf takes the names as they are, since they come from a link and not from a keyboard.
func keyOf(r *http.Request) (admin.Scope, string) {
	query := r.URL.Query()
	return keySearch{Topic: query.Get("topic"), Exchange: query.Get("exchange")}.scope(), query.Get("key")
}

func (d *Dashboard) askCancel(w http.ResponseWriter, r *http.Request) {
	scope, key := keyOf(r)
	entry, err := d.admin.Lookup(r.Context(), scope, key)
	if err != nil {
		d.showKeyError(w, r, err)
		return
	}
	render(d, w, r, view{Template: "cancel", Title: "Cancel " + key, Section: scheduledSection}, newKeyRow(entry, scope.Exchange, linksFrom(r)))
}

func (d *Dashboard) cancel(w http.ResponseWriter, r *http.Request) {
	scope, key := keyOf(r)
	scope.OnlyDispatched = false // A cancel must not fail because the dispatcher has just gone.
	cancelled, err := d.admin.Cancel(r.Context(), scope, key)
	d.withKeys.forget()
	d.config.Logger.Info("Asked to cancel a key", watermill.LogFields{
		"topic": scope.Topic, "key": key, "cancelled": cancelled, "from": r.RemoteAddr, "error": errorText(err),
	})
	switch {
	case err != nil:
		d.showKeyError(w, r, err)
	case !cancelled:
		d.showKeyError(w, r, schedule.ErrNotFound)
	default:
		redirect(w, withQuery(linksFrom(r).Page("scheduled"), url.Values{"topic": {scope.Topic}, "cancelled": {key}}))
	}
}

func (d *Dashboard) showKeyError(w http.ResponseWriter, r *http.Request, err error) {
	scope, key := keyOf(r)
	n := explain(err)
	switch {
	case errors.Is(err, schedule.ErrNotFound):
		n = notice{
			status: http.StatusNotFound, Icon: "search", Heading: "Nothing is pending under " + key,
			Text: "Its message has been released or cancelled already.",
		}
	case errors.Is(err, admin.ErrAmbiguous):
		n = notice{
			status: http.StatusConflict, Icon: "search", Heading: "This key is pending under several exchanges",
			Text: "Search with the exchange's name, and cancel it from there.", Detail: errorText(err),
		}
	}
	n.Links = []link{{"Back to the list", withQuery(linksFrom(r).Page("scheduled"), url.Values{"topic": {scope.Topic}})}}
	d.showNotice(w, r, scheduledSection, n)
}
