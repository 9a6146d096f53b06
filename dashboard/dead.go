package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/millpond-go/millpond"
	"github.com/millpond-go/millpond/admin"
	"github.com/millpond-go/millpond/internal/wording"
)

// reasonWidth is how much of a text fits a row.
const reasonWidth = 180

// queuesPage lists the queues that have dead letters.
type queuesPage struct {
	Failing, Empty []admin.DeadCount
	Most           int
	Status         admin.Status
}

func (d *Dashboard) showQueues(w http.ResponseWriter, r *http.Request) {
	if queue := strings.TrimSpace(r.URL.Query().Get("queue")); queue != "" {
		redirect(w, linksFrom(r).Queue(strings.TrimSuffix(queue, ".dead")))
		return
	}
	if look, found := d.awaitStatus(w, r, deadSection); found {
		render(d, w, r, view{Template: "queues", Title: "Dead letters", Section: deadSection, Refresh: refreshIdle}, listQueues(look.value))
	}
}

func listQueues(status admin.Status) queuesPage {
	p := queuesPage{Status: status, Most: 1}
	for _, q := range status.DeadLetters {
		if q.Count == 0 {
			p.Empty = append(p.Empty, q)
			continue
		}
		p.Failing = append(p.Failing, q)
		p.Most = max(p.Most, q.Count)
	}
	slices.SortStableFunc(p.Failing, func(a, b admin.DeadCount) int { return cmp.Compare(b.Count, a.Count) })
	return p
}

// lettersPage is one page of a queue's dead letters.
type lettersPage struct {
	selection
	// Invalid says what is wrong with the filter.
	Invalid string
	// Reading is how far the snapshot has come.
	Reading millpond.Progress
	Age     snapshotAge

	// Listed is false while Rows are being searched for.
	Listed bool
	Rows   []letterRow
	pager

	// Grouped is false while the fields below are being counted.
	Grouped              bool
	Matches              int
	Reasons, RoutingKeys groupCard
}

// letterRow keeps only what a list shows, since a letter may be large.
type letterRow struct {
	ID, UUID, Cause, Reason, RoutingKey, Handler, Preview string
	Attempts                                              int
	At                                                    time.Time
}

func newLetterRow(l millpond.DeadLetter) letterRow {
	return letterRow{
		ID: l.ID(), UUID: wording.Brief(l.UUID(), reasonWidth), Cause: l.Cause, Reason: wording.Brief(l.Reason, reasonWidth),
		RoutingKey: l.Delivery.RoutingKey, Handler: wording.Brief(l.Handler, reasonWidth), Preview: preview(l.Payload()),
		Attempts: l.Attempts, At: l.At,
	}
}

func (d *Dashboard) showLetters(w http.ResponseWriter, r *http.Request) {
	list := listingOf(r.URL.Query())
	p := lettersPage{selection: selection{Queue: queueOf(r), List: list}}
	address := linksFrom(r).Queue(p.Queue)
	if d.readAgain(w, r, address) {
		return
	}
	began := time.Now()
	c := d.snapshots.recent(p.Queue)
	defer c.release()
	if !d.awaitSnapshot(w, r, c) {
		return
	}
	v := view{Template: "letters", Title: "Dead letters of " + p.Queue, Section: deadSection}
	if _, err := list.Criteria.filter(); err != nil {
		c.shown.Store(true)
		p.Invalid = err.Error()
		p.Reading = c.progress()
		v.status = http.StatusBadRequest
		render(d, w, r, v, p)
		return
	}

	snapshot := c.opening.value
	filter := p.filter(c.opening.ended)
	rows := c.pages.find(list.Query().Encode(), func(ctx context.Context) ([]letterRow, error) { return listPage(ctx, snapshot, filter, list) })
	groups := c.counts.find(url.Values(list.Criteria).Encode(), func(ctx context.Context) (counts, error) { return countLetters(ctx, snapshot, filter) })
	if c.isSmall() {
		groups.await(r.Context(), time.Now().Add(patience))
	}
	p.Listed = rows.await(r.Context(), began.Add(shortPatience))
	p.Grouped = groups.isDone()
	var err error
	if p.Listed {
		err = rows.err
		p.Rows = rows.value[:min(len(rows.value), pageSize)]
		p.pager = newPager(address, list.Query(), len(rows.value))
	}
	if p.Grouped {
		err = cmp.Or(err, groups.err)
		p.Matches = groups.value.total()
		p.Reasons, p.RoutingKeys = groups.value.cards(list, address)
	}
	if err != nil {
		d.showQueueError(w, r, c, err)
		return
	}
	if p.Listed && p.Grouped && len(p.Rows) == 0 && list.page > 1 {
		// An action has emptied this page.
		list.page = (p.Matches + pageSize - 1) / pageSize
		redirect(w, list.On(address))
		return
	}
	p.Reading = c.progress()
	p.Age = c.age(address, list)
	if p.Listed && p.Grouped {
		c.shown.Store(true)
	} else {
		v.Refresh = refreshBusy
	}
	render(d, w, r, v, p)
}

// listPage returns one row more than a page has, if there is a next page.
func listPage(ctx context.Context, s *millpond.DeadLetterSnapshot, filter millpond.DeadLetterFilter, list listing) (rows []letterRow, err error) {
	skip := (list.page - 1) * pageSize
	filter.Limit = skip + pageSize + 1
	filter.NewestFirst = list.NewestFirst
	for letter, err := range s.List(ctx, filter) {
		if err != nil {
			return nil, err
		}
		if skip > 0 {
			skip--
			continue
		}
		rows = append(rows, newLetterRow(letter))
	}
	return rows, nil
}

// awaitSnapshot tells whether a snapshot is open. If not, it has answered the request.
func (d *Dashboard) awaitSnapshot(w http.ResponseWriter, r *http.Request, c *cachedSnapshot) bool {
	if !c.opening.await(r.Context(), time.Now().Add(patience)) {
		d.showNotice(w, r, deadSection, waitingFor("Waiting for the dead letters of "+c.queue,
			"The broker is slow to answer, or another reader has them. Readers take turns, so that each sees every letter.", millpond.Progress{}))
		return false
	}
	if err := c.failure(); err != nil {
		d.showQueueError(w, r, c, err)
		return false
	}
	return true
}

func (d *Dashboard) showQueueError(w http.ResponseWriter, r *http.Request, c *cachedSnapshot, err error) {
	d.snapshots.drop(c.queue)
	if !errors.Is(err, millpond.ErrMissing) {
		d.showNotice(w, r, deadSection, explain(err))
		return
	}
	to := linksFrom(r)
	n := notice{status: http.StatusNotFound, Icon: "search", Heading: "There is no queue named " + c.queue}
	if look := d.status.by(r.Context(), time.Now().Add(patience)); look != nil {
		var names []string
		for _, q := range look.value.DeadLetters {
			names = append(names, q.Queue)
		}
		if nearest := wording.Nearest(c.queue, names); nearest != "" {
			n.Links = append(n.Links, link{"Did you mean " + nearest + "?", to.Queue(nearest)})
		}
	}
	n.Links = append(n.Links, link{"All queues", to.Page("dead")})
	d.showNotice(w, r, deadSection, n)
}
